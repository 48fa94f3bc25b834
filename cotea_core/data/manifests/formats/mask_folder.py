"""Folders of images and masks, paired by name."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

from cotea_core.data.files.access import joined
from cotea_core.data.files.problems import error_at, quoted
from cotea_core.data.manifests.formats import cityscapes, coco, voc
from cotea_core.data.manifests.records import Reader, Reading, Record, known_split
from cotea_core.data.manifests.walk import (
    FileRole,
    Tree,
    list_folder,
    read_tree,
    role_of,
    role_of_word,
    split_of,
    without_role,
    words_of,
)
from cotea_core.errors import Problem
from cotea_core.schemas.labels import tidy

_WORD_BEFORE_NUMBER = re.compile(r"^(image|img|mask|label|gt|seg)(?=\d)", re.IGNORECASE)
# As DRIVE, HRF, STARE and CHASE_DB1 name them.
_FIRST_OBSERVER = re.compile(r"1st_manual/|manual1/|labels-ah/|_1stHO\.", re.IGNORECASE)
_FIELD_OF_VIEW = re.compile(r"(^|/)mask/\d\d_(training|test|h|g|dr)_mask\.\w+$", re.IGNORECASE)
_COCO_WITHOUT_MASKS = ("captions_", "person_keypoints_", "panoptic_")
_COCO_WITHOUT_LABELS = "image_info_"
# More than any export has; a folder with a JSON file for each image is not searched.
_MAX_COCO_FILES = 50


class _File(NamedTuple):
    name: str
    folders: tuple[str, ...]
    """The file's parent folders, below the one that was given."""
    stem: str

    @property
    def split(self) -> str | None:
        return next(filter(None, map(split_of, self.folders)), None)

    @property
    def words(self) -> tuple[str, ...]:
        return words_of(_WORD_BEFORE_NUMBER.sub(r"\1 ", self.stem))


def read_mask_folder(name: str, reading: Reading, read_file: Reader) -> Iterator[Record | Problem]:
    """Reads a folder of masks in whichever layout it has. `read_file` reads a COCO file in it."""
    tree = read_tree(name, reading)
    if reading.options.format == "folder" or reading.options.masks:
        return read_pairs(tree, reading)
    if cityscapes.has_layout(tree):
        return cityscapes.read_frames(tree, reading)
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
    """The tree's COCO files, each with its split."""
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


def read_pairs(tree: Tree, reading: Reading) -> Iterator[Record | Problem]:
    images, masks = _sort_files(tree, reading)
    # Nothing about the masks of an unlabelled set may matter, not even a broken link.
    yield from (
        problem
        for problem in tree.problems
        if reading.labelled or _role(_file(problem.file or "", tree.name).folders) != "mask"
    )
    if not reading.labelled:
        masks = []
    elif reading.options.masks:
        masks = _files_of(reading.area.name_in_job(reading.options.masks), reading)
    else:
        masks = masks or [
            mask for each in _beside(tree.name, reading) for mask in _files_of(each, reading)
        ]
        masks = _without_fields_of_view(masks, reading)
    if not images:
        return
    paired = _pair_all(images, masks)
    if reading.complete and masks and not paired:
        cause = (
            f"No image has a mask of its name: there are {images[0].name!r} and "
            f"{masks[0].name!r}, for example. Name them alike, or list the pairs."
        )
        raise error_at("missing_mask", cause, tree.name)
    splits = reading.take_splits(
        {image.split for image in images}, tree.name, {image.split for image in paired}
    )
    for image in images:
        if image.split in splits:
            mask = _choose(image, paired.get(image, []))
            yield Record(image.name, None, image.split, mask=mask)
    used = {mask for found in paired.values() for mask in found}
    if spare := [mask.name for mask in masks if mask not in used and mask.split in splits]:
        reading.warnings.append(f"Masks that match no image were left out: {quoted(spare, 5)}.")


def has_mask_files(tree: Tree, reading: Reading) -> bool:
    return bool(_sort_files(tree, replace(reading, warnings=[]))[1])


def _file(name: str, top: str) -> _File:
    *folders, base = (name if top == "." else name[len(top) :].lstrip("/")).split("/")
    return _File(name, tuple(folders), tidy(posixpath.splitext(base)[0]))


def _files_of(folder: str, reading: Reading) -> list[_File]:
    return [_file(name, folder) for name in read_tree(folder, reading).images]


def _role(folders: Sequence[str]) -> FileRole | None:
    """Whether a path holds images or masks, by its innermost name. `masks/img` holds masks."""
    for depth in reversed(range(len(folders))):
        if role := role_of(folders[depth]):
            return "mask" if depth and folders[depth - 1].casefold() == "masks" else role
    return None


def _sort_files(tree: Tree, reading: Reading) -> tuple[list[_File], list[_File]]:
    """Sorts a tree's files into images and masks."""
    files = [_file(name, tree.name) for name in tree.images]
    if reading.options.masks:
        inside = reading.area.name_in_job(reading.options.masks) + "/"
        files = [file for file in files if not file.name.startswith(inside)]
    # Folders that wrap everything are named after the data set, and say nothing.
    shared = posixpath.commonprefix([file.folders for file in files])
    wrappers = len(shared) - (bool(shared) and shared[-1].casefold() == "masks")
    by_role: defaultdict[FileRole | None, list[_File]] = defaultdict(list)
    for file in files:
        by_role[_role(file.folders[wrappers:])].append(file)
    images = by_role["image"] or by_role[None]
    named = _masks_by_name(by_role["image"] + by_role[None])
    if not (named or by_role["mask"]) and (named := _masks_by_format(images)):
        reading.warnings.append("Each PNG with a JPEG of the same name was taken for its mask.")
    if by_role["image"] and (others := [each for each in by_role[None] if each not in named]):
        left = sorted({posixpath.dirname(file.name) or file.name for file in others})
        reading.warnings.append(
            f"These are named for neither images nor masks, and were left out: {quoted(left, 5)}."
        )
    return [image for image in images if image not in named], [*by_role["mask"], *sorted(named)]


