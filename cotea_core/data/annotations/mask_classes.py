"""One class list for a segmentation job, and each manifest's masks matched to it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cotea_core.data.annotations.classes import ClassFinder, first_number
from cotea_core.data.annotations.mask_files import MaskSummary
from cotea_core.data.annotations.mask_values import (
    WHITES,
    Masks,
    Values,
    is_black_and_white,
    present_values,
    refuse_soft_edges,
    refuse_stray_values,
    settle_white,
    stored_values,
)
from cotea_core.data.files.problems import error_at, problem_at, quoted
from cotea_core.data.manifests.records import VOID, Legend, colour_text, grey
from cotea_core.errors import Problem
from cotea_core.schemas.labels import IGNORE, Coding, class_key, number_of

_VALUES_IN_MESSAGE = 8
# Levels spread this far for the eye, as 0, 128 and 255, seldom mean the last to be ignored.
_SPREAD_LEVEL = 32


class Matched(NamedTuple):
    indices: dict[str, list[int]]
    """Each mask without a problem has the class index of each of its codes here."""
    problems: list[Problem]
    warnings: list[str]


class MaskClasses:
    """Learns from the first manifest how masks name classes. Later ones change nothing."""

    def __init__(
        self, classes: Sequence[str], given: bool, title: str, learned: Coding | None
    ) -> None:
        """With no `classes`, the first manifest's values become the classes.

        `learned` is the `coding` of an earlier job, whose source then counts as the first.
        """
        self.classes = list(classes)
        self._given = given
        self._title = title
        self._is_first = learned is None
        self.coding = learned or Coding()

    def match(self, masks: Masks, legend: Legend) -> Matched:
        """Raises for a fault that spoils all the masks."""
        if self._has_known_colours(masks.values(), legend):
            known = self.coding.colours
            return Matched({n: [known[c] for c in m.colours] for n, m in masks.items()}, [], [])
        values = self._values(masks, legend)
        warnings: list[str] = []
        present = present_values(values) - {VOID}
        if not self.classes:
            self.classes = [str(value) for value in sorted(present)]
            if present and max(present) - min(present) >= len(present):
                warnings.append(f"Each mask value became a class: {_some(self.classes, 20)}.")
        numbers = self.coding.numbers
        if legend.exhaustive and self.coding.mapped is not None:
            numbers = self.coding.mapped
        elif legend.ignored is None and not legend.exhaustive and not legend.names:
            numbers = self.coding.scored_numbers
        if self._is_first or (self._given and not numbers):
            numbers = self._number(present, legend, warnings)
        table = self._table(legend, present, numbers) | {VOID: IGNORE}
        indices = {
            name: [table[value] for value in each if value is not None]
            for name, each in values.items()
            if all(value in table for value in each)
        }
        if self._is_first:
            self._learn(masks, legend, numbers, table, indices)
        problems = [
            self._unknown(name, masks[name], legend, values[name], table)
            for name in masks
            if name not in indices
        ]
        return Matched(
            indices, problems, [*warnings, *_mask_warnings(masks, legend, present, indices)]
        )

    def _values(self, masks: Masks, legend: Legend) -> Values:
        two_classes = len(self.classes) in (0, 2)
        if legend.exhaustive:
            return settle_white(stored_values(masks, legend), legend, two_classes=False)
        whites = [each for each in WHITES if self.coding.numbers.get(each, IGNORE) != IGNORE]
        if whites and not legend.names:  # They were classes in the source.
            named = replace(legend, names=dict.fromkeys(whites, ""))
            return settle_white(stored_values(masks, legend), named, two_classes=False)
        if legend.ignored is None and "255" in self.classes:
            legend = replace(legend, ignored=frozenset())
        if two_classes:
            refuse_soft_edges(masks)
        values = stored_values(masks, legend)
        if legend.ignored is None:
            self._check_white(present_values(values), next(iter(masks)))
            if two_classes and (self._is_first or not self.coding.ignores_white):
                refuse_stray_values(masks, values)
        return settle_white(values, legend, two_classes)

    def _check_white(self, present: set[int], example: str) -> None:
        """Refuses masks of only 0 and 255 where that could mean either thing."""
        if not is_black_and_white(present):
            if self._is_first and present & WHITES:
                self.coding = Coding(ignores_white=True)
        elif self.coding.ignores_white and len(self.classes) == 2:
            cause = (
                "The masks hold only 0 and 255, which in the source marks pixels to ignore. "
                "Set `ignore_values`: to [255] if it does here too, or to [] if it is a class."
            )
            raise error_at("ambiguous_mask", cause, example)
        elif not self.coding.ignores_white and len(self.classes) > 2:
            cause = (
                f"The masks hold only 0 and 255, as for two classes, but {self._title} are "
                f"{quoted(self.classes)}. List two `classes`, or give each value its class with "
                '`colour_map`; or, if 255 marks pixels to ignore, set "ignore_values": [255].'
            )
            raise error_at("ambiguous_mask", cause, example)

    def _has_known_colours(self, masks: Collection[MaskSummary], legend: Legend) -> bool:
        """Whether the source's colours explain these masks, even if a palette was renumbered."""
        if self._is_first or legend.colours or legend.exhaustive:
            return False
        known = self.coding.colours.keys()
        if any(mask.kind == "colours" for mask in masks):
            return all(known >= set(mask.colours) for mask in masks)
        return (
            legend.ignored in (None, self.coding.ignore_values)
            and (self.coding.from_colour_map or any(mask.trimmed for mask in masks))
            and all(len(known & mask.colours) == len(mask.codes) for mask in masks)
        )

    def _number(self, present: set[int], legend: Legend, warnings: list[str]) -> dict[int, int]:
        """Gives the class index of each mask value that has no name."""
        if legend.renamable and len(legend.named_values) == len(self.classes):
            return {value: index for index, value in enumerate(legend.named_values)}
        remedy = "give each value its class's name with `colour_map`"
        # Values that have names need no guess.
        guesses = [] if legend.names else warnings
        first = first_number(self.classes, present, "Mask values", remedy, guesses)
        if first is None:
            numbers = (number_of(class_key(name)) for name in self.classes)
            return {number: index for index, number in enumerate(numbers) if number is not None}
        return dict(enumerate(range(len(self.classes)), 0 if legend.names else first))

    def _table(self, legend: Legend, present: set[int], numbers: dict[int, int]) -> dict[int, int]:
        finder = ClassFinder(self.classes, self._title)
        named = {
            value: found[0]
            for value, name in legend.names.items()
            if len(found := finder.candidates(name)) == 1
        }
        renamed = (
            legend.renamable
            and not present <= named.keys()
            and all(numbers.get(value) == index for value, index in named.items())
            # A file's names vouch for no number that they lack.
            and (self._given or not self._is_first)
        )
        return numbers if renamed or not legend.names else named

    def _learn(
        self,
        masks: Masks,
        legend: Legend,
        numbers: dict[int, int],
        table: dict[int, int],
        indices: dict[str, list[int]],
    ) -> None:
        if legend.renamable:
            numbers = {value: index for value, index in table.items() if value != VOID}
        elif legend.exhaustive and legend.names and not self._given:
            numbers = {}  # A colour map puts its classes in no order.
        mapped = None
        if legend.exhaustive and set(legend.recoded.values()) - {VOID}:
            mapped = numbers
            numbers = {code: table[to] for code, to in legend.recoded.items() if to in table}
        pairs = {
            pair
            for name, each in indices.items()
            if masks[name].kind in ("palette", "gif", "colours")
            for pair in zip(masks[name].colours, each, strict=True)
        }
        listed = dict(legend.colours)
        if legend.exhaustive:
            listed |= {grey(code): value for code, value in legend.recoded.items() if code < 256}
        pairs |= {(colour, table[value]) for colour, value in listed.items() if value in table}
        self._is_first = False
        self.coding = Coding(
            numbers=numbers,
            colours=dict(sorted(pairs)) if len(dict(pairs)) == len(pairs) else {},
            from_colour_map=legend.exhaustive,
            mapped=mapped,
            ignore_values=legend.ignored,
            ignores_white=self.coding.ignores_white or bool(WHITES & set(legend.ignored or ())),
        )

    def _unknown(
        self,
        name: str,
        mask: MaskSummary,
        legend: Legend,
        values: list[int | None],
        table: Mapping[int, int],
    ) -> Problem:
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


def _mask_warnings(
    masks: Masks, legend: Legend, present: set[int], indices: Mapping[str, list[int]]
) -> Iterator[str]:
    if lossy := [name for name, mask in masks.items() if mask.kind == "lossy"]:
        yield f"JPEG masks were read as black and white, cut at mid-grey: {quoted(lossy, 3)}."
    ignores_white = legend.ignored is None and any(
        (grey(255), IGNORE) in zip(masks[name].colours, each, strict=True)
        for name, each in indices.items()
    )
    if ignores_white and min(present - {0}, default=0) >= _SPREAD_LEVEL:
        yield 'The value 255 was ignored. If it is a class, set "ignore_values": [].'
