"""Listing folders, and telling from their names whether they hold images or masks."""

import os
import posixpath
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from cotea_core.data.files.access import NOT_TEXT, is_image_name, is_junk
from cotea_core.data.files.problems import error_at
from cotea_core.data.manifests.records import Reading, known_split
from cotea_core.errors import CoteaError, Problem
from cotea_core.schemas import limits

FileRole = Literal["image", "mask"]

_IMAGE_WORDS = frozenset(
    {"image", "images", "img", "imgs", "jpegimages", "rgb", "input", "inputs", "leftimg8bit"}
    | {"photos", "frames", "original", "originals", "raw", "sat", "anon"}
)
_MASK_WORDS = frozenset(
    {"mask", "masks", "label", "labels", "annotation", "annotations", "ann", "anno", "annot"}
    | {"gt", "gts", "gtfine", "gtcoarse", "groundtruth", "truth", "seg", "segs", "segmentation"}
    | {"segmentations", "manual", "manual1", "manual2", "1stho", "2ndho", "trimaps", "semantic"}
    | {"segmentationclass", "segmentationobject", "labelids", "labeltrainids"}
)
_FILLER_WORDS = frozenset({"dir", "ground", "1st", "2nd"})
_SEPARATORS = re.compile(r"[\s_.-]+")
_JOINED_TO_SPLIT = re.compile(r"^(train|val|test)(?=annot|mask|label|im)")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=Masks?$|Labels?$|Images?$)")

_TEXT_SUFFIXES = (".txt", ".md", ".json", ".jsonl", ".csv", ".tsv", ".xml", ".yaml", ".xmp")

Meaning = TypeVar("Meaning", bound=Hashable)
_RoleAndSplit = tuple[str | None, str | None]


class Folder(NamedTuple):
    name: str
    path: Path
    images: list[str]
    folders: list[str]
    documents: list[str]
    others: list[str]
    depth: int
    """How far the folder lies below the one that was given."""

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

    def meaning_of(entry: str, outer: _RoleAndSplit) -> _RoleAndSplit:
        return role_of(entry) or outer[0], outer[1] or split_of(entry)

    unknown: _RoleAndSplit = (None, None)
    for found in walk([top], reading, unknown, meaning_of):
        if isinstance(found, Problem):
            tree.problems.append(found)
            continue
        folder, _, depth = found
        if depth:
            tree.folders.append(folder.name)
        tree.images.extend(map(folder.child, folder.images))
        tree.documents.extend(map(folder.child, folder.documents))
    return tree


def walk(
    tops: Iterable[Folder],
    reading: Reading,
    start: Meaning,
    meaning_of: Callable[[str, Meaning], Meaning],
) -> Iterator[tuple[Folder, Meaning, int] | Problem]:
    """Each folder, with what its path means and its depth. Clear its `folders` to skip them.

    Links can lead in circles, or to one folder by ever more ways, so it comes once a meaning.
    """
    visited: set[tuple[Path, Meaning]] = set()

    def descend(
        folder: Folder, meaning: Meaning, above: tuple[Path, ...]
    ) -> Iterator[tuple[Folder, Meaning, int] | Problem]:
        reading.progress.poll()
        yield folder, meaning, len(above)
        trail = (*above, folder.path)
        for entry in folder.folders:
            try:
                inner = list_folder(folder.child(entry), reading, folder.depth + 1)
            except CoteaError as error:
                yield from error.problems
                continue
            inner_meaning = meaning_of(entry, meaning)
            if inner.path not in trail and (inner.path, inner_meaning) not in visited:
                visited.add((inner.path, inner_meaning))
                yield from descend(inner, inner_meaning, trail)

    for top in tops:
        yield from descend(top, start, ())


def list_folder(name: str, reading: Reading, depth: int = 0) -> Folder:
    try:
        if depth > limits.MAX_FOLDER_DEPTH:
            cause = f"Folders nest more than {limits.MAX_FOLDER_DEPTH} deep. Flatten them."
            raise CoteaError("too_deep", cause)
        path = reading.area.locate(name)
        return _sort_entries(Folder(name, path, [], [], [], [], depth), reading)
    except CoteaError as error:
        raise error_at(error.code, error.message, name) from None
    except OSError as error:
        cause = f"It cannot be listed: {error.strerror}."
        raise error_at("unreadable_folder", cause, name) from None


def _sort_entries(folder: Folder, reading: Reading) -> Folder:
    with os.scandir(folder.path) as entries:
        for entry in entries:
            name = entry.name
            if is_junk(name) or reading.area.hides(folder.child(name)):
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


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """A name's words, in lower case. `trainannot` and `PedMasks` are two words each."""
    text = _JOINED_TO_SPLIT.sub(r"\1 ", _CAMEL_HUMP.sub(" ", name).casefold())
    return tuple(filter(None, _SEPARATORS.split(text)))


def role_of_word(word: str) -> FileRole | None:
    return "mask" if word in _MASK_WORDS else "image" if word in _IMAGE_WORDS else None


@lru_cache(maxsize=4096)
def role_of(folder: str) -> FileRole | None:
    """Whether a folder's name says images or masks. `mask_images` says masks."""
    roles = set(map(role_of_word, words_of(folder)))
    return "mask" if "mask" in roles else "image" if "image" in roles else None


@lru_cache(maxsize=4096)
def split_of(folder: str) -> str | None:
    """The split that a folder's name gives, as `val`, `train_images` or `train2017` do."""
    words = [word.rstrip("0123456789") for word in words_of(folder)]
    splits = {split for word in words if (split := known_split(word))}
    return splits.pop() if len(splits) == 1 and (len(words) == 1 or role_of(folder)) else None


@lru_cache(maxsize=4096)
def without_role(folder: str) -> str:
    """What a folder of images and its folder of masks have in common."""
    words = words_of(folder)
    return " ".join(word for word in words if not role_of_word(word) and word not in _FILLER_WORDS)
