import gzip
import io
import os
import stat
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cotea_core.data.files.archives import extract_archive
from cotea_core.errors import CoteaError
from cotea_core.schemas import limits

KINDS = ["zip", "tar", "tar.gz", "tar.bz2", "tar.xz"]
FILES = [("set/cat/a.jpg", b"a" * 700), ("set/café/b c.png", b"bb"), ("set/list.txt", b"c")]


def pack(kind, members):
    """A member's content is bytes, or a string for a link's target."""
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in members:
                info = zipfile.ZipInfo(name)
                info.external_attr = stat.S_IFLNK << 16 if isinstance(content, str) else 0
                archive.writestr(info, content, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode=f"w:{kind[4:]}") as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
                archive.addfile(info)
            else:
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def header(name, **fields):
    info = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(info, field, value)
    return info.tobuf(tarfile.GNU_FORMAT)


def extract(scratch, content):
    (scratch / "upload").write_bytes(content)
    return extract_archive(scratch / "upload", scratch / "out")


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def refusal(scratch, content):
    with pytest.raises(CoteaError) as caught:
        extract(scratch, content)
    assert not (scratch / "out").exists()
    assert str(scratch) not in caught.value.message
    return caught.value.code


@pytest.mark.parametrize("kind", KINDS)
def test_files_come_out_without_the_junk(tmp_path, kind):
    junk = [("__MACOSX/set/._a.jpg", b"x"), ("set/.DS_Store", b"x"), ("set/cat/Thumbs.db", b"x")]
    summary = extract(tmp_path, pack(kind, FILES + junk))
    assert contents(tmp_path / "out") == dict(FILES)
    assert (summary.files, summary.images, summary.unpacked_bytes) == (3, 2, 703)
    assert summary.entries == ["set/"]


def test_zips_from_windows_and_macos(tmp_path):
    content = pack("zip", [("set\\", b""), ("set\\cafXX.jpg", b"a")]).replace(b"XX", "é".encode())
    extract(tmp_path, content)
    assert contents(tmp_path / "out") == {"set/café.jpg": b"a"}


def test_a_tar_that_holds_a_zip_is_a_tar(tmp_path):
    extract(tmp_path, pack("tar", [("./inner.zip", pack("zip", FILES))]))
    assert list(contents(tmp_path / "out")) == ["inner.zip"]


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_links_that_stay_inside_work(tmp_path, kind):
    extract(tmp_path, pack(kind, [("set/dog/a.jpg", "../cat/a.jpg"), *FILES]))
    assert (tmp_path / "out/set/dog/a.jpg").read_bytes() == FILES[0][1]


