"""One class list for a segmentation job, and each manifest's masks matched to it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from cotea_core.data.classes import ClassFinder
from cotea_core.data.labels import IGNORE, number_of
from cotea_core.data.masks.legend import VOID, Legend, colour_text, grey
from cotea_core.data.masks.values import (
    WHITES,
    Masks,
    Values,
    is_black_and_white,
    present_values,
    refuse_soft_edges,
    settle_white,
    stored_values,
)
from cotea_core.data.problems import error_at, problem_at, quoted
from cotea_core.errors import Problem

_VALUES_IN_MESSAGE = 8


class MaskSet(NamedTuple):
    """The masks of one manifest."""

    masks: Masks
    legend: Legend
    ignored: Collection[int] | None


class Matched(NamedTuple):
    indices: dict[str, list[int]]
    """For each mask without a problem, the class index of each of its codes."""
    problems: list[Problem]
    warnings: list[str]


def declared_classes(legend: Legend, ignored: Collection[int] | None) -> list[str]:
    names = (name for value, name in legend.names.items() if value not in (ignored or ()))
    return list(dict.fromkeys(names))


class MaskClasses:
    """Learns from the first manifest how masks name classes. Later ones change nothing."""

    def __init__(self, classes: Sequence[str], given: bool, title: str) -> None:
        """With no `classes`, the first manifest's values become the classes."""
        self.classes = list(classes)
        self._given = given
        self._title = title
        self._first: Legend | None = None
        self._by_value: dict[int, int] = {}
        self._by_colour: dict[int, int] = {}
        self._ignores_white = False

    def match(self, found: MaskSet) -> Matched:
        """Raises for a fault that spoils all the masks."""
        masks, legend, _ = found
        if self._has_known_colours(found):
            known = self._by_colour
            return Matched({n: [known[c] for c in m.colours] for n, m in masks.items()}, [], [])
        values, warnings = self._values(found), []
        present = present_values(values) - {VOID}
        if not self.classes:
            self.classes = [str(value) for value in sorted(present)]
        if self._first is None:
            self._by_value = self._number(present, legend, warnings)
        table = self._table(legend, present) | {VOID: IGNORE}
        indices = {
            name: [table[value] for value in each if value is not None]
            for name, each in values.items()
            if all(value in table for value in each)
        }
        if self._first is None:
            self._learn(found, table, indices)
        problems = [
            self._unknown(name, found, values[name], table) for name in masks if name not in indices
        ]
        return Matched(indices, problems, [*warnings, *_doubts(masks, indices)])

    def _values(self, found: MaskSet) -> Values:
        masks, legend, ignored = found
        if not legend.exhaustive and len(self.classes) <= 2:
            refuse_soft_edges(masks)
        values = stored_values(masks, legend)
        two_classes = len(self.classes) in (0, 2)
        if two_classes and ignored is None and not legend.exhaustive:
            present = present_values(values)
            if self._first is None:
                self._ignores_white = bool(present & WHITES) and not is_black_and_white(present)
            elif self._ignores_white and is_black_and_white(present):
                cause = (
                    "The masks hold only 0 and 255, which in the source marks pixels to ignore. "
                    "Set `ignore_values`: to [255] if it does here too, or to [] if it is a class."
                )
                raise error_at("ambiguous_mask", cause, next(iter(masks)))
        return settle_white(values, legend, ignored, two_classes)

    def _has_known_colours(self, found: MaskSet) -> bool:
        """Colours outlast the renumbering of a palette, and need their map only once."""
        masks = found.masks.values()
        if self._first is None or found.legend.colours or found.legend.exhaustive:
            return False
        needs_them = self._first.exhaustive or any(m.trimmed or m.kind == "colours" for m in masks)
        known = all(colour in self._by_colour for mask in masks for colour in mask.colours)
        return needs_them and known and found.ignored is None

    def _number(self, present: set[int], legend: Legend, warnings: list[str]) -> dict[int, int]:
        """The class of each value that has no name."""
        numbers = {number_of(name): index for index, name in enumerate(self.classes)}
        if None not in numbers and present <= numbers.keys():
            return {number: index for number, index in numbers.items() if number is not None}
        count = len(self.classes)
        first = int(
            not legend.names and bool(present) and (min(present), max(present)) == (1, count)
        )
        if first:
            warnings.append(
                f"Mask values run from 1 to {count}, so 1 was taken as {self.classes[0]!r}."
            )
        return {index + first: index for index in range(count)}

    def _table(self, legend: Legend, present: set[int]) -> dict[int, int]:
        finder = ClassFinder(self.classes, self._title)
        named = {
            value: found[0]
            for value, name in legend.names.items()
            if len(found := finder.candidates(name)) == 1
        }
        renamed = (
            legend.renamable
            and not present <= named.keys()
            and all(self._by_value.get(value) == index for value, index in named.items())
            # A file's names vouch for no number that they lack.
            and (self._given or self._first is not None)
        )
        return dict(self._by_value) if renamed or not legend.names else named

    def _learn(self, found: MaskSet, table: dict[int, int], indices: dict[str, list[int]]) -> None:
        self._first = legend = found.legend
        if legend.renamable:
            self._by_value = {value: index for value, index in table.items() if value != VOID}
        elif legend.exhaustive and legend.names and not self._given:
            self._by_value = {}  # A colour map puts its classes in no order.
        pairs = {
            pair
            for name, each in indices.items()
            if found.masks[name].kind in ("palette", "gif", "colours")
            for pair in zip(found.masks[name].colours, each, strict=True)
        }
        listed = dict(legend.colours)
        if legend.exhaustive:
            listed |= {grey(code): value for code, value in legend.recoded.items() if code < 256}
        pairs |= {(colour, table[value]) for colour, value in listed.items() if value in table}
        if len(dict(pairs)) == len(pairs):
            self._by_colour = dict(pairs)

    def _unknown(
        self, name: str, found: MaskSet, values: list[int | None], table: Mapping[int, int]
    ) -> Problem:
        mask, legend = found.masks[name], found.legend
        strays = [at for at, value in enumerate(values) if value not in table]
        if unlisted := [at for at in strays if values[at] is None]:
            by_colour = mask.kind == "colours" or (legend.colours and mask.kind != "numbers")
            shown = [
                colour_text(mask.colours[at]) if by_colour else str(mask.codes[at])
                for at in unlisted
            ]
            cause = f"The mask holds {_some(shown)}, which {legend.title} lacks. Add it there."
            return problem_at("unknown_mask_value", cause, name)
        shown = [
            f"{value} ({legend.names[value]!r})" if value in legend.names else str(value)
            for at in strays
            if (value := values[at]) is not None
        ]
        known = sorted(table.keys() - {VOID})
        cause = (
            f"The mask holds the value {_some(shown)}, which is not among {self._title}: "
            f"{quoted(self.classes)} (values: {_some(list(map(str, known)), 20) or 'none'}). "
            "Add a class for it to `classes`, give it one with `colour_map`, or list it in "
            "`ignore_values`."
        )
        return problem_at("unknown_mask_value", cause, name)


def _some(texts: Sequence[str], at_most: int = _VALUES_IN_MESSAGE) -> str:
    return quoted(texts, at_most, show=str)


def _doubts(masks: Masks, indices: Mapping[str, list[int]]) -> Iterator[str]:
    if lossy := [name for name, mask in masks.items() if mask.kind == "lossy"]:
        yield f"JPEG masks were read as black and white, cut at mid-grey: {quoted(lossy, 3)}."
    greys = {code for mask in masks.values() if mask.kind == "numbers" for code in mask.codes}
    ignores_white = any(
        masks[name].codes[-1] == 255 and each[-1] == IGNORE for name, each in indices.items()
    )
    # Levels spread for the eye, as 0, 128 and 255, seldom mean the last to be ignored.
    if ignores_white and min(greys - {0, 255}, default=0) >= 32:
        yield 'The value 255 was ignored. If it is a class, set "ignore_values": [].'
