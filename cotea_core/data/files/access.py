"""Which files a job may read, and the names by which its user knows them."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cotea_core.errors import CoteaError

# Control characters, and the surrogates that stand for bytes that were not UTF-8.
NOT_TEXT = re.compile(r"[\x00-\x1f\ud800-\udfff]")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".webp", ".avif"),
    *(".heic", ".heif", ".hif", ".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2"),
)
_JUNK = frozenset(
    {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
)

_ELSEWHERE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:/")  # a URI, or a Windows drive
_HIDDEN = re.compile(r"(^|/)\.(?!\.?(/|$))")
_S3 = "s3://"


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_junk(name: str) -> bool:
    """Whether a file or folder is hidden, or one that a system leaves behind."""
    return name.startswith(".") or name.lower() in _JUNK


def wrapping_folder(folder: Path) -> str | None:
    """The name of the one folder that holds everything, as zipping a folder leaves it."""
    entries = (entry for entry in folder.iterdir() if not is_junk(entry.name))
    first, second = next(entries, None), next(entries, None)
    return first.name if first and second is None and first.is_dir() else None


def joined(base: str, path: str) -> str:
    """`path` as seen from the folder `base`, normalised. It cannot climb out of a bucket."""
    if base.startswith(_S3) and not path.startswith("/"):
        bucket, _, folder = base.removeprefix(_S3).partition("/")
        return _S3 + bucket + posixpath.normpath(posixpath.join("/", folder, path))
    return posixpath.normpath(posixpath.join(base, path))


@dataclass(frozen=True)
class DataAccess:
    root: Path | None = None
    """The folder that paths start from and may not leave. None, for library use, allows any."""
    datasets: Callable[[str], Path] | None = None
    """An upload's folder, by its id. Raises `CoteaError` for an unknown one."""
    fetch_s3: Callable[[str], Path | None] | None = None
    """A local copy of an `s3://` object, if it exists. Raises `CoteaError` for a forbidden one."""
    is_shared: bool = False
    """Whether others send the jobs. They may read no hidden path, and no text but a manifest's."""
    private: Sequence[Path] = ()
    """Files and folders that count as hidden where they lie under a shared root."""

    def area(self, dataset: str | None) -> "Area":
        """The area of an upload, or else that of the data root."""
        if dataset is None:
            return Area(self.root, "the data root", self)
        if self.datasets is None:
            raise CoteaError("unknown_dataset", "Uploads need the service. Give a `path` instead.")
        folder = self.datasets(dataset)
        return Area(folder, "the upload", self, wrapping_folder(folder))


class Area:
    """A folder that no path or link may leave.

    Files go by names: normalised, with forward slashes and relative to the folder.
    """

    def __init__(
        self, root: Path | None, title: str, access: DataAccess, wrapper: str | None = None
    ) -> None:
        self._root = root and root.resolve()
        self._title = title
        self._fetch_s3 = access.fetch_s3
        self.is_shared = access.is_shared
        self._private = tuple(
            f"{path.relative_to(self._root).as_posix()}/"
            for path in map(Path.resolve, access.private)
            if self._root in path.parents and self._root
        )
        self._wrapper = wrapper
        self.tops = [wrapper, "."] if wrapper else ["."]

    def name_of(self, written: str, base: str = ".") -> str:
        """The name of a path written relative to the folder `base`. It need not exist."""
        name = self._normalised(written, base)
        if self.hides(name):
            raise CoteaError(
                "hidden_path",
                f"{written!r} is hidden, or is one of the server's own files, so jobs may not "
                "read it. Keep the data where no file's or folder's name starts with a dot.",
            )
        return name

    def hides(self, name: str) -> bool:
        """Whether a name is kept from the users of a shared folder."""
        return self.is_shared and bool(_HIDDEN.search(name) or f"{name}/".startswith(self._private))

    def _normalised(self, written: str, base: str) -> str:
        if written.startswith(_S3) and self._fetch_s3:
            return written
        path = written.replace("\\", "/")
        if NOT_TEXT.search(path):
            raise CoteaError("invalid_path", f"{written!r} has characters that no path has.")
        if _ELSEWHERE.match(path) and not Path(path).is_absolute():
            raise CoteaError(
                "remote_path",
                f"{written!r} is not in {self._title}, and nothing is downloaded. Copy the files "
                "there, and map the start of their paths to that folder with `prefixes`.",
            )
        name = joined(base, path)
        if self._root is None or not (name.startswith(("/", "../")) or name == ".."):
            return name
        with suppress(ValueError):  # It is not under the root, or cannot be a path here.
            return Path(os.path.realpath(self._root / name)).relative_to(self._root).as_posix()
        raise CoteaError(
            "outside_root",
            f"{written!r} is outside {self._title}. Write it relative to that, or map the start "
            "of the path to a folder there with `prefixes`.",
        )

    def name_in_job(self, written: str) -> str:
        """The name of a path in the job itself, which may leave out an upload's one top folder."""
        name = self.name_of(written)
        if self._wrapper is None or name == ".":
            return name
        wrapped = f"{self._wrapper}/{name}"
        if self.find(wrapped) is None:
            return name
        if self.find(name) is not None:
            raise CoteaError(
                "ambiguous_path",
                f"The upload has both {name!r} and {wrapped!r}. Write the longer path for the "
                "inner one, or leave `path` out for the whole upload.",
            )
        return wrapped

    def find(self, name: str) -> Path | None:
        """The file or folder, with links followed; None if it is missing or out of bounds."""
        if name.startswith(_S3) and self._fetch_s3:
            return self._fetch_s3(name)
        # macOS and Linux store accents differently, and manifests travel between them.
        spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        for spelling in dict.fromkeys(spellings):
            try:
                real = Path(os.path.realpath(Path(self._root or "", spelling), strict=True))
            except (OSError, UnicodeError):
                continue
            if self._root is None:
                return real
            if real.is_relative_to(self._root):
                is_hidden = self.is_shared and self.hides(real.relative_to(self._root).as_posix())
                return None if is_hidden else real
        return None

    def locate(self, name: str) -> Path:
        """Finds a file, or raises one error for missing and forbidden ones, to reveal nothing."""
        path = self.find(name)
        if path is None and name.startswith(_S3):
            message = "There is no such object. Name a file: a bucket's folders are not listed."
            raise CoteaError("missing_file", message)
        if path is None:
            where = f" in {self._title}, or a link that leaves it" if self._root else ""
            where += " or leads to a hidden path" if self.is_shared else ""
            raise CoteaError("missing_file", f"Not found{where}. Check the path.")
        return path
