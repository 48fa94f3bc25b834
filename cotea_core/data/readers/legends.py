"""Finding what a manifest's mask values mean."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from cotea_core.data import limits
from cotea_core.data.access import Area, joined
from cotea_core.data.filenames import NOT_TEXT, is_image_name
from cotea_core.data.labels import IGNORE, class_key, natural_order, number_of, tidy
from cotea_core.data.manifest_spec import parse_colour
from cotea_core.data.masks.legend import VOID, Legend, packed
from cotea_core.data.problems import error_at
from cotea_core.data.readers import driving
from cotea_core.data.readers.columns import column_key
from cotea_core.data.readers.records import Reading, Record
from cotea_core.data.readers.tables import read_cells
from cotea_core.data.readers.text import filled_lines, read_document
from cotea_core.errors import CoteaError

_CVAT_CITYSCAPES = "label_colors.txt"
_FILES = (
    *("classes.txt", "class_names.txt", "classnames.txt", "labelmap.txt", _CVAT_CITYSCAPES),
    *("labels.txt", "classes.csv", "_classes.csv", "class_dict.csv", "classes.json"),
    "id2label.json",
)
_LEVELS_UP = 3
_VOID_NAMES = frozenset({"void", "ignore", "ignored", "unlabeled", "unlabelled", "unknown"})
_ID_COLUMNS = ("trainid", "pixelvalue", "value", "id", "index", "classid", "labelid")
_NAME_COLUMNS = ("name", "classname", "classnames", "class", "labelname", "label", "category")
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


def find_legend(records: Sequence[Record], reading: Reading) -> Legend:
    """The job's colour map; or what the format says; or a file of classes nearby."""
    colour_map, ignored = reading.options.colour_map, reading.options.ignore_values
    if colour_map:
        return _from_option(colour_map, ignored or [])
    legend = _own_legend(records, reading) or Legend()
    if ignored is None:
        return legend
    return replace(legend, ignored=frozenset(legend.recoded.get(each, each) for each in ignored))


def _own_legend(records: Sequence[Record], reading: Reading) -> Legend | None:
    masks = [record.mask for record in records if isinstance(record.mask, str)]
    if not masks or (reading.legend and not reading.legend.renamable):
        return reading.legend
    cityscapes = driving.legend_of(masks)
    for name in _nearby(masks, records[0].file, reading.area):
        if cityscapes and not name.endswith(_CVAT_CITYSCAPES):
            continue
        try:
            legend = legend_of(_read_rows(name, reading), name, renamable=True)
        except CoteaError as error:
            if not reading.classes:
                raise
            reading.warnings.append(f"A file of classes was left unread. {error.message}")
            continue
        if legend.names:
            if not reading.classes and reading.role == "train":
                _note_distant(name, reading)
            return legend
    return cityscapes or reading.legend


def legend_of(rows: Iterable[Row], title: str, *, renamable: bool) -> Legend:
    """Rows without a value count from 0."""
    names: dict[int, str] = {}
    colours = {}
    for count, (name, written, colour) in enumerate(rows):
        value = count if written is None else written
        if not tidy(name) or NOT_TEXT.search(tidy(name)):
            raise error_at("invalid_row", f"The class name {name!a} is not plain text.", title)
        if value < 0 or (value == IGNORE and class_key(name) in _VOID_NAMES):
            value = VOID
        elif class_key(names.setdefault(value, tidy(name))) != class_key(name):
            cause = f"The value {value} is both {names[value]!r} and {name!r}. Name it once."
            raise error_at("ambiguous_class", cause, title)
        if colour is not None:
            colours[colour] = value
    # A colour that stands for two classes tells nothing.
    distinct = len(set(colours.values()) - {VOID}) == len(names)
    if names.keys() == {0, 255}:  # Two classes are 0 and 1, however they are stored.
        names[1] = names.pop(255)
        colours = {colour: min(value, 1) for colour, value in colours.items()}
    return Legend(
        title, dict(sorted(names.items())), colours if distinct else {}, renamable=renamable
    )


def _from_option(colour_map: Mapping[str, str | int | None], ignored: list[int]) -> Legend:
    names = sorted(
        {tidy(each) for each in colour_map.values() if isinstance(each, str)}, key=natural_order
    )
    colours: dict[int, int] = {}
    recoded = dict.fromkeys(ignored, VOID)
    for key, meaning in colour_map.items():
        value = names.index(tidy(meaning)) if isinstance(meaning, str) else meaning
        table, code = (recoded, int(key)) if key.isdecimal() else (colours, parse_colour(key))
        table[code or 0] = VOID if value is None else value
    return Legend("`colour_map`", dict(enumerate(names)), colours, recoded, exhaustive=True)


def _nearby(masks: Sequence[str], manifest: str | None, area: Area) -> Iterator[str]:
    """Files of classes, from the masks' folder upwards."""
    folder = posixpath.dirname(posixpath.commonprefix(masks)) or "."
    folders = [joined(folder, "../" * up) for up in range(_LEVELS_UP + 1)]
    if manifest:
        folders.append(posixpath.dirname(manifest) or ".")
    for each in dict.fromkeys(folders):
        # A bucket would be asked for every name.
        for file in _FILES if "://" not in each else ():
            if (name := joined(each, file)) != manifest and area.find(name):
                yield name


def _note_distant(name: str, reading: Reading) -> None:
    """A file outside the given folder could belong to other data."""
    given = reading.area.name_in_job(reading.options.path or ".")
    own = given == "." or name.startswith(given + "/")
    if not own and posixpath.dirname(name) != posixpath.dirname(given):
        reading.warnings.append(f"The classes were named from {name}.")


def _read_rows(name: str, reading: Reading) -> list[Row]:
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
            return [_named_row(row, name) for row in rows]
    return []


def _named_row(row: Mapping[str, object], file: str) -> Row:
    cells = {column_key(key): str(value) for key, value in row.items() if value not in (None, "")}
    name = next((cells[key] for key in _NAME_COLUMNS if key in cells), None)
    written = next((cells[key] for key in _ID_COLUMNS if key in cells), None)
    value = None if written is None else number_of(written)
    if name is None or (written is not None and value is None):
        cause = f"Each class needs a name, and any id must be a whole number, unlike {dict(row)}."
        raise error_at("invalid_row", cause, file)
    channels = [cells.get(each[0], cells.get(each)) for each in ("red", "green", "blue")]
    numbers = [number for each in channels if (number := number_of(each or "")) is not None]
    if len(numbers) == len(channels):
        return Row(name, value, packed(*numbers))
    colour = next((cells[key] for key in ("color", "colour", "rgb", "hex") if key in cells), None)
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
