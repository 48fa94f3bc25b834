"""Choosing the reader."""

import posixpath
from collections.abc import Iterator
from itertools import islice

from cotea_core.data.access import joined
from cotea_core.data.filenames import IMAGE_SUFFIXES
from cotea_core.data.problems import error_at
from cotea_core.data.readers import coco, sagemaker, ude, vertex, voc
from cotea_core.data.readers.json_lines import read_json_lines, read_objects, value_of
from cotea_core.data.readers.lists import read_list
from cotea_core.data.readers.paths import ListedPaths
from cotea_core.data.readers.records import Reader, Reading, Record
from cotea_core.data.readers.screening import require_manifest
from cotea_core.data.readers.tables import is_table, read_table
from cotea_core.data.readers.text import HEAD_LINES, read_lines
from cotea_core.errors import Problem

_READERS: dict[str, Reader] = {
    "list": read_list,
    "ude": ude.read_image_set,
    "csv": read_table,
    "tsv": read_table,
    "jsonl": read_json_lines,
    "sagemaker": sagemaker.read_sagemaker,
    "coco": coco.read_coco,
}
_NOT_MANIFESTS = {
    IMAGE_SUFFIXES: "This is one image. Give its folder.",
    (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"): "Unpack it, or upload it.",
    (".xlsx", ".xls", ".ods", ".numbers", ".parquet"): "Save this table as CSV in UTF-8.",
}


def read_records(reading: Reading) -> Iterator[Record | Problem]:
    """Each image, and each fault that spoils one row. Raises for a fault that spoils them all."""
    options = reading.options
    if options.items:
        value = reading.notation.of_item
        rows = (reading.record(item.image, value(item), None, None, None) for item in options.items)
        return ListedPaths(["."], reading).resolve(rows)
    name = reading.area.name_in_job(options.path or ".")
    path = reading.area.find(name)
    if path and path.is_dir() and options.format in (None, "folder"):
        return reading.notation.read_folder(name, reading, _read_file)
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
    if reading.options.format == "vertex" or value_of(values, vertex.IMAGE_KEY):
        return vertex.read_vertex
    return sagemaker.read_sagemaker if value_of(values, sagemaker.IMAGE_KEY) else read_json_lines
