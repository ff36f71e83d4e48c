import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from multiview_core.files.tars import read_contents
from tests.shards import write_tar

MEMBERS = {f"{n}.jpg": bytes([n + 1]) * (300 * n + 1) for n in range(5)}


def read(path):
    members, problem = read_contents(path)
    with path.open("rb") as file:
        sound = {name: it for name, it in members.items() if not it.problem}
        return {name: it.read(file) for name, it in sound.items()}, problem


@pytest.fixture
def tar(tmp_path):
    return write_tar(tmp_path / "a.tar", MEMBERS.items())


def headers(tar):
    with tarfile.open(tar) as stock:
        return stock.getmembers()


names = st.lists(st.text("aé犬 -\udce9", min_size=1, max_size=60), min_size=1, max_size=3)


@given(
    st.dictionaries(names.map("/".join), st.binary(max_size=600), max_size=5),
    st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]),
)
def test_what_tarfile_writes_comes_back(tmp_path_factory, members, format):
    path = write_tar(tmp_path_factory.getbasetemp() / "any.tar", members.items(), format=format)
    assert read(path) == (members, "")


def test_every_cut_keeps_the_whole_members_and_is_reported(tar):
    content, infos = tar.read_bytes(), headers(tar)
    for length in range(0, infos[-1].offset_data + 1537, 128):
        tar.write_bytes(content[:length])
        whole = {it.name: MEMBERS[it.name] for it in infos if it.offset_data + it.size <= length}
        found, problem = read(tar)
        assert found == whole and problem, length


@pytest.mark.parametrize("filler", [b"\0", b"\xa5"])
@pytest.mark.parametrize("lost", range(5))
def test_reading_goes_on_after_a_damaged_header(tar, lost, filler):
    content, info = bytearray(tar.read_bytes()), headers(tar)[lost]
    content[info.offset_data - 512 : info.offset_data] = filler * 512
    tar.write_bytes(content)
    found, problem = read(tar)
    assert found == {name: data for name, data in MEMBERS.items() if name != info.name}
    assert "damaged" in problem and f"{info.offset:,}" in problem


@given(st.lists(st.tuples(st.integers(0, 11_000), st.binary(min_size=1, max_size=12)), max_size=6))
def test_no_damage_raises_or_loses_a_member_unsaid(tmp_path_factory, edits):
    tar = write_tar(tmp_path_factory.getbasetemp() / "any.tar", MEMBERS.items())
    content = bytearray(tar.read_bytes())
    for at, noise in edits:
        content[at : at + len(noise)] = noise
    tar.write_bytes(content)
    found, problem = read(tar)
    assert problem or found.keys() == MEMBERS.keys()


def test_a_download_that_stopped_in_a_file_of_full_size_is_reported(tar):
    tar.write_bytes(tar.read_bytes()[: headers(tar)[2].offset] + bytes(2 << 20))
    found, problem = read(tar)
    assert list(found) == ["0.jpg", "1.jpg"] and "cut short" in problem


def test_joined_tars_are_read_whole_and_a_repeated_name_is_reported(tar, tmp_path):
    more = write_tar(tmp_path / "b.tar", [("./new.jpg", b"new")])
    tar.write_bytes(tar.read_bytes() + more.read_bytes())
    assert read(tar) == (MEMBERS | {"new.jpg": b"new"}, "")
    found, problem = read(write_tar(more, [("new.jpg", b"newer")], "a"))
    assert found == {"new.jpg": b"newer"} and "repeats 'new.jpg'" in problem


def test_the_global_header_of_git_archive_is_no_damage(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w", pax_headers={"comment": "a commit"}) as tar:
        tar.addfile(tarfile.TarInfo("a.jpg"))
    assert read(tmp_path / "a.tar") == ({"a.jpg": b""}, "")


def test_links_are_followed_only_inside_the_tar(tmp_path):
    def special(name, kind, target=""):
        info = tarfile.TarInfo(name)
        info.type, info.linkname = kind, target
        return info

    (tmp_path / "outside").write_bytes(b"private")
    members = [("d/a", b"a"), special("hard", tarfile.LNKTYPE, "./d/a")]
    members += [special("e/soft", tarfile.SYMTYPE, "../d/a"), special("pipe", tarfile.FIFOTYPE)]
    members += [special("out", tarfile.SYMTYPE, str(tmp_path / "outside"))]
    members += [special("up", tarfile.LNKTYPE, "outside"), special("loop", tarfile.SYMTYPE, "loop")]
    tar = write_tar(tmp_path / "a.tar", members)
    assert read(tar) == ({"d/a": b"a", "hard": b"a", "e/soft": b"a"}, "")
    unread = {name for name, member in read_contents(tar)[0].items() if member.problem}
    assert unread == {"pipe", "out", "up", "loop"}
