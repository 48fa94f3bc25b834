"""Unpacking an upload, without letting it write anywhere else."""

import errno
import lzma
import posixpath
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, Self

from cotea_core.data.files.access import is_image_name, is_junk
from cotea_core.errors import CoteaError, is_disk_full
from cotea_core.schemas import limits
from cotea_core.schemas.data_summary import ArchiveSummary

_MAX_METADATA_BYTES = 2**20
_ENTRIES_SHOWN = 100
_ZIP_ENTRY = b"PK\x01\x02"
_ABSOLUTE = re.compile(r"/|[A-Za-z]:")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)
_ODD_VALUES = (ValueError, OverflowError, RecursionError)
_NAMES_NOT_UTF8 = "The archive's file names are not UTF-8. Pack it again as a tar, or in UTF-8."


class _Member(NamedTuple):
    name: str
    kind: Literal["file", "folder", "link", "special"]
    size: int
    open: Callable[[], IO[bytes] | None]
    target: str = ""
    """Where a link leads, from the folder that holds it."""


def extract_archive(archive: Path, folder: Path) -> ArchiveSummary:
    """Unpacks a zip or a tar into `folder`, which must be new or empty. A failure removes it."""
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise FileExistsError(errno.ENOTEMPTY, "The folder is not empty", str(folder))
    try:
        return _extract(archive, folder)
    except BaseException:
        shutil.rmtree(folder)
        raise


def _extract(archive: Path, folder: Path) -> ArchiveSummary:
    _check_limit(archive.stat().st_size, limits.MAX_ARCHIVE_BYTES, "bytes")
    try:
        with closing(_members(archive)) as members:
            return _unpack(members, folder)
    except UnicodeError:
        raise _invalid(_NAMES_NOT_UTF8) from None
    except NotImplementedError:
        raise _invalid("The zip's compression is not supported. Pack it with Deflate.") from None
    except (*_DAMAGE, *_ODD_VALUES, OSError) as error:
        if is_disk_full(error):
            raise CoteaError("disk_full", "The server has no room to unpack the archive.") from None
        # Decompressors raise OSError without a number.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise _invalid("The archive is damaged or cut short. Pack or send it again.") from error


def _unpack(members: Iterator[_Member], folder: Path) -> ArchiveSummary:
    files = images = declared_bytes = unpacked_bytes = 0
    folders = {""}
    links: list[tuple[str, str]] = []
    for count, member in enumerate(members, 1):
        declared_bytes += max(member.size, 0)
        _check_size(max(count, files + len(folders) - 1), declared_bytes)
        name = _safe_name(member.name)
        if member.kind == "folder" or any(map(is_junk, name.split("/"))):
            continue
        if member.kind == "special":
            raise _unsafe(name, "is a device or a pipe")
        with _placing(name):
            _make_parents(folder, name, folders)
            if member.kind == "link":
                links.append((name, _safe_target(name, member.target)))
            elif source := member.open():
                with source, (folder / name).open("xb") as file:
                    shutil.copyfileobj(source, file)
                unpacked_bytes += member.size
        files += 1
        images += is_image_name(name)
    # Last, so that nothing is written through a link, and each one's parents are real folders.
    for name, target in links:
        with _placing(name):
            (folder / name).symlink_to(target)
    if not files:
        raise _invalid("The archive holds no files.")
    entries = sorted(entry.name + "/" * (entry.name in folders) for entry in folder.iterdir())
    return ArchiveSummary(
        files=files, images=images, unpacked_bytes=unpacked_bytes, entries=entries[:_ENTRIES_SHOWN]
    )


def _make_parents(folder: Path, name: str, made: set[str]) -> None:
    parent = posixpath.dirname(name)
    if parent not in made:
        _make_parents(folder, parent, made)
        (folder / parent).mkdir(exist_ok=True)
        made.add(parent)


@contextmanager
def _placing(name: str) -> Iterator[None]:
    """Names the member whose place is taken, or whose name the file system refuses."""
    try:
        yield
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        raise _invalid(f"The archive has two members at {name!r}. Remove one.") from None
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        raise _invalid(f"The name {name[:200]!r} is too long. Shorten it.") from None


