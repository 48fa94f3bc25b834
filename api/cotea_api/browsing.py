"""Listing the folders that jobs may read."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from cotea_core.data.access import Area, joined
from cotea_core.data.filenames import NOT_TEXT, is_image_name, is_junk
from cotea_jobs.errors import NotFound
from cotea_jobs.views import FileView, Page

# A manifest should not be lost among its thousands of images.
_ORDER = {"folder": 0, "file": 1, "image": 2}


class _Entry(NamedTuple):
    name: str
    kind: Literal["folder", "image", "file"]
    target: Path | os.DirEntry[str]


def list_folder(area: Area, path: str, limit: int, offset: int) -> Page[FileView]:
    """Leaves out what no job could read: hidden files, and links that lead outside."""
    name = area.name_of(path or ".")
    missing = NotFound("folder_not_found", f"{path!r} is not a folder that jobs may read.")
    if name.startswith("s3://") or (folder := area.find(name)) is None:
        raise missing
    try:
        with os.scandir(folder) as found:
            entries = [entry for each in found if (entry := _entry(area, name, each))]
        entries.sort(key=lambda entry: (_ORDER[entry.kind], entry.name.casefold(), entry.name))
        items = [_describe(name, entry) for entry in entries[offset : offset + limit]]
    except OSError:
        raise missing from None
    return Page(items=items, total=len(entries))


def _entry(area: Area, folder: str, found: os.DirEntry[str]) -> _Entry | None:
    name = joined(folder, found.name)
    if is_junk(found.name) or NOT_TEXT.search(found.name) or area.hides(name):
        return None
    target = area.find(name) if found.is_symlink() else found
    if target and target.is_dir():
        return _Entry(found.name, "folder", target)
    if target and target.is_file():
        return _Entry(found.name, "image" if is_image_name(found.name) else "file", target)
    return None


def _describe(folder: str, entry: _Entry) -> FileView:
    size = None if entry.kind == "folder" else entry.target.stat().st_size
    path = joined(folder, entry.name)
    return FileView(name=entry.name, path=path, kind=entry.kind, size_bytes=size)
