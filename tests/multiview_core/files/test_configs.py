import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from multiview_core.errors import InputError
from multiview_core.files.configs import read_config_file


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")

    def read(suffix, text):
        (folder / f"file.{suffix}").write_text(text, "utf-8")
        return read_config_file(folder / f"file.{suffix}")

    return read


def doubled(first, later):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {later.format(f'*a{n}, *a{n}')}\n" for n in range(60)
    )


values = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=8,
)


@given(values)
def test_what_yaml_writes_comes_back_with_its_aliases(read, value):
    assert read("yaml", yaml.safe_dump([value, value])) == [value, value]


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("yaml", doubled("[x]", "[{}]"), "aliases written out"),
        ("yaml", doubled("{x: 1}", "{{<<: [{}]}}"), "aliases written out"),
        ("yaml", "a: &a [*a]", "100 levels"),
        ("yaml", "[" * 10_000, "100 levels"),
        ("yaml", "a: 2024-13-01", "not valid YAML"),
        ("yaml", "a: !!bool maybe", "not valid YAML"),
        ("yaml", "a: !!python/name:print", "never run"),
        ("toml", "a = " + "[" * 10_000, "100 levels"),
        ("toml", "a" + ".a" * 200 + " = 1", "100 levels"),
        ("toml", "a = " + "1" * 5000, "not valid TOML"),
        ("toml", "#" * 1_000_001, "limit of 1,000,000"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else None,
)
def test_refusals_name_their_cause(read, suffix, text, message):
    with pytest.raises(InputError, match=message):
        read(suffix, text)


@given(st.lists(st.sampled_from([*"[]{}:,-=\n \"'.1?|", "&a ", "*a", "<<", "!!int ", "a"])))
def test_any_text_is_read_or_refused_by_name(read, pieces):
    for suffix in ("yaml", "toml"):
        try:
            read(suffix, "".join(pieces))
        except InputError as error:
            assert f"file.{suffix} " in str(error)