def _safe_name(written: str) -> str:
    written.encode()  # Raises for the bytes of a tar's name that were not UTF-8.
    path = written.replace("\\", "/")  # as some Windows programs write zips
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if _ABSOLUTE.match(path) or ".." in parts:
        raise _unsafe(written, "would land outside the upload")
    if len(parts) > limits.MAX_FOLDER_DEPTH:
        raise _unsafe(written[:200], f"is more than {limits.MAX_FOLDER_DEPTH} folders deep")
    return "/".join(parts)


def _safe_target(name: str, written: str) -> str:
    """The link's target, rewritten so that it only climbs through real folders."""
    parent = posixpath.dirname(name)
    target = posixpath.normpath(posixpath.join(parent, written.replace("\\", "/")))
    if _ABSOLUTE.match(target) or target.partition("/")[0] == "..":
        raise _unsafe(name, "is a link that leaves the upload")
    return "../" * name.count("/") + target


def _members(archive: Path) -> Generator[_Member]:
    # A tar that ends with a zip would pass for a zip, so it is tried first.
    try:
        tar = tarfile.open(archive, tarinfo=_StrictTarInfo, encoding="utf-8")  # noqa: SIM115
    except tarfile.ReadError:
        if not zipfile.is_zipfile(archive):
            raise _invalid("Not a zip or a tar, or it is cut short. Send one of those.") from None
        yield from _zip_members(archive)
    else:
        with tar:
            yield from _tar_members(tar)


def _zip_members(archive: Path) -> Iterator[_Member]:
    # macOS writes names in UTF-8 without saying so.
    with zipfile.ZipFile(archive, metadata_encoding="utf-8") as zipped:
        infos = zipped.infolist()
        _check_size(len(infos), sum(info.file_size for info in infos))
        for info in infos:
            if info.flag_bits & 1:
                raise _invalid("The zip has a password. Pack it again without one.")
            if _ZIP_ENTRY in info.comment + info.extra:  # A damaged length hides later entries.
                raise zipfile.BadZipFile
            member = _Member(info.filename, "file", info.file_size, partial(zipped.open, info))
            if info.filename.endswith(("/", "\\")):
                yield member._replace(kind="folder")
            elif stat.S_ISLNK(info.external_attr >> 16):
                with zipped.open(info) as link:
                    target = link.read(_MAX_METADATA_BYTES).decode()
                yield member._replace(kind="link", target=target)
            else:
                yield member


def _tar_members(tar: tarfile.TarFile) -> Iterator[_Member]:
    while info := tar.next():
        member = _Member(info.name, "special", info.size, partial(tar.extractfile, info))
        if info.isdir() or info.isreg():
            yield member._replace(kind="folder" if info.isdir() else "file")
        elif info.issym():
            yield member._replace(kind="link", target=info.linkname)
        elif info.islnk():
            to_top = "../" * _safe_name(info.name).count("/")
            yield member._replace(kind="link", target=posixpath.join(to_top, info.linkname))
        else:
            yield member
        tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
    tar.fileobj.read(_MAX_METADATA_BYTES)  # A compressed stream's checksum is at its end.


class _StrictTarInfo(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            # tarfile takes a damaged or missing header for the end, and drops what follows.
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from error

    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        # Long names and extended headers are read into memory, whatever size they claim.
        if not (self.isreg() or self.islnk()) and self.size > _MAX_METADATA_BYTES:
            raise tarfile.ReadError("oversized header")
        return super()._proc_member(tar)  # type: ignore[misc]


def _check_size(members: int, unpacked_bytes: int) -> None:
    _check_limit(members, limits.MAX_ARCHIVE_MEMBERS, "files and folders")
    _check_limit(unpacked_bytes, limits.MAX_UNPACKED_BYTES, "bytes when unpacked")


def _check_limit(amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        message = f"The archive has more than {limit:,} {unit}. Split it, or use the data root."
        raise CoteaError("archive_too_large", message)


def _invalid(message: str) -> CoteaError:
    return CoteaError("invalid_archive", message)


def _unsafe(name: str, fault: str) -> CoteaError:
    return CoteaError(
        "unsafe_archive", f"The member {name!r} {fault}. Pack the archive without it."
    )