def test_hard_links_work(tmp_path):
    link = header("set/dog/a.jpg", type=tarfile.LNKTYPE, linkname="set/cat/a.jpg")
    extract(tmp_path, link + pack("tar", FILES))
    assert (tmp_path / "out/set/dog/a.jpg").read_bytes() == FILES[0][1]


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize(
    ("members", "code"),
    [
        ([("../a.jpg", b"x")], "unsafe_archive"),
        ([("a\\..\\..\\a.jpg", b"x")], "unsafe_archive"),
        ([("C:\\a.jpg", b"x")], "unsafe_archive"),
        ([("a/" * 40 + "a.jpg", b"x")], "unsafe_archive"),
        ([("door", "..")], "unsafe_archive"),
        ([("here", "."), ("here/a.jpg", b"x")], "invalid_archive"),
        ([("a.jpg", b"x"), ("a.jpg", b"y")], "invalid_archive"),
        ([("a", b"x"), ("a/b.jpg", b"y")], "invalid_archive"),
        ([("a" * 300, b"x")], "invalid_archive"),
        ([(".DS_Store", b"x")], "invalid_archive"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_members_are_refused(tmp_path, kind, members, code):
    assert refusal(tmp_path, pack(kind, members)) == code


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_absolute_members_and_links_are_refused(tmp_path, kind):
    outside = str(tmp_path / "outside")
    assert refusal(tmp_path, pack(kind, [("door", outside)])) == "unsafe_archive"
    with pytest.raises(CoteaError, match="outside the upload"):
        extract(tmp_path, pack(kind, [(outside, b"x")]))
    assert not Path(outside).exists()


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"", "invalid_archive"),
        (b"not an archive" * 100, "invalid_archive"),
        (gzip.compress(b"one file"), "invalid_archive"),
        (pack("tar", FILES)[:1536], "invalid_archive"),
        (pack("tar.gz", FILES)[:-6], "invalid_archive"),
        (pack("zip", FILES)[:-30], "invalid_archive"),
        (pack("zip", [("cafX.jpg", b"a")]).replace(b"X", b"\x82"), "invalid_archive"),
        (header("a") + header("x", type=tarfile.XHDTYPE, size=2**40), "invalid_archive"),
        (header("pipe", type=tarfile.FIFOTYPE) + bytes(1024), "unsafe_archive"),
        (header("bomb.jpg", size=2**50), "archive_too_large"),
        (header(".hidden", size=2**50), "archive_too_large"),
    ],
    ids=range(11),
)
def test_damaged_and_hostile_archives_are_refused(tmp_path, content, code):
    assert refusal(tmp_path, content) == code


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
@pytest.mark.parametrize("limit", ["ARCHIVE_BYTES", "ARCHIVE_MEMBERS", "UNPACKED_BYTES"])
def test_limits(tmp_path, monkeypatch, kind, limit):
    monkeypatch.setattr(limits, f"MAX_{limit}", 2)
    assert refusal(tmp_path, pack(kind, FILES)) == "archive_too_large"


def test_a_folder_in_use_is_left_alone(tmp_path):
    extract(tmp_path, pack("zip", FILES))
    with pytest.raises(FileExistsError):
        extract(tmp_path, b"anything")
    assert contents(tmp_path / "out") == dict(FILES)


NAMES = st.text("abé 字", min_size=1, max_size=3)


@given(
    kind=st.sampled_from(KINDS),
    files=st.dictionaries(
        st.lists(NAMES, min_size=1, max_size=3).map(lambda parts: "/".join(parts) + ".jpg"),
        st.binary(max_size=600),
        min_size=1,
    ),
)
def test_any_tree_survives(kind, files):
    with tempfile.TemporaryDirectory() as scratch:
        extract(Path(scratch), pack(kind, files.items()))
        assert contents(Path(scratch, "out")) == files


def paths(*parts):
    return st.lists(st.sampled_from(parts), min_size=1, max_size=3).map("/".join)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@settings(max_examples=100)
@given(
    kind=st.sampled_from(["zip", "tar"]),
    members=st.lists(
        st.tuples(paths("a", "b", "c", ".", ".."), st.just(b"x") | paths("a", "b", ".", "..")),
        max_size=4,
    ),
)
def test_no_mix_of_members_and_links_reaches_outside(kind, members):
    with tempfile.TemporaryDirectory() as top:
        scratch = Path(top, *"nested").resolve()
        scratch.mkdir(parents=True)
        before = {*Path(top).resolve().rglob("*"), scratch / "upload"}
        with suppress(CoteaError):
            extract(scratch, pack(kind, members))
        for path in set(Path(top).resolve().rglob("*")) - before:
            assert Path(os.path.realpath(path)).is_relative_to(scratch / "out")


@pytest.mark.parametrize("kind", KINDS)
@given(position=st.integers(0, 4000), cut=st.booleans())
def test_damage_is_refused_or_harmless(kind, position, cut):
    content = bytearray(pack(kind, FILES))
    position %= len(content)
    content[position:] = b"" if cut else bytes([content[position] ^ 0x55]) + content[position + 1 :]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            extract(Path(scratch), content)
        except CoteaError:
            assert not Path(scratch, "out").exists()
        else:
            # A plain tar has no checksum for its files' bytes or long names.
            found = contents(Path(scratch, "out"))
            assert len(found) == len(FILES) if kind == "tar" else found == dict(FILES)
