"""CSV and TSV: with a header, as Hugging Face's `metadata.csv`, or without, as Vertex AI's."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from cotea_core.data.files.access import is_image_name
from cotea_core.data.files.problems import error_at, problem_at
from cotea_core.data.manifests.columns import find_columns, names_images
from cotea_core.data.manifests.records import Reading, Record, known_split
from cotea_core.data.manifests.text import HEAD_LINES, read_lines
from cotea_core.errors import CoteaError, Problem

_DELIMITERS = ",\t;|"
_SEVERAL_LABELS = re.compile(r"[,;|\r\n]")
_NO_VALUE = frozenset({"na", "n/a", "#n/a", "nan", "null", "\\n", "-", "?"})


class _Row(NamedTuple):
    line: int
    cells: list[str]


def is_table(head: Sequence[str], reading: Reading) -> bool:
    """Whether lines from a file that may be a plain list hold delimited cells."""
    rows = _head_rows(head, _choose_delimiter(head, reading))
    delimited = sum(len(row.cells) > 1 and _image_position(row.cells) is not None for row in rows)
    return 2 * delimited >= len(rows) > 0


def read_table(name: str, reading: Reading) -> Iterator[Record | Problem]:
    lines = read_lines(name, reading.area)
    head = list(islice(lines, HEAD_LINES))
    delimiter = _choose_delimiter(head, reading)
    header, example = _find_header(_head_rows(head, delimiter), reading)
    rows = _parse(chain(head, lines), delimiter, name)
    if header:
        return _read_named(rows, header, example, name, reading)
    if reading.options.image_column or (reading.labelled and reading.annotation_column):
        cause = "Columns are named in the job, but no header names them. Add one above the rows."
        raise error_at("unknown_column", cause, name, 1)
    if example is None and any(line.strip() for line in head):
        cause = "It starts with no image paths and no known header. Set `image_column`."
        raise error_at("unknown_column", cause, name, 1)
    return _read_positional(rows, example.line if example else 0, name, reading)


def read_cells(name: str, reading: Reading) -> Iterator[list[str]]:
    """The rows of a table that lists something other than images."""
    head = list(islice(read_lines(name, reading.area), HEAD_LINES))
    rows = _parse(read_lines(name, reading.area), _choose_delimiter(head, reading), name)
    return (row.cells for row in rows)


def _read_named(
    rows: Iterable[_Row], header: _Row, example: _Row | None, name: str, reading: Reading
) -> Iterator[Record | Problem]:
    columns = find_columns(
        header.cells, example.cells if example else [], reading, name, header.line
    )
    width = len(header.cells)
    for line, cells in rows:
        if line <= header.line or cells == header.cells:
            continue
        if len(cells) <= width:
            cells += [""] * (width - len(cells))
            image, label, split = ("" if at is None else cells[at] for at in columns)
            yield _record(image, label, split, name, line, reading)
        elif not reading.labelled and columns.split is None and columns.image == 0:
            yield _record(cells[0], "", "", name, line, reading)
        else:
            cause = (
                f"The row has {len(cells)} cells, but the header has {width}. Give each image one "
                "label, and put quotes around values that hold the delimiter."
            )
            yield problem_at("invalid_row", cause, name, line)


def _read_positional(
    rows: Iterable[_Row], first_line: int, name: str, reading: Reading
) -> Iterator[Record | Problem]:
    """Reads a table with no header, whose rows are `[split,] path [,label]` or `label, path`."""
    for line, cells in rows:
        if line < first_line:
            reading.warn_of_title(name, line)
            continue
        at = _image_position(cells)
        if at is None:
            yield problem_at("invalid_row", "No cell ends in an image's extension.", name, line)
            continue
        before, after = list(filter(None, cells[:at])), list(filter(None, cells[at + 1 :]))
        has_split = before and (known_split(before[0]) or before[0].lower() == "unassigned")
        split = before.pop(0) if has_split else ""
        labels = before + after
        if len(labels) > 1 and reading.labelled:
            cause = "The row has several labels. Keep one, or add a header that names the columns."
            yield problem_at("multi_label", cause, name, line)
        else:
            yield _record(cells[at], labels[0] if labels else "", split, name, line, reading)


def _record(
    image: str, label: str, split: str, name: str, line: int, reading: Reading
) -> Record | Problem:
    if reading.labelled and label not in reading.classes and not is_image_name(label):
        remedy = "If it is one class's name, list the job's `classes`."
        if _SEVERAL_LABELS.search(label):
            cause = f"{label!r} looks like several labels, but an image has one class. {remedy}"
            return problem_at("multi_label", cause, name, line)
        if label.lower() in _NO_VALUE:
            cause = f"{label!r} looks like a missing label. Give the image a class. {remedy}"
            return problem_at("missing_label", cause, name, line)
    return reading.record(image, label, split, name, line)


def _parse(lines: Iterable[str], delimiter: str, name: str) -> Iterator[_Row]:
    """Rows without padding, empty cells at their ends, blank rows and comments."""
    # Strict, because an unclosed quote would otherwise swallow the rows below it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (cells[0].startswith("# ") and len(cells) == 1):
                yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f"A quote is not closed, or text follows it ({error}). Write a quote as two."
        raise error_at("invalid_row", cause, name, line) from None


def _head_rows(head: Sequence[str], delimiter: str) -> list[_Row]:
    rows = []
    with suppress(CoteaError):  # The delimiter may be wrong, or the head may end inside quotes.
        for row in _parse(head, delimiter, ""):
            rows.append(row)
    return rows


def _choose_delimiter(head: Sequence[str], reading: Reading) -> str:
    def fit(delimiter: str) -> tuple[int, ...]:
        rows = _head_rows(head, delimiter)
        header, _ = _find_header(rows, reading)
        named = header.cells if header and _is_header(header, reading) else []
        with_images = [row for row in rows if _image_position(row.cells) is not None]
        return len(named) > 1, len(with_images), sum(len(row.cells) > 1 for row in rows)

    return "\t" if reading.options.format == "tsv" else max(_DELIMITERS, key=fit)


def _find_header(rows: Sequence[_Row], reading: Reading) -> tuple[_Row | None, _Row | None]:
    """The header, which may lie below a title, and the first row with an image."""
    example = next((row for row in rows if _image_position(row.cells) is not None), None)
    above = [row for row in rows if example is None or row.line < example.line]
    if reading.options.format == "vertex":
        return None, example
    if named := [row for row in above if _is_header(row, reading)]:
        return max(named, key=lambda row: len(row.cells)), example
    if example and above and sum(map(bool, above[-1].cells)) > 1:
        return above[-1], example
    return None, example


def _is_header(row: _Row, reading: Reading) -> bool:
    return any(names_images(cell, reading) for cell in row.cells)


def _image_position(cells: Sequence[str]) -> int | None:
    for index, cell in enumerate(cells):
        if is_image_name(cell) or cell.startswith(("gs://", "s3://")):
            return index
    return None
