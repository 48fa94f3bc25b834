"""What users are told about their data."""

from typing import Literal

from pydantic import BaseModel, Field

from cotea_core.data.coding import Coding
from cotea_core.data.splits import SplitName
from cotea_core.data.value_ranges import ValueRanges
from cotea_core.errors import Problem

Unit = Literal["images", "pixels"]


class SplitSummary(BaseModel, frozen=True):
    images: int
    per_class: dict[str, int] | None = Field(
        description="In the summary's `unit`. Null for the target's training images."
    )
    skipped: int = Field(description="Unreadable images left out under `skip_unreadable`.")
    content_hash: str = Field(
        description="Of the images' bytes and their labels or masks; not of their names."
    )


class Duplicates(BaseModel, frozen=True):
    """Test images that are also training images, or near copies of them."""

    train: SplitName
    test: SplitName
    images: int
    examples: list[str] = Field(description="The first few, by their names in the test set.")


class DataSummary(BaseModel, frozen=True):
    classes: list[str]
    coding: Coding = Coding()
    unit: Unit = Field("images", description="What `per_class` counts.")
    splits: dict[SplitName, SplitSummary]
    source_test_held_out: bool
    value_ranges: ValueRanges | None = Field(
        None, description="Found from the training images. Null before bundle format 3."
    )
    duplicates: list[Duplicates]
    warnings: list[str]


class Validation(BaseModel, frozen=True):
    ok: bool = Field(description="Whether `prepare` would succeed.")
    summary: DataSummary = Field(description="Of all that could be read.")
    problems: list[Problem] = Field(description="Everything that would fail the job.")
    skipped: list[Problem] = Field(description="The files that `skip_unreadable` leaves out.")


class ArchiveSummary(BaseModel, frozen=True):
    files: int
    images: int = Field(description="Files with an image's extension.")
    unpacked_bytes: int
    entries: list[str] = Field(description="The first names at the top; folders end in a slash.")