def _masks_by_name(files: Sequence[_File]) -> set[_File]:
    """The files that are named as masks, such as `x_mask.png`, if one of them has its image."""
    named = {
        file for file in files if "mask" in map(role_of_word, file.words[:1] + file.words[-1:])
    }
    stems = {_without_splits(file) for file in files if file not in named} if named else set()
    return named if any(_without_splits(file) in stems for file in named) else set()


def _masks_by_format(files: Sequence[_File]) -> set[_File]:
    photos = {file[1:] for file in files if file.name.lower().endswith((".jpg", ".jpeg"))}
    drawn = {file for file in files if file.name.lower().endswith(".png")}
    twins = {file for file in drawn if file[1:] in photos}
    return drawn if 2 * len(twins) > len(drawn) else set()


def _beside(name: str, reading: Reading) -> list[str]:
    """The folders such as `masks/train` that mirror one such as `images/train`."""
    parts = name.split("/")
    for depth in reversed(range(len(parts))):
        if role_of(parts[depth]) == "image":
            parent = list_folder(joined("/".join(parts[: depth + 1]), ".."), reading)
            mirrors = [
                posixpath.join(parent.child(folder), *parts[depth + 1 :])
                for folder in parent.folders
                if role_of(folder) == "mask" and without_role(folder) == without_role(parts[depth])
            ]
            return [mirror for mirror in mirrors if reading.area.find(mirror)]
    return []


def _without_fields_of_view(masks: Sequence[_File], reading: Reading) -> list[_File]:
    """The masks, without the retina benchmarks' `mask` folders, which hold the camera's disc."""
    observed = any(_FIRST_OBSERVER.search(mask.name) for mask in masks)
    discs = {
        mask
        for mask in masks
        if _FIELD_OF_VIEW.search(mask.name)
        or (observed and posixpath.basename(posixpath.dirname(mask.name)).casefold() == "mask")
    }
    if folders := sorted({posixpath.dirname(disc.name) for disc in discs}):
        reading.warnings.append(
            f"These were taken for fields of view, and left out: {quoted(folders, 5)}. "
            "If one holds the ground truth, set `masks` to it."
        )
    return [mask for mask in masks if mask not in discs]


def _whole(file: _File) -> str:
    return file.stem


def _trimmed(file: _File, *, splits: bool, last_word: bool = False) -> str:
    words = list(file.words)
    if last_word and len(words) > 1 and words[-1].isalpha():
        words.pop()
    for end in (-1, 0):
        while words and (role_of_word(words[end]) or (splits and known_split(words[end]))):
            words.pop(end)
    return " ".join(words)


_without_roles = partial(_trimmed, splits=False)
_without_splits = partial(_trimmed, splits=True)
# What an image's stem and its mask's have in common, from the strictest convention on.
_STEMS: list[tuple[Callable[[_File], str], Callable[[_File], str]]] = [
    (_whole, _whole),
    (_without_roles, _without_roles),
    (_without_splits, _without_splits),
    (_without_splits, partial(_trimmed, splits=True, last_word=True)),
]
_PLACES: list[Callable[[_File], object]] = [
    lambda file: tuple(filter(None, map(without_role, file.folders))),
    lambda file: file.split,
    lambda _: None,
]


def _pair_all(images: Sequence[_File], masks: Sequence[_File]) -> dict[_File, list[_File]]:
    """Pairs images with each kind of mask folder in turn, so that rival masks come to light."""
    kinds = defaultdict(list)
    for mask in masks:
        words = (word for folder in mask.folders for word in words_of(folder))
        kinds[tuple(word for word in words if role_of_word(word) == "mask")].append(mask)
    paired: defaultdict[_File, list[_File]] = defaultdict(list)
    for kind in kinds.values():
        for image, found in _pair(images, kind).items():
            paired[image] += found
    return paired


def _pair(images: Sequence[_File], masks: Sequence[_File]) -> dict[_File, list[_File]]:
    """Pairs images and masks by the one convention that pairs the most, so that strays stay out."""
    best: dict[_File, list[_File]] = {}
    # Masks of one split never belong to the images of another.
    places = _PLACES[:-1] if any(mask.split for mask in masks) else _PLACES
    for place, (image_stem, mask_stem) in product(places, _STEMS):
        if len(best) >= min(len(images), len(masks)):
            break
        groups: defaultdict[object, tuple[list[_File], list[_File]]] = defaultdict(lambda: ([], []))
        for image in images:
            groups[place(image), image_stem(image)][0].append(image)
        for mask in masks:
            groups[place(mask), mask_stem(mask)][1].append(mask)
        paired = {
            image: found
            for alike, found in groups.values()
            if found and len({image[1:] for image in alike}) == 1
            for image in alike
        }
        # A looser convention must do more than join an image and a mask that are both left over.
        if len(paired) > len(best) and (place is _PLACES[0] or not best):
            best = paired
    return best


def _choose(image: _File, masks: Sequence[_File]) -> str | None:
    names = [mask.name for mask in masks]
    # The retina benchmarks score against their first observer.
    names = [name for name in names if _FIRST_OBSERVER.search(name)] or names
    if len(names) > 1:
        cause = (
            f"Any of {quoted(names, 5)} could be its mask. Set `masks` to the folder that is "
            "meant, or list the pairs."
        )
        raise error_at("several_masks", cause, image.name)
    return names[0] if names else None
