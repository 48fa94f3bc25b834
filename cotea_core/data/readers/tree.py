"""Listing folders."""

import os
import posixpath
from pathlib import Path
from typing import NamedTuple

from cotea_core.data import limits
from cotea_core.data.filenames import NOT_TEXT, is_image_name, is_junk
from cotea_core.data.problems import error_at
from cotea_core.data.readers.records import Reading
from cotea_core.data.readers.roles import role_of, split_of
from cotea_core.errors import CoteaError, Problem

_TEXT_SUFFIXES = (".txt", ".md", ".json", ".jsonl", ".csv", ".tsv", ".xml", ".yaml", ".xmp")


class Folder(NamedTuple):
    name: str
    path: Path
    images: list[str]
    folders: list[str]
    documents: list[str]
    others: list[str]

    def child(self, entry: str) -> str:
        return entry if self.name == "." else posixpath.join(self.name, entry)


class Tree(NamedTuple):
    """Everything below a folder, by its name in the area."""

    name: str
    path: Path
    images: list[str]
    folders: list[str]
    documents: list[str]
    problems: list[Problem]


def read_tree(name: str, reading: Reading) -> Tree:
    top = list_folder(name, reading)
    tree = Tree(name, top.path, [], [], [], [])
    visited = set()

    def walk(folder: Folder, trail: tuple[Path, ...], role: str | None, split: str | None) -> None:
        reading.tick()
        tree.images.extend(map(folder.child, folder.images))
        tree.documents.extend(map(folder.child, folder.documents))
        for entry in folder.folders:
            try:
                inner = list_folder(folder.child(entry), reading, len(trail))
            except CoteaError as error:
                tree.problems.extend(error.problems)
                continue
            # Links can lead in circles, or to one folder by ever more ways.
            meaning = (role_of(entry) or role, split or split_of(entry))
            if inner.path not in trail and (inner.path, meaning) not in visited:
                visited.add((inner.path, meaning))
                tree.folders.append(inner.name)
                walk(inner, (*trail, inner.path), *meaning)

    walk(top, (top.path,), None, None)
    return tree


def list_folder(name: str, reading: Reading, depth: int = 0) -> Folder:
    try:
        if depth > limits.MAX_FOLDER_DEPTH:
            cause = f"Folders nest more than {limits.MAX_FOLDER_DEPTH} deep. Flatten them."
            raise CoteaError("too_deep", cause)
        return _sort_entries(Folder(name, reading.area.locate(name), [], [], [], []), reading)
    except CoteaError as error:
        raise error_at(error.code, error.message, name) from None
    except OSError as error:
        cause = f"It cannot be listed: {error.strerror}."
        raise error_at("unreadable_folder", cause, name) from None


def _sort_entries(folder: Folder, reading: Reading) -> Folder:
    with os.scandir(folder.path) as entries:
        for entry in entries:
            name = entry.name
            if is_junk(name):
                continue
            if NOT_TEXT.search(name):
                cause = f"The name {name!a} is not plain UTF-8 text. Rename it."
                raise CoteaError("invalid_path", cause)
            # A link that leads nowhere or outside counts as a folder, and so is reported.
            target = reading.area.find(folder.child(name)) if entry.is_symlink() else entry
            if target.is_dir() if target else not is_image_name(name):
                folder.folders.append(name)
            elif is_image_name(name):
                folder.images.append(name)
            elif name.lower().endswith(_TEXT_SUFFIXES):
                folder.documents.append(name)
            else:
                folder.others.append(name)
    for names in (folder.images, folder.folders, folder.documents, folder.others):
        names.sort()
    return folder
