"""Choosing the reader for a folder of images and masks."""

import posixpath
from collections.abc import Iterator

from cotea_core.data.problems import error_at, quoted
from cotea_core.data.readers import coco, driving, voc
from cotea_core.data.readers.pairs import has_mask_files, read_pairs
from cotea_core.data.readers.records import Reader, Reading, Record, known_split
from cotea_core.data.readers.roles import words_of
from cotea_core.data.readers.tree import Tree, read_tree
from cotea_core.errors import Problem

_COCO_WITHOUT_MASKS = ("captions_", "person_keypoints_", "panoptic_")
_COCO_WITHOUT_LABELS = "image_info_"
# More than any export has; a folder with a JSON file for each image is not searched.
_MAX_COCO_FILES = 50


def read_mask_folder(name: str, reading: Reading, read_file: Reader) -> Iterator[Record | Problem]:
    """`read_file` reads a COCO file that the folder holds."""
    tree = read_tree(name, reading)
    if reading.options.format == "folder" or reading.options.masks:
        return read_pairs(tree, reading)
    if driving.is_driving_set(tree):
        return driving.read_driving_set(tree, reading)
    if collections := voc.collections_in(tree):
        return voc.read_collection(_the_one(collections, name), reading)
    files = _coco_files(tree, reading)
    # Unlabelled images need such files only to tell their splits apart.
    if len(files) > (not reading.labelled) and not has_mask_files(tree, reading):
        splits = reading.take_splits(set(files.values()), name)
        chosen = [file for file, split in files.items() if split in splits]
        return read_file(_the_one(chosen, name), reading)
    return read_pairs(tree, reading)


def _coco_files(tree: Tree, reading: Reading) -> dict[str, str | None]:
    """With their splits."""
    names = [
        name
        for name in tree.documents
        if name.endswith(".json") and not posixpath.basename(name).startswith(_COCO_WITHOUT_MASKS)
    ]
    if reading.labelled:
        names = [n for n in names if _COCO_WITHOUT_LABELS not in posixpath.basename(n)] or names
    return {
        name: _split_of(name.removeprefix(tree.name))
        for name in (names if len(names) <= _MAX_COCO_FILES else ())
        if coco.is_coco(name, reading.area)
    }


def _split_of(name: str) -> str | None:
    words = [word.rstrip("0123456789") for word in words_of(name.replace("/", " "))]
    return next(filter(None, map(known_split, reversed(words))), None)


def _the_one(names: list[str], folder: str) -> str:
    if len(names) > 1:
        cause = f"It has {quoted(names)}. Give the path of the one to use."
        raise error_at("ambiguous_manifest", cause, folder)
    return names[0]
