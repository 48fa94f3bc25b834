"""A bundle's description: its network's architecture, and the precisions that may serve it."""

import math
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from cotea_core.errors import CoteaError
from cotea_core.schemas.data_summary import ValueRanges
from cotea_core.schemas.labels import Coding
from cotea_core.schemas.presets import NeckName, TaskName, TrainableBlocks

# About as many patches as DINOv2 was trained with at the last.
_CELLS = 37**2
_LEAST_CELL = 8
_LEAST_CELLS_A_SIDE = 4

FORMAT_VERSION = 3
_OLDEST_FORMAT = 2
INFO_FILE = "bundle.json"
WEIGHTS_FILE = "model.safetensors"
SCALES_FILE = "int8.safetensors"
FINGERPRINTS_FILE = "fingerprints.bin"

Precision = Literal["int8", "bf16", "fp32"]


class Grid(BaseModel, frozen=True):
    """How a segmentation network divides an image. Its backbone gives one vector for each cell."""

    rows: int
    columns: int
    cell: int
    """A cell's side in pixels is even."""

    @classmethod
    def over(cls, size: tuple[int, int], cell: int | None = None) -> Self:
        """Returns the nearest grid to `size`. By default, larger images get larger cells."""
        cell = cell or max(_LEAST_CELL, 2 * round(math.sqrt(math.prod(size) / _CELLS) / 2))
        rows, columns = (max(_LEAST_CELLS_A_SIDE, round(side / cell)) for side in size)
        return cls(rows=rows, columns=columns, cell=cell)

    @property
    def size(self) -> tuple[int, int]:
        return self.rows * self.cell, self.columns * self.cell


class Architecture(BaseModel, frozen=True):
    """All that is needed to build a network again, without its weights."""

    backbone: str
    image_size: int
    """This is the longer side of `input_size`."""
    trainable_blocks: TrainableBlocks
    """This many of the backbone's top blocks are trained: 0 freezes it, and "all" trains it."""
    width: int
    """The backbone gives this many features."""
    neck: NeckName
    grid: Grid | None = None
    """A classifier has no grid."""

    @property
    def trains_all_layers(self) -> bool:
        return self.trainable_blocks == "all"

    @property
    def input_name(self) -> str:
        """Names the input's shape in the feature cache's keys and in file names."""
        return "x".join(
            map(str, self.grid.model_dump().values() if self.grid else [self.image_size])
        )

    @property
    def input_size(self) -> tuple[int, int]:
        """Every image is resized to this height and width."""
        return self.grid.size if self.grid else (self.image_size, self.image_size)


class Runtime(BaseModel, frozen=True):
    """A way to run a network."""

    engine: Literal["openvino", "torch"]
    device: str
    precision: Precision
    floats: Literal["bf16", "fp32"] = Field(description="The format of all that is not in int8.")
    weight_bits: Literal[7, 8] = Field(8, description="In int8. Without VNNI, 8 would overflow.")


class Trial(BaseModel, frozen=True):
    """A lower precision, compared with fp32 on training images that calibration did not see."""

    runtime: Runtime
    images: int
    agreement: float = Field(description="In percent of the images, or of their pixels.")
    close_call: float = Field(
        description="An image whose two best logits lie closer than this is answered in fp32."
    )
    close_calls: float = Field(description="In percent of the images.")
    passed: bool


class Served(BaseModel, frozen=True):
    """What answers /predict on the kind of machine that exported the model."""

    precision: Precision = "fp32"
    agreement: float | None = Field(None, description="With fp32, in percent. Null for fp32.")
    summary: str = Field("Served in fp32.", description="The same in words, with the reason.")
    trials: list[Trial] = Field([], description="Any machine uses one that passed, or else fp32.")
    changed_test_images: int = Field(
        0, description="Those scored in training's precision, since their files changed in the job."
    )


class _Versioned(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION


class BundleInfo(_Versioned, frozen=True):
    task: TaskName
    classes: list[str]
    coding: Coding = Coding()
    architecture: Architecture
    """The architecture fixes the preprocessing too. The normalisation is among the weights."""
    value_ranges: ValueRanges | None = None
    """Format 2 has no ranges: its models scale each deep image by its extreme samples."""
    weights_sha256: str
    served: Served
    provenance: dict[str, Any]
    """This records the settings, versions and data hashes that made the model, and its scores."""

    @property
    def backbone(self) -> str:
        return self.architecture.backbone

    @property
    def image_size(self) -> int:
        return self.architecture.image_size


def read_bundle_info(folder: Path) -> BundleInfo:
    content = (folder / INFO_FILE).read_bytes()
    version = _Versioned.model_validate_json(content).format_version
    if version < _OLDEST_FORMAT:
        message = f"The model has format {version}, which no release wrote. Train it again."
        raise CoteaError("invalid_bundle", message)
    if version > FORMAT_VERSION:
        raise CoteaError(
            "bundle_too_new",
            f"The model has format {version}, and this cotea reads up to {FORMAT_VERSION}. "
            "Upgrade cotea.",
        )
    return BundleInfo.model_validate_json(content)
