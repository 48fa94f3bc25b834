"""Choosing a manifest's reader, and reading it to its end."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from cotea_core.data.files.access import (
    IMAGE_SUFFIXES,
    NOT_TEXT,
    Area,
    DataAccess,
    is_image_name,
    joined,
)
from cotea_core.data.files.problems import Problems, error_at, problem_at
from cotea_core.data.manifests.class_map import find_legend
from cotea_core.data.manifests.formats import cloud, coco, ude, voc
from cotea_core.data.manifests.formats.csv_file import is_table, read_table
from cotea_core.data.manifests.formats.image_folder import read_folder
from cotea_core.data.manifests.formats.jsonl import read_json_lines, read_objects, value_of
from cotea_core.data.manifests.formats.list_file import read_list, split_line, split_pair
from cotea_core.data.manifests.formats.mask_folder import read_mask_folder
from cotea_core.data.manifests.paths import ListedPaths, require_manifest
from cotea_core.data.manifests.records import AnnotationFormat, Legend, Reader, Reading, Record
from cotea_core.data.manifests.text import HEAD_LINES, read_lines
from cotea_core.errors import CoteaError, Problem
from cotea_core.progress import UNWATCHED, Progress
from cotea_core.schemas import limits
from cotea_core.schemas.labels import label_of
from cotea_core.schemas.manifest import Manifest, ManifestOptions, options_of
from cotea_core.schemas.splits import DATA_FIELD, Split

_READERS: dict[str, Reader] = {
    "list": read_list,
    "ude": ude.read_image_set,
    "csv": read_table,
    "tsv": read_table,
    "jsonl": read_json_lines,
    "sagemaker": cloud.read_sagemaker,
    "coco": coco.read_coco,
}
_NOT_MANIFESTS = {
    IMAGE_SUFFIXES: "This is one image. Give its folder.",
    (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"): "Unpack it, or upload it.",
    (".xlsx", ".xls", ".ods", ".numbers", ".parquet"): "Save this table as CSV in UTF-8.",
}
_ROWS_PER_POLL = 32


@dataclass(frozen=True)
class Listing:
    area: Area
    options: ManifestOptions
    records: list[Record]
    legend: Legend
    warnings: list[str]


def read_manifest(
    manifest: Manifest,
    split: Split | None,
    classes: Sequence[str],
    access: DataAccess,
    problems: Problems,
    progress: Progress = UNWATCHED,
    *,
    task: str,
) -> Listing | None:
    """The split's records, or None if a fault spoils them all. Faults go to `problems`.

    With no `split` the manifest stands alone, as for scoring, and may lack labels.
    """
    options, job_field = options_of(manifest), split.field if split else DATA_FIELD
    problems_before = len(problems)
    try:
        area = access.area(options.dataset)
        role = split.partition("_")[2] if split else "test"
        labelled = split is None or split.labelled
        complete = labelled and split is not None
        annotations, names = ANNOTATION_FORMATS[task], frozenset(classes)
        reading = Reading(area, options, annotations, role, labelled, complete, progress, names)
        records = []
        for count, row in enumerate(read_records(reading)):
            if count % _ROWS_PER_POLL == 0:
                progress.poll()
            if count == limits.MAX_MANIFEST_ROWS:
                cause = f"It lists more than {count:,} images. Use a sample of them."
                raise error_at("too_many_rows", cause, options.path)
            if isinstance(row, Problem):
                problems.add(job_field, [row])
            else:
                records.append(row)
        if not records and len(problems) == problems_before:
            raise error_at("no_images", "It holds no images. Check the path.", options.path)
        if not reading.split_taken:
            splits = reading.take_splits({record.split for record in records}, options.path)
            records = [record for record in records if record.split in splits]
        legend = reading.annotations.find_legend(records, reading) if labelled else Legend()
    except CoteaError as error:
        problems.add(job_field, error.problems or [problem_at(error.code, error.message, None)])
        return None
    warnings = [f"{job_field}: {warning}" for warning in dict.fromkeys(reading.warnings)]
    return Listing(area, options, records, legend, warnings)


def problem_of(record: Record, code: str, predicate: str) -> Problem:
    """A problem with an image's entry, placed at the manifest's line if it has one."""
    if record.file:
        return problem_at(code, f"{record.image!r} {predicate}", record.file, record.line)
    return Problem(code=code, message=f"{record.image!r} {predicate}", file=record.image)


def read_records(reading: Reading) -> Iterator[Record | Problem]:
    """Each image, and each fault that spoils one row. Raises for a fault that spoils them all."""
    options = reading.options
    if options.items:
        value = reading.annotations.of_item
        rows = (reading.record(item.image, value(item), None, None, None) for item in options.items)
        return ListedPaths(["."], reading).resolve(rows)
    name = reading.area.name_in_job(options.path or ".")
    path = reading.area.find(name)
    if path and path.is_dir() and options.format in (None, "folder"):
        return reading.annotations.read_folder(name, reading, _read_file)
    if path and options.format == "folder":
        raise error_at("unknown_format", "Not a folder, as `format` says it is.", name)
    return _read_file(name, reading)


def _read_file(name: str, reading: Reading) -> Iterator[Record | Problem]:
    if reading.options.format is None and voc.is_image_set(name, reading.area):
        return voc.read_image_set(name, reading)
    reader = _choose_reader(name, reading)
    folder = (
        ude.collection_of(name) if reader is ude.read_image_set else posixpath.dirname(name) or "."
    )
    # The benchmarks keep their lists in a folder beside the images.
    bases = [folder, joined(folder, ".."), *reading.area.tops]
    usual = []
    if reader is coco.read_coco:
        above = coco.image_folders(name, joined(folder, ".."))
        usual = coco.image_folders(name, folder)
        bases += usual + above
        usual += above if posixpath.basename(folder).lower() == "annotations" else []
    bases.append(joined(folder, "images"))
    paths = ListedPaths(bases, reading, usual)
    # COCO's reader quotes nothing from a file that lacks COCO's structure.
    if reading.area.is_shared and reader is not coco.read_coco:
        require_manifest(name, reader, paths, reading)
    return paths.resolve(reader(name, reading))


def _choose_reader(name: str, reading: Reading) -> Reader:
    given = reading.options.format
    if given in _READERS:
        return _READERS[given]
    for suffixes, remedy in _NOT_MANIFESTS.items():
        if name.lower().endswith(suffixes) and reading.area.find(name):
            raise error_at("unknown_format", f"Not a manifest. {remedy}", name)
    if given is None and coco.is_coco(name, reading.area):
        return coco.read_coco
    head = list(islice(read_lines(name, reading.area), HEAD_LINES))
    start = "".join(head).lstrip()
    if name.lower().endswith((".json", ".jsonl")) or start.startswith('{"'):
        return _choose_json_reader(name, reading)
    if given == "vertex" or name.lower().endswith((".csv", ".tsv")):
        return read_table
    if ude.is_image_set(name, reading.area):
        return ude.read_image_set
    if start.startswith("{") and start.rstrip().endswith("}"):
        return _choose_json_reader(name, reading)
    return read_table if is_table(head, reading) else read_list


def _choose_json_reader(name: str, reading: Reading) -> Reader:
    first = next(read_objects(name, reading), None)
    values = first[1] if isinstance(first, tuple) else {}
    if reading.options.format == "vertex" or value_of(values, cloud.VERTEX_IMAGE_KEY):
        return cloud.read_vertex
    return cloud.read_sagemaker if value_of(values, cloud.SAGEMAKER_IMAGE_KEY) else read_json_lines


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
ANNOTATION_FORMATS = {
    "classification": AnnotationFormat(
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
    "segmentation": AnnotationFormat(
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
