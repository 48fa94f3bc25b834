"""COCO's annotation files, with polygons or run-length codes."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from cotea_core.data.files.access import Area, joined
from cotea_core.data.files.problems import error_at, problem_at
from cotea_core.data.manifests.class_map import ClassRow, legend_of
from cotea_core.data.manifests.records import Drawing, Reading, Record
from cotea_core.data.manifests.text import read_document, read_start
from cotea_core.errors import Problem
from cotea_core.schemas import limits
from cotea_core.schemas.labels import class_key, tidy

_TOP_KEY = re.compile(
    r'"(images|annotations|categories|licenses)"\s*:\s*\[|^\s*\{\s*"info"\s*:\s*\{'
)
_NEXT_OBJECT = re.compile(r"\}[ \t]*[\r\n]+\s*\{")
_BACKGROUND = "background"


def is_coco(name: str, area: Area) -> bool:
    start = read_start(name, area) if name.lower().endswith(".json") else ""
    return bool(_TOP_KEY.search(start)) and not _NEXT_OBJECT.search(start)


def image_folders(name: str, parent: str) -> list[str]:
    """Where exports put the images, as `train2017` for `annotations/instances_train2017.json`."""
    stem = posixpath.splitext(posixpath.basename(name))[0]
    subsets = dict.fromkeys(["", stem.partition("_")[2], stem.rpartition("_")[2], stem])
    return [
        joined(joined(parent, images), subset)
        for images in ("", "images", "data")
        for subset in subsets
    ]


def read_coco(name: str, reading: Reading) -> Iterator[Record | Problem]:
    document = read_document(name, reading.area)
    try:
        images = document["images"]
        shapes = _shapes(document, name, reading) if reading.labelled else None
        for image in images:
            record = Record(image["file_name"].strip(), None, file=name)
            if shapes is None:
                yield record
                continue
            size = int(image["height"]), int(image["width"])
            if min(size) < 1 or size[0] * size[1] > limits.MAX_IMAGE_PIXELS:
                cause = f"{record.image!r} is said to be {size[1]} x {size[0]}. Correct its size."
                yield problem_at("mask_size", cause, name)
            else:
                yield record._replace(mask=Drawing(size, shapes.pop(str(image["id"]), [])))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = (
            f"It is not as COCO defines it ({type(error).__name__}: {error}). It needs `images` "
            "with id, file_name, width and height, `annotations` with image_id, category_id and "
            "segmentation, and `categories` with id and name."
        )
        raise error_at("invalid_row", cause, name) from error
    if shapes:
        reading.warnings.append(
            f"{name}: The shapes of {len(shapes):,} unlisted images were left out."
        )


def _shapes(document: Any, name: str, reading: Reading) -> dict[str, list[tuple[int, Any]]] | None:
    """Each image's shapes, by its id. None if the file lists images alone."""
    if not document.get("annotations"):
        return None
    if len({str(image["id"]) for image in document["images"]}) < len(document["images"]):
        raise error_at("invalid_row", "Several images have one id. Give each its own.", name)
    if not any(annotation.get("segmentation") for annotation in document["annotations"]):
        cause = "No annotation has a `segmentation`. Export polygons or masks, not boxes."
        raise error_at("missing_mask", cause, name)
    values = _values(document["categories"], name, reading)
    shapes = defaultdict(list)
    for annotation in document["annotations"]:
        category, shape = annotation.get("category_id"), annotation.get("segmentation")
        which = f"Annotation {annotation.get('id', '')}".strip()
        if int(category) not in values:
            cause = f"{which} has the category {category}, which `categories` lacks. Add it."
            raise error_at("unknown_class", cause, name)
        shapes[str(annotation["image_id"])].append((values[int(category)], shape))
    return shapes


def _values(categories: Any, name: str, reading: Reading) -> dict[int, int]:
    """Each category id's mask value. The background is 0, and the rest follow in order of id."""
    by_id = dict(sorted((int(each["id"]), tidy(str(each["name"] or ""))) for each in categories))
    background = next((each for each in by_id.values() if class_key(each) == _BACKGROUND), None)
    names = list(dict.fromkeys([background or _BACKGROUND, *by_id.values()]))
    if len(names) > limits.MAX_MASK_CLASSES:
        cause = (
            f"With the background it has {len(names):,} classes; the limit is "
            f"{limits.MAX_MASK_CLASSES}. Merge some."
        )
        raise error_at("too_many_classes", cause, name)
    reading.legend = legend_of(map(ClassRow, names), name, renamable=False)
    return {category: names.index(each) for category, each in by_id.items()}
