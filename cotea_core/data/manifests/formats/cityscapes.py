"""Cityscapes and ACDC as they are downloaded, with their 19 training classes."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cotea_core.data.files.problems import error_at, quoted
from cotea_core.data.manifests.records import VOID, Legend, Reading, Record, known_split
from cotea_core.data.manifests.walk import Tree

_CLASSES = {
    7: "road",
    8: "sidewalk",
    11: "building",
    12: "wall",
    13: "fence",
    17: "pole",
    19: "traffic light",
    20: "traffic sign",
    21: "vegetation",
    22: "terrain",
    23: "sky",
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}
_TRAIN_IDS = dict.fromkeys(range(34), VOID) | {raw: at for at, raw in enumerate(_CLASSES)}
_RAW_MASK = re.compile(r"_gt(Fine|Coarse|_ref)?_labelIds\.png$")
_TRAIN_MASK = re.compile(r"_gt(Fine|Coarse|_ref)?_labelTrainIds\.png$")
_MASK_ENDINGS = ("_labelIds.png", "_labelTrainIds.png")


class _Layout(NamedTuple):
    image: re.Pattern[str]
    """Where images lie, and how their names end."""
    mask_folders: dict[str, str]
    mask_tag: str


def _layout(tag: str, mask_folders: dict[str, str], mask_tag: str) -> _Layout:
    pattern = (
        rf"(?P<folder>(.*/)?)(?P<frame>[^/]+?)_(?P<tag>{tag})(?P<variant>(_[a-zA-Z]+)?)"
        r"[^/]*\.(png|jpg)"
    )
    return _Layout(re.compile(pattern), mask_folders, mask_tag)


_LAYOUTS = (
    _layout("leftImg8bit", {r"leftImg8bit(_foggy(DBF)?|_rain)?": "gtFine"}, "gtFine"),
    _layout("rgb_anon", {"rgb_anon_trainvaltest": "gt_trainval", "rgb_anon": "gt"}, "gt"),
)


def has_layout(tree: Tree) -> bool:
    """Whether the images lie in the download's own folders. Moved ones are paired as any others."""
    return any(
        match and match["tag"] in f"{tree.path}/{match['folder']}"
        for name in tree.images
        for match in (layout.image.fullmatch(name) for layout in _LAYOUTS)
    )


def read_frames(tree: Tree, reading: Reading) -> Iterator[Record]:
    matches = [
        (match, layout)
        for name in tree.images
        for layout in _LAYOUTS
        if (match := layout.image.fullmatch(name))
    ]
    variant = _choose_variant({match["variant"]: match[0] for match, _ in matches}, tree, reading)
    frames = [
        (match[0], _split_of(match["folder"]), _mask_stem(match, layout))
        for match, layout in matches
        if match["variant"] == variant
    ]
    # Training has no use for `train_extra`, and the published `test` masks are blank.
    present = {split for _, split, _ in frames}
    offered = present if reading.options.split else present - {"train_extra"} or present
    splits = reading.take_splits(offered, tree.name, present - {"test"})
    frames = [frame for frame in frames if frame[1] in splits]
    found = {
        ending: {stem for _, _, stem in frames if reading.area.find(stem + ending)}
        for ending in (_MASK_ENDINGS if reading.labelled else ())
    }
    ending = max(found, key=lambda each: len(found[each]), default="")
    for name, split, stem in frames:
        yield Record(
            name, None, split, mask=stem + ending if stem in found.get(ending, ()) else None
        )


def legend_of(masks: Sequence[str]) -> Legend | None:
    """The Cityscapes legend, if the masks are named as Cityscapes and ACDC name theirs."""
    raw = [name for name in masks if _RAW_MASK.search(name)]
    trained = [name for name in masks if _TRAIN_MASK.search(name)]
    if raw and trained:
        cause = f"It holds raw ids, but {trained[0]!r} holds training ids. List one kind."
        raise error_at("ambiguous_mask", cause, raw[0])
    if len(raw) + len(trained) < len(masks):
        return None
    names = dict(enumerate(_CLASSES.values()))
    return Legend("Cityscapes", names, recoded=_TRAIN_IDS if raw else {}, renamable=True)


def _choose_variant(examples: dict[str, str], tree: Tree, reading: Reading) -> str:
    """Picks one version of the images. Fog and rain lie beside the plain ones, as other domains."""
    if len(examples) == 1:
        return next(iter(examples))
    others = quoted([name for variant, name in examples.items() if variant], 5)
    if "" not in examples:
        cause = f"It has several versions of the images, such as {others}. Give the folder of one."
        raise error_at("ambiguous_manifest", cause, tree.name)
    reading.warnings.append(
        f"Other versions of the images were left out, such as {others}. For one, give its folder."
    )
    return ""


def _split_of(folder: str) -> str | None:
    for part in reversed(folder.split("/")[-3:]):
        if split := known_split(part) or (part if part == "train_extra" else None):
            return split
    return None


def _mask_stem(image: re.Match[str], layout: _Layout) -> str:
    folder = image["folder"]
    for images, masks in layout.mask_folders.items():
        folder = re.sub(images, masks, folder)
    return f"{folder}{image['frame']}_{layout.mask_tag}"
