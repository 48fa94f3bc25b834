"""Finding what a manifest's mask values mean, from its options or a file of classes."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from cotea_core.data.files.access import NOT_TEXT, Area, is_image_name, joined
from cotea_core.data.files.problems import error_at
from cotea_core.data.manifests.columns import column_key
from cotea_core.data.manifests.formats import cityscapes
from cotea_core.data.manifests.formats.csv_file import read_cells
from cotea_core.data.manifests.records import VOID, Legend, Reading, Record, packed
from cotea_core.data.manifests.text import filled_lines, read_document
from cotea_core.errors import CoteaError
from cotea_core.schemas import limits
from cotea_core.schemas.labels import IGNORE, class_key, natural_order, number_of, tidy
from cotea_core.schemas.manifest import parse_colour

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

_CVAT_CITYSCAPES = "label_colors.txt"
_FILES = (
    *("classes.txt", "class_names.txt", "classnames.txt", "labelmap.txt", _CVAT_CITYSCAPES),
    *("labels.txt", "classes.csv", "_classes.csv", "class_dict.csv", "classes.json"),
    "id2label.json",
)
_LEVELS_UP = 3
_SETTING_OR_KEY = re.compile(r"\w=|://|-----|[A-Za-z0-9+/]{40}")
_VOID_NAMES = frozenset({"void", "ignore", "ignored", "unlabeled", "unlabelled", "unknown"})


class ClassRow(NamedTuple):
    name: str
    value: int | None = None
    colour: int | None = None


def find_legend(records: Sequence[Record], reading: Reading) -> Legend:
    """What the mask values mean: by the job's colour map, the format, or a file of classes."""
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
    known = cityscapes.legend_of(masks)
    manifest, given = records[0].file, reading.area.name_in_job(reading.options.path or ".")
    for name in _nearby(masks, manifest, reading.area):
        if known and not name.endswith(_CVAT_CITYSCAPES):
            continue
        # A file outside the given folder could belong to other data.
        is_own = _is_inside(name, posixpath.dirname(given) if given == manifest else given)
        try:
            legend = legend_of(_screened_rows(name, reading), name, renamable=True)
        except CoteaError as error:
            if is_own and not reading.classes:
                raise
            reading.warnings.append(f"A file of classes was left unread. {error.message}")
            continue
        if legend.names:
            is_near = is_own or posixpath.dirname(name) == posixpath.dirname(given)
            if not is_near and not reading.classes and reading.role == "train":
                reading.warnings.append(f"The classes were named from {name}.")
            return legend
    return known or reading.legend


def _screened_rows(name: str, reading: Reading) -> list[ClassRow]:
    """Reads a file of classes, and refuses any other in a shared folder, since errors quote it."""
    area = reading.area
    if not area.is_shared:
        return read_rows(name, reading)
    if area.locate(name).name in _FILES:
        rows = read_rows(name, reading)
        if not any(_SETTING_OR_KEY.search(row.name) for row in rows):
            return rows
    cause = "It holds more than class names, or links to another file. List the job's `classes`."
    raise error_at("invalid_row", cause, name)


def legend_of(rows: Iterable[ClassRow], title: str, *, renamable: bool) -> Legend:
    """The legend that rows of classes give. Rows without a value count from 0."""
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


def _is_inside(name: str, folder: str) -> bool:
    return not posixpath.relpath(name, folder or ".").startswith("../")


def read_rows(name: str, reading: Reading) -> list[ClassRow]:
    """The rows of a file of classes, or none if the file turns out to list images."""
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
                ClassRow(
                    each["name"], number_of(each.get("id") or ""), parse_colour(each.get("colour"))
                )
                for each in found
            ]
            # `zone 1` and `zone 2` are names.
            if len({row.name for row in rows}) == len(rows) or pattern is not _LINES[-1]:
                return rows
    return [ClassRow(text) for text in lines]


def _table_rows(table: list[list[str]], name: str) -> list[ClassRow]:
    """The classes in a table, or none if it has no header."""
    for at, cells in enumerate(table):
        if len(cells) > 1 and set(_NAME_COLUMNS).intersection(map(column_key, cells)):
            rows = (dict(zip(cells, row, strict=False)) for row in table[at + 1 :] if row != cells)
            return [_named_row(row, name) for row in rows if not _is_total(row)]
    return []


def _is_total(row: Mapping[str, str]) -> bool:
    """Whether a row is a table's total. A class named `total` has its own id or colour."""
    filled = [(column_key(key), column_key(cell)) for key, cell in row.items() if cell.strip()]
    is_class = any(key in (*_ID_COLUMNS, *_COLOUR_COLUMNS, "r", "red") for key, _ in filled[1:])
    return bool(filled) and filled[0][1] in _TOTALS and not is_class


def _named_row(row: Mapping[str, object], file: str) -> ClassRow:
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
        return ClassRow(name, value, packed(*numbers))
    colour = next((cells[key] for key in _COLOUR_COLUMNS if key in cells), None)
    return ClassRow(name, value, parse_colour(colour))


def _json_rows(document: object, file: str) -> list[ClassRow]:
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
