"""How manifests write each task's annotations."""

import posixpath

from cotea_core.data.filenames import NOT_TEXT, is_image_name
from cotea_core.data.labels import label_of
from cotea_core.data.masks.legend import Legend
from cotea_core.data.problems import error_at, problem_at
from cotea_core.data.readers.folders import read_folder
from cotea_core.data.readers.legends import find_legend
from cotea_core.data.readers.lists import split_line, split_pair
from cotea_core.data.readers.mask_folders import read_mask_folder
from cotea_core.data.readers.records import Notation, Record
from cotea_core.errors import Problem


def _add_label(record: Record, label: object) -> Record | Problem:
    image, _, split, file, line, _ = record
    if isinstance(label, list) and len(label) <= 1:
        label = label[0] if label else None
    if isinstance(label, list | dict):
        cause = f"{image!r} has several labels or a structured one. Give each image one class."
        return problem_at("multi_label", cause, file, line)
    text = label_of(label)
    if text and not text.isprintable() and NOT_TEXT.search(text):
        return problem_at("invalid_row", f"The label {text!a} is not plain text.", file, line)
    return Record(image, text, split, file, line)


def _add_mask(record: Record, mask: object) -> Record | Problem:
    if label_of(mask) is None:
        return record
    if isinstance(mask, str) and is_image_name(mask.strip()):
        return record._replace(mask=mask.strip())
    if (
        isinstance(mask, list | dict)
        or posixpath.splitext(str(mask))[1][1:].isalpha()
        or "/" in str(mask)
    ):
        cause = f"The mask of {record.image!r} is not an image file. Give one PNG, GIF or TIFF."
        return problem_at("invalid_row", cause, record.file, record.line)
    cause = (
        f"{record.image!r} has the label {mask!r} where the path of a mask belongs. For one label "
        'an image, set "task": "classification".'
    )
    raise error_at("wrong_task", cause, record.file, record.line)


# An item's other field is read too, so that the wrong task is noticed.
NOTATIONS = {
    "classification": Notation(
        noun="labels",
        column_option="label_column",
        columns=(
            *("label", "labels", "labelname", "labelid", "class", "classname", "classid"),
            *("category", "categoryname", "categoryid", "target"),
        ),
        of_item=lambda item: item.mask if item.label is None else item.label,
        split_line=split_line,
        annotate=_add_label,
        read_folder=read_folder,
        find_legend=lambda *_: Legend(),
    ),
    "segmentation": Notation(
        noun="masks",
        column_option="mask_column",
        columns=(
            *("mask", "masks", "maskpath", "maskfile", "maskfilename", "maskname", "maskuri"),
            *("maskurl", "annotation", "annotationpath", "segmentation", "seg", "segpath", "gt"),
            *("groundtruth", "label", "labelpath", "labelfile", "labelfilename", "target"),
        ),
        of_item=lambda item: item.mask or item.label,
        split_line=split_pair,
        annotate=_add_mask,
        read_folder=read_mask_folder,
        find_legend=find_legend,
    ),
}
