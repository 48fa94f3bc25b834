"""Pascal VOC's layout, which labelling tools export too."""

import posixpath
import re
from collections.abc import Iterator

from cotea_core.data.files.access import Area, joined
from cotea_core.data.files.problems import error_at
from cotea_core.data.manifests.records import Legend, Reading, Record, known_split
from cotea_core.data.manifests.text import filled_lines
from cotea_core.data.manifests.walk import Tree, read_tree
from cotea_core.errors import Problem

_IMAGES, _SETS = "JPEGImages", "ImageSets/Segmentation"
# LabelMe writes arrays into the usual folder, and pictures into the first.
_MASKS = ("SegmentationClassPNG", "SegmentationClass")
_CLASSES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
    *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
    *("sheep", "sofa", "train", "tvmonitor"),
)
_OWN_ID = re.compile(r"20(0[7-9]|1[0-2])_\d{6}")
_OWN_FOLDER = re.compile(r"VOC20(0[7-9]|1[0-2])")


def collections_in(tree: Tree) -> list[str]:
    """The folders that hold `JPEGImages`, and sets or masks as VOC keeps them."""
    folders = set(tree.folders)
    return [
        parent
        for parent in (joined(name, "..") for name in tree.folders if name.endswith(_IMAGES))
        if folders & {joined(parent, each) for each in (_SETS, *_MASKS)}
    ]


def is_image_set(name: str, area: Area) -> bool:
    return posixpath.dirname(name).endswith(_SETS) and bool(area.find(joined(_top(name), _IMAGES)))


def read_image_set(name: str, reading: Reading) -> Iterator[Record | Problem]:
    return _read(_top(name), [(name, None)], reading)


def read_collection(top: str, reading: Reading) -> Iterator[Record | Problem]:
    """Reads a VOC folder's chosen image sets or, if it has none, every image that has a mask."""
    folder = joined(top, _SETS)
    files = read_tree(folder, reading).documents if reading.area.find(folder) else []
    stems = {name: posixpath.basename(name).removesuffix(".txt").lower() for name in files}
    sets = {
        known_split(stem) or stem: name for name, stem in stems.items() if name.endswith(".txt")
    }
    # `trainval` repeats two other sets.
    usual = {split for split in sets if known_split(split)}
    offered = set(sets) if reading.options.split not in (None, "all") else usual or set(sets)
    chosen = reading.take_splits(offered, top, offered - {"test"}) if sets else set()
    return _read(top, [(name, split) for split, name in sets.items() if split in chosen], reading)


def _top(image_set: str) -> str:
    return joined(image_set, "../../..")


def _read(top: str, sets: list[tuple[str, str | None]], reading: Reading) -> Iterator[Record]:
    images = _by_id(joined(top, _IMAGES), reading)
    folders = [joined(top, each) for each in _MASKS] if reading.labelled else []
    masks = next((_by_id(each, reading) for each in folders if reading.area.find(each)), {})
    if _OWN_FOLDER.fullmatch(posixpath.basename(top)) or all(map(_OWN_ID.fullmatch, images)):
        reading.legend = Legend("Pascal VOC", dict(enumerate(_CLASSES)), renamable=True)
    for name, split in sets:
        keys = {
            line: text.strip('"').replace("\\", "/")
            for line, text in filled_lines(name, reading.area)
            if not text.startswith("# ")
        }
        # The lines of a file that is no image set must not be quoted as missing images.
        if keys and images.keys().isdisjoint(keys.values()):
            cause = f"No line names an image in {_IMAGES}. List the names without extensions."
            raise error_at("no_images", cause, name)
        for line, key in keys.items():
            image = images.get(key, joined(top, f"{_IMAGES}/{key}.jpg"))
            yield Record(image, None, split, name, line, masks.get(key))
    if not sets:
        # Most of VOC's own images have boxes only.
        kept = masks.keys() & images.keys() if reading.complete and masks else images.keys()
        if left := len(images) - len(kept):
            reading.warnings.append(f"{left:,} images without a mask were left out.")
        yield from (Record(images[key], None, mask=masks.get(key)) for key in sorted(kept))


def _by_id(folder: str, reading: Reading) -> dict[str, str]:
    names = read_tree(folder, reading).images
    return {posixpath.splitext(name[len(folder) + 1 :])[0]: name for name in names}
