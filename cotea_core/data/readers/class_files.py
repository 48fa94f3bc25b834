"""Files that list a segmentation's classes, as text, CSV or JSON."""

import re
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from cotea_core.data import limits
from cotea_core.data.filenames import is_image_name
from cotea_core.data.labels import number_of
from cotea_core.data.manifest_spec import parse_colour
from cotea_core.data.masks.legend import packed
from cotea_core.data.problems import error_at
from cotea_core.data.readers.columns import column_key
from cotea_core.data.readers.records import Reading
from cotea_core.data.readers.tables import read_cells
from cotea_core.data.readers.text import filled_lines, read_document

_ID_COLUMNS = ("trainid", "pixelvalue", "value", "id", "index", "classid", "labelid")
_NAME_COLUMNS = ("name", "classname", "classnames", "class", "labelname", "label", "category")
_COLOUR_COLUMNS = ("color", "colour", "rgb", "hex")
_TOTALS = ("total", "totals", "grandtotal", "sum")
_RGB = r"(?P<colour>\d{1,3}[\s,]+\d{1,3}[\s,]+\d{1,3}|#[0-9a-fA-F]{6})"
_GAP = r"[\s:,;=]+"
_LINES = [
    re.compile(pattern)
    for pattern in (
        rf"{_RGB}{_GAP}(?P<name>.*[^\d\s].*)",
        rf"((?P<id>\d{{1,9}}){_GAP})?(?P<name>[^:]+?){_GAP}{_RGB}(:.*)?",
        rf"(?P<id>-?\d{{1,9}}){_GAP}(?P<name>.+)",
        rf"(?P<name>.+?){_GAP}(?P<id>-?\d{{1,9}})",
    )
]


class Row(NamedTuple):
    name: str
    value: int | None = None
    colour: int | None = None


def read_rows(name: str, reading: Reading) -> list[Row]:
    """Empty if it turns out to list images."""
    if name.endswith(".json"):
        return _json_rows(read_document(name, reading.area), name)
    lines = [text for _, text in islice(filled_lines(name, reading.area), limits.MAX_CLASSES)]
    if any(is_image_name(word) for text in lines for word in re.split(r"[\s,;\"]", text)):
        return []
    if name.endswith(".csv"):
        table = list(islice(read_cells(name, reading), limits.MAX_CLASSES))
        if rows := _table_rows(table, name):
            return rows
        lines = [" ".join(cells) for cells in table]
    lines = [text for text in lines if not text.startswith("# ") and text != "__ignore__"]
    if lines and column_key(lines[0]) in _NAME_COLUMNS + _ID_COLUMNS:
        lines.pop(0)
    for pattern in _LINES:
        matches = [pattern.fullmatch(text) for text in lines]
        found = [match.groupdict() for match in matches if match]
        # Lines of names alone have no such form, so only here can a title be told from a class.
        title = lines[: len(lines) - len(found)]
        titled = len(found) > len(title) and not any(map(str.isdigit, "".join(title)))
        if not title or (titled and pattern is not _LINES[-1]):
            rows = [
                Row(each["name"], number_of(each.get("id") or ""), parse_colour(each.get("colour")))
                for each in found
            ]
            # `zone 1` and `zone 2` are names.
            if len({row.name for row in rows}) == len(rows) or pattern is not _LINES[-1]:
                return rows
    return [Row(text) for text in lines]


def _table_rows(table: list[list[str]], name: str) -> list[Row]:
    """Empty without a header."""
    for at, cells in enumerate(table):
        if len(cells) > 1 and set(_NAME_COLUMNS).intersection(map(column_key, cells)):
            rows = (dict(zip(cells, row, strict=False)) for row in table[at + 1 :] if row != cells)
            return [_named_row(row, name) for row in rows if not _is_total(row)]
    return []


def _is_total(row: Mapping[str, str]) -> bool:
    """A class named `total`, as on a receipt, has its own id or colour."""
    filled = [(column_key(key), column_key(cell)) for key, cell in row.items() if cell.strip()]
    is_class = any(key in (*_ID_COLUMNS, *_COLOUR_COLUMNS, "r", "red") for key, _ in filled[1:])
    return bool(filled) and filled[0][1] in _TOTALS and not is_class


def _named_row(row: Mapping[str, object], file: str) -> Row:
    cells = {column_key(key): str(value) for key, value in row.items() if value not in (None, "")}
    name = next((cells[key] for key in _NAME_COLUMNS if key in cells), None)
    written = next((cells[key] for key in _ID_COLUMNS if key in cells), None)
    value = None if written is None else number_of(written)
    if name is None or (written is not None and value is None):
        # An entry without a name may be anything, so it is not quoted.
        cause = (
            "An entry has no `name`. Give each class one."
            if name is None
            else f"The id of {name!r} is not a whole number. Correct it."
        )
        raise error_at("invalid_row", cause, file)
    channels = [cells.get(each[0], cells.get(each)) for each in ("red", "green", "blue")]
    numbers = [number for each in channels if (number := number_of(each or "")) is not None]
    if len(numbers) == len(channels):
        return Row(name, value, packed(*numbers))
    colour = next((cells[key] for key in _COLOUR_COLUMNS if key in cells), None)
    return Row(name, value, parse_colour(colour))


def _json_rows(document: object, file: str) -> list[Row]:
    if isinstance(document, dict) and isinstance(document.get("classes"), list | dict):
        document = document["classes"]
    if isinstance(document, list):
        return [
            _named_row(row if isinstance(row, dict) else {"name": row}, file) for row in document
        ]
    if not isinstance(document, dict):
        raise error_at("invalid_row", "Write a list of names, or an object of ids and names.", file)
    return [
        _named_row({"id": key, "name": each}, file)
        if isinstance(each, str) and number_of(key) is not None
        else _named_row({"name": key, "id" if isinstance(each, int) else "colour": each}, file)
        for key, each in document.items()
    ]
