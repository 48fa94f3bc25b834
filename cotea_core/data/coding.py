"""How a source's files stood for its classes, which a model keeps for labels that come later."""

from pydantic import BaseModel, Field

from cotea_core.data.labels import IGNORE


class Coding(BaseModel, frozen=True):
    """A class is given by its place among the classes. In a mask, 255 stands for none."""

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
