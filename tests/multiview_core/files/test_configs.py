import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from multiview_core.errors import InputError
from multiview_core.files.configs import parse_toml, parse_yaml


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
def test_what_yaml_writes_comes_back_with_its_aliases(value):
    assert parse_yaml(yaml.safe_dump([value, value]), "file") == [value, value]


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_yaml, doubled("[x]", "[{}]"), "aliases written out"),
        (parse_yaml, doubled("{x: 1}", "{{<<: [{}]}}"), "aliases written out"),
        (parse_yaml, "a: &a [*a]", "100 levels"),
        (parse_yaml, "[" * 10_000, "100 levels"),
        (parse_yaml, "a: 2024-13-01", "not valid YAML"),
        (parse_yaml, "a: !!bool maybe", "not valid YAML"),
        (parse_yaml, "a: !!python/name:print", "never run"),
        (parse_toml, "a = " + "[" * 10_000, "100 levels"),
        (parse_toml, "a" + ".a" * 200 + " = 1", "100 levels"),
        (parse_toml, "a = " + "1" * 5000, "not valid TOML"),
        (parse_toml, "#" * 1_000_001, "limit of 1,000,000"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else None,
)
def test_refusals_name_their_cause(parse, text, message):
    with pytest.raises(InputError, match=message):
        parse(text, "file")


@given(st.lists(st.sampled_from([*"[]{}:,-=\n \"'.1?|", "&a ", "*a", "<<", "!!int ", "a"])))
def test_any_text_is_read_or_refused_by_name(pieces):
    for parse in (parse_yaml, parse_toml):
        try:
            parse("".join(pieces), "file")
        except InputError as error:
            assert str(error).startswith("file ")
