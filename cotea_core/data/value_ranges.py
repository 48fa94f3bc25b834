"""Which values of a deep image a model sees as black and as white. It needs pydantic alone."""

from typing import Self

from pydantic import BaseModel, Field, model_validator

# Beyond this, the difference between two values could overflow in fp32.
_LARGEST = 1e30


class ValueRange(BaseModel, frozen=True):
    black: float = Field(gt=-_LARGEST, lt=_LARGEST)
    white: float = Field(gt=-_LARGEST, lt=_LARGEST)

    @model_validator(mode="after")
    def _ascends(self) -> Self:
        if self.white - self.black < 1 / _LARGEST:
            raise ValueError("white must be above black.")
        return self

    @property
    def span(self) -> float:
        return self.white - self.black

    def __str__(self) -> str:
        return f"from {self.black:g} (black) to {self.white:g} (white)"


class SecondRange(ValueRange, frozen=True):
    """The range of a domain in other units, whose images are known by their values."""

    above: float | None = Field(
        gt=-_LARGEST,
        lt=_LARGEST,
        description="It is for images in which over 2% of the values exceed this; "
        "if null, for those in which over 2% are not whole numbers.",
    )


class ValueRanges(BaseModel, frozen=True):
    """How 16-bit, 32-bit and floating-point images become 8-bit ones."""

    main: ValueRange | None = Field(
        None, description="Null after training on 8-bit images: each deep image is judged alone."
    )
    second: SecondRange | None = None
    with_8_bit: bool = Field(False, description="Whether 8-bit images were trained on as well.")

    def describe(self) -> str | None:
        """A sentence or two for users, or None if no range was taken."""
        if self.main is None:
            return None
        text = f"Deep images are scaled {self.main}."
        if second := self.second:
            mark = "fractional values" if second.above is None else f"values above {second.above:g}"
            text += f" Those with {mark} are in other units, and are scaled {second}."
        return text + " 8-bit images are taken as they are." * self.with_8_bit


NO_RANGES = ValueRanges()
