"""What a format, a file or an option says that a manifest's mask values mean."""

from collections.abc import Mapping
from dataclasses import dataclass, field

VOID = -1
"""The value of a pixel that has no class."""


@dataclass(frozen=True)
class Legend:
    title: str = ""
    """Where it comes from, for messages."""
    names: Mapping[int, str] = field(default_factory=dict)
    """By value, in the order of the classes."""
    colours: Mapping[int, int] = field(default_factory=dict)
    """The value of each colour, which is 0xRRGGBB."""
    recoded: Mapping[int, int] = field(default_factory=dict)
    """The value of each stored number that is not its own value."""
    renamable: bool = False
    """Whether the job's `classes` may give the values other names."""
    exhaustive: bool = False
    """Whether a stored number or colour that it does not list is an error."""
    ignored: frozenset[int] | None = None
    """The values that the job says to ignore, if it speaks of any."""

    @property
    def named_values(self) -> list[int]:
        return [value for value in self.names if value not in (self.ignored or ())]

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(self.names[value] for value in self.named_values))


def packed(red: int, green: int, blue: int) -> int:
    return red << 16 | green << 8 | blue


def grey(level: int) -> int:
    """Negative, and so no colour, beyond 8 bits."""
    return packed(level, level, level) if 0 <= level <= 255 else -1


def is_grey(colour: int) -> bool:
    return colour == grey(colour & 255)


def colour_text(colour: int) -> str:
    return f"#{colour:06x}"
