"""A label's spelling, and the numbers or colours that stand for classes."""

import math
import re
import unicodedata
from functools import lru_cache

from pydantic import BaseModel, Field

from cotea_core.schemas.limits import MAX_CLASSES

IGNORE = 255
"""The mask value of a pixel that has no class."""

# Integers become 3.0 or 3.00E+00 on their way through pandas or a spreadsheet.
_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?([eE][+-]\d{1,2})?")
# A hyphen beside a letter separates words; one in `-1` or `1-2` does not.
_SEPARATORS = re.compile(r"[\s_]+|(?<=[^\W\d])-|-(?=[^\W\d])")


def number_of(label: str) -> int | None:
    """The integer that the label spells, if any."""
    value = float(label) if _NUMBER.fullmatch(label) else math.nan
    return int(value) if value.is_integer() else None


def tidy(name: str) -> str:
    """The name without differences that nobody can see: its spaces, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def label_of(value: object) -> str | None:
    """A manifest's value as a label; None where it is missing."""
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return _label_of_text(str(value))


@lru_cache(maxsize=MAX_CLASSES)  # Rows then share one string for each class.
def _label_of_text(text: str) -> str | None:
    label = tidy(text)
    number = number_of(label)
    # Leading zeros stay, as in the name of a folder `007`.
    keep = number is None or (label.isascii() and label.isdigit())
    return (label or None) if keep else str(number)


def class_key(name: str) -> str:
    """What is left of a name without its case, word separators and leading zeros."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    if (number := number_of(folded)) is not None:
        return str(number)
    # The grade `A-` is not `A`.
    return _SEPARATORS.sub("", folded) + "-" * folded.endswith("-")


def natural_order(name: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key: `class2` comes before `class10`, and a name's spelling does not move it."""
    parts = re.split(r"([0-9]{1,18})", class_key(name))
    return [(int(part), "") if at % 2 else (0, part) for at, part in enumerate(parts)], name


class Coding(BaseModel, frozen=True):
    """The class index for each number or colour in labels and masks. In a mask, 255 means none."""

    numbers: dict[int, int] = Field({}, description="The class of each label or mask number.")
    colours: dict[int, int] = Field({}, description="The class of each mask colour, as 0xRRGGBB.")
    from_colour_map: bool = False
    mapped: dict[int, int] | None = Field(
        None, description="The class of each number that a `colour_map` gives, if not `numbers`."
    )
    ignore_values: frozenset[int] | None = None
    ignores_white: bool = Field(False, description="Whether 255 marked pixels to ignore.")

    @property
    def scored_numbers(self) -> dict[int, int]:
        """`numbers`, where a class that the source ignored stands for none."""
        ignored = self.numbers.keys() & (self.ignore_values or ())
        return self.numbers | dict.fromkeys(ignored, IGNORE)
