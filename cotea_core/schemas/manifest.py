"""How a job names its images."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    StrictInt,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from cotea_core.schemas.base import Schema
from cotea_core.schemas.limits import MAX_MANIFEST_ROWS, MAX_MASK_VALUES

FormatName = Literal["folder", "list", "ude", "csv", "tsv", "jsonl", "sagemaker", "vertex", "coco"]
Text = Annotated[str, Field(min_length=1, max_length=4096)]

_HEX_COLOUR = re.compile(r"#([0-9a-fA-F]{6})")
_RGB_COLOUR = re.compile(r"[(\[]?([0-9]{1,3})[\s,]+([0-9]{1,3})[\s,]+([0-9]{1,3})[)\]]?")


class Item(Schema):
    image: Text
    label: JsonValue = None
    """A class's name, or its number."""
    mask: Text | None = None
    """For segmentation, the path of the image's mask."""


class ManifestOptions(Schema):
    """A set of images, given by `path`, `items`, or `dataset` with an optional `path` in it."""

    path: Text | None = None
    """The path of a folder or a manifest file."""
    dataset: Text | None = None
    """An upload's id."""
    items: list[Item] | None = Field(None, min_length=1, max_length=MAX_MANIFEST_ROWS)
    format: FormatName | None = None
    """The manifest's format. It is recognised from the file when left out."""
    image_column: Text | None = None
    """The column or JSON key that holds the image's path."""
    label_column: Text | None = None
    """The column or JSON key that holds the label."""
    mask_column: Text | None = None
    """The column or JSON key that holds the mask's path."""
    masks: Text | None = None
    """The folder of masks for the folder of images, where its name does not show it."""
    colour_map: dict[Text, Text | StrictInt | None] = Field(
        default_factory=dict, max_length=MAX_MASK_VALUES
    )
    """From each colour (`#804080` or `128,64,128`) or value in the masks to its class's name or
    number, or to null for pixels to ignore."""
    ignore_values: list[int] | None = Field(None, max_length=MAX_MASK_VALUES)
    """Mask values that have no class. By default 255, unless the masks hold only 0 and 255."""
    root: Text | None = None
    """The folder that listed paths start from, if not the manifest's own."""
    prefixes: dict[Text, Text] = Field(default_factory=dict, max_length=100)
    """Maps the start of listed paths, such as `s3://bucket/images/`, to a folder."""
    split: Text | None = None
    """Which split to take from a manifest that has several, or `all`. By default, the field's."""

    @field_validator("colour_map")
    @classmethod
    def _name_colours(cls, table: dict[str, str | int | None]) -> dict[str, str | int | None]:
        codes = [
            key if re.fullmatch("0|[1-9][0-9]{0,8}", key) else parse_colour(key) for key in table
        ]
        if None in codes or len(set(codes)) < len(codes):
            message = "Write each key once, as a colour (#804080 or 128,64,128) or a whole number"
            raise PydanticCustomError("colour_map", message)
        if {str, int} <= set(map(type, table.values())):
            raise PydanticCustomError("colour_map", "Give the classes all by name or all by number")
        return table

    @model_validator(mode="after")
    def _name_one_source(self) -> Self:
        if (self.items is None) == (self.path is None and self.dataset is None):
            raise PydanticCustomError(
                "manifest_source",
                "Give one of `path`, `items`, or `dataset` with an optional `path`",
            )
        return self


def _discriminate(value: object, _: ValidatorFunctionWrapHandler) -> str | ManifestOptions:
    # Pydantic's own discriminator would put its tags into the path of each error.
    if isinstance(value, dict | ManifestOptions):
        return ManifestOptions.model_validate(value)
    if isinstance(value, str) and value:
        ManifestOptions(path=value)
        return value
    raise PydanticCustomError(
        "manifest_type", "Give a path, or an object with `path`, `dataset` or `items`"
    )


Manifest = Annotated[str | ManifestOptions, WrapValidator(_discriminate)]


def parse_colour(written: object) -> int | None:
    """`#804080` or `128,64,128` as 0xRRGGBB; None for anything else."""
    text = str(written).strip()
    if match := _HEX_COLOUR.fullmatch(text):
        return int(match[1], 16)
    channels = list(map(int, match.groups())) if (match := _RGB_COLOUR.fullmatch(text)) else [256]
    return int.from_bytes(channels) if max(channels) < 256 else None


def options_of(manifest: Manifest) -> ManifestOptions:
    return ManifestOptions(path=manifest) if isinstance(manifest, str) else manifest
