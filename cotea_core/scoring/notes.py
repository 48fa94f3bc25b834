"""A sample's README: how to label it so that a model reads the labels as they were meant."""

from collections.abc import Mapping, Sequence

from cotea_core.data.coding import Coding
from cotea_core.data.labels import IGNORE, number_of
from cotea_core.data.masks.legend import colour_text

_LABEL = (
    "1. Open labels.csv. For each image, write {} in the `label` column. "
    "Save the file as CSV, under the same name.\n"
)
_DRAW = "1. For images/0001.jpg, draw masks/0001.png, and so on. A mask has its image's size. "
_TOO_EARLY = (
    "The values to draw with are known once the job has succeeded. Download the sample again "
    "then, with the same seed: the images will be the same, and this file will list the values.\n"
)
_BY_COLOUR = "Give every pixel exactly the colour of its class, as listed below.\n"
_BY_VALUE = "Give each class the value listed below. "
_LEAVING_OUT = f"Give a pixel the value {IGNORE} to leave it out.\n"
_LEAVING_NONE_OUT = (
    f"Do not use {IGNORE} to leave pixels out, unless you then score with "
    f'"ignore_values": [{IGNORE}]: it could be read as a class.\n'
)
_WHITE_IS_A_CLASS = "Label every pixel.\n"
_ADVICE = (
    "2. Zip this folder, upload it, and score a model on the upload.\n\n"
    "The images are in random order, so you may stop at any point. Do not skip the hard ones: "
    "the score would come out too high. originals.csv has the images' own names, which may give "
    "their classes away: open it only afterwards.\n"
)

Codes = Mapping[int, int | str]
"""What to write or draw for each class, by its place. Empty where that is its name, or unknown."""


def labelling_notes(task: str, classes: Sequence[str], coding: Coding | None) -> str:
    """`coding` is None until the job has succeeded."""
    first_step = _how_to_label if task == "classification" else _how_to_draw
    step, codes = first_step(classes, coding)
    lines = [f"{codes[at]}\t{classes[at]}" for at in sorted(codes)] or classes
    listed = "".join(f"{line}\n" for line in lines)
    return step + _ADVICE + (listed and f"\nClasses:\n{listed}")


def _how_to_label(classes: Sequence[str], coding: Coding | None) -> tuple[str, Codes]:
    numbers = coding.numbers if coding else {}
    names = {
        number: at for at, name in enumerate(classes) if (number := number_of(name)) is not None
    }
    # A name that is a number would be read as the source's label of that number.
    if numbers and not names.items() <= numbers.items():
        return _LABEL.format("the number that stands before its class below"), _by_class(numbers)
    return _LABEL.format("its class, as the job spells it,"), {}


def _how_to_draw(classes: Sequence[str], coding: Coding | None) -> tuple[str, Codes]:
    if coding is None:
        return _DRAW + _TOO_EARLY, {}
    values = _by_class(coding.scored_numbers or {at: at for at in range(len(classes))})
    colours = _by_class(coding.colours)
    if coding.from_colour_map and colours and (coding.mapped is None or len(values) < len(colours)):
        return _DRAW + _BY_COLOUR, {at: colour_text(colour) for at, colour in colours.items()}
    if coding.numbers.get(IGNORE, IGNORE) != IGNORE:
        return _DRAW + _BY_VALUE + _WHITE_IS_A_CLASS, values
    return _DRAW + _BY_VALUE + (_LEAVING_OUT if len(classes) > 2 else _LEAVING_NONE_OUT), values


def _by_class(classes_by_code: Mapping[int, int]) -> dict[int, int]:
    return {at: code for code, at in classes_by_code.items() if at != IGNORE}
