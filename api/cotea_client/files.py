"""Reading and writing the user's files."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cotea_core.data.files.access import is_junk
from cotea_core.errors import CoteaError


def cannot_read(path: Path | str, error: OSError) -> CoteaError:
    return CoteaError("cannot_read", f"Cannot read {path}: {error.strerror}.")


def cannot_write(path: Path | str, error: OSError) -> CoteaError:
    return CoteaError("cannot_write", f"Cannot write {path}: {error.strerror}.")


@contextmanager
def whole_file(file: Path) -> Iterator[Path]:
    """A draft to fill, which takes the place of `file` only if the block succeeds."""
    try:
        if file.exists() and not file.is_file():
            raise CoteaError("cannot_write", f"{file} is not a plain file. Name another.")
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{secrets.token_hex(8)}.part")
        try:
            yield draft
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(file, error) from error


def files_under(folder: str, trail: tuple[str, ...] = ()) -> Iterator[str]:
    """Yields a folder's files by name, through links, with broken links but no hidden files."""
    real = os.path.realpath(folder)
    if real in trail:
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in (entry for entry in entries if not is_junk(entry.name)):
            if entry.is_dir():
                yield from files_under(entry.path, (*trail, real))
            elif entry.is_file() or entry.is_symlink():
                yield entry.path
    except OSError as error:
        raise cannot_read(error.filename, error) from error
