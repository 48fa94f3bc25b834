"""Finding what a manifest's mask values mean."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from cotea_core.data.access import Area, joined
from cotea_core.data.filenames import NOT_TEXT
from cotea_core.data.labels import IGNORE, class_key, natural_order, tidy
from cotea_core.data.manifest_spec import parse_colour
from cotea_core.data.masks.legend import VOID, Legend
from cotea_core.data.problems import error_at
from cotea_core.data.readers import driving
from cotea_core.data.readers.class_files import Row, read_rows
from cotea_core.data.readers.records import Reading, Record
from cotea_core.errors import CoteaError

_CVAT_CITYSCAPES = "label_colors.txt"
_FILES = (
    *("classes.txt", "class_names.txt", "classnames.txt", "labelmap.txt", _CVAT_CITYSCAPES),
    *("labels.txt", "classes.csv", "_classes.csv", "class_dict.csv", "classes.json"),
    "id2label.json",
)
_LEVELS_UP = 3
_SETTING_OR_KEY = re.compile(r"\w=|://|-----|[A-Za-z0-9+/]{40}")
_VOID_NAMES = frozenset({"void", "ignore", "ignored", "unlabeled", "unlabelled", "unknown"})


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
    manifest, given = records[0].file, reading.area.name_in_job(reading.options.path or ".")
    for name in _nearby(masks, manifest, reading.area):
        if cityscapes and not name.endswith(_CVAT_CITYSCAPES):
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
    return cityscapes or reading.legend


def _screened_rows(name: str, reading: Reading) -> list[Row]:
    """Answers quote class names, so a shared folder's other files must not pass for them."""
    area = reading.area
    if not area.is_shared:
        return read_rows(name, reading)
    if area.locate(name).name in _FILES:
        rows = read_rows(name, reading)
        if not any(_SETTING_OR_KEY.search(row.name) for row in rows):
            return rows
    cause = "It holds more than class names, or links to another file. List the job's `classes`."
    raise error_at("invalid_row", cause, name)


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


def _is_inside(name: str, folder: str) -> bool:
    return not posixpath.relpath(name, folder or ".").startswith("../")
