"""What users are told about their data, and the range of values that a model reads."""

from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from cotea_core.errors import Problem
from cotea_core.schemas.labels import Coding
from cotea_core.schemas.splits import Split

# Beyond this, the difference between two values could overflow in fp32.
_LARGEST = 1e30

Unit = Literal["images", "pixels"]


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
        description="This range is for images in which over 2% of the values exceed this; "
        "if null, for those in which over 2% are not whole numbers.",
    )


class ValueRanges(BaseModel, frozen=True):
    """How 16-bit, 32-bit and floating-point images become 8-bit ones."""

    main: ValueRange | None = Field(
        None, description="The usual range. If null, each deep image is scaled on its own."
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


class SplitSummary(BaseModel, frozen=True):
    images: int
    per_class: dict[str, int] | None = Field(
        description="Each class's count, in the summary's `unit`. Null for `target.train`."
    )
    skipped: int = Field(description="Unreadable images left out under `skip_unreadable`.")
    content_hash: str = Field(
        description="A hash of the images' bytes and their labels or masks, but not their names."
    )


class Duplicates(BaseModel, frozen=True):
    """Test images that are also training images, or near copies of them."""

    train: Split
    test: Split
    images: int
    examples: list[str] = Field(description="The first few such images, by name in the test set.")


class DataSummary(BaseModel, frozen=True):
    classes: list[str]
    coding: Coding = Coding()
    unit: Unit = Field("images", description="What `per_class` counts.")
    splits: dict[Split, SplitSummary]
    source_test_held_out: bool
    value_ranges: ValueRanges | None = Field(
        None, description="How deep images are scaled to 8 bits. Null before bundle format 3."
    )
    duplicates: list[Duplicates]
    warnings: list[str]


class Validation(BaseModel, frozen=True):
    ok: bool = Field(description="Whether `prepare` would succeed.")
    summary: DataSummary = Field(description="A summary of all the data that could be read.")
    problems: list[Problem] = Field(description="Everything that would fail the job.")
    skipped: list[Problem] = Field(description="The files that `skip_unreadable` leaves out.")


class ArchiveSummary(BaseModel, frozen=True):
    files: int
    images: int = Field(description="How many files have an image's extension.")
    unpacked_bytes: int
    entries: list[str] = Field(description="The first names at the top; folders end in a slash.")
