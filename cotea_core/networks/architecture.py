"""Everything needed to build a network again. No torch."""

import math
from typing import Self

from pydantic import BaseModel

from cotea_core.presets import NeckName, TrainableBlocks

# About as many patches as DINOv2 was trained with at the last.
_CELLS = 37**2
_LEAST_CELL = 8
_LEAST_CELLS_A_SIDE = 4


class Grid(BaseModel, frozen=True):
    """How a segmentation network divides an image. Its backbone gives one vector for each cell."""

    rows: int
    columns: int
    cell: int
    """A cell's side in pixels. It is even."""

    @classmethod
    def over(cls, size: tuple[int, int], cell: int | None = None) -> Self:
        """The nearest grid to `size`. By default, cells grow with it and their number does not."""
        cell = cell or max(_LEAST_CELL, 2 * round(math.sqrt(math.prod(size) / _CELLS) / 2))
        rows, columns = (max(_LEAST_CELLS_A_SIDE, round(side / cell)) for side in size)
        return cls(rows=rows, columns=columns, cell=cell)

    @property
    def size(self) -> tuple[int, int]:
        return self.rows * self.cell, self.columns * self.cell


class Architecture(BaseModel, frozen=True):
    backbone: str
    image_size: int
    """The longer side of `input_size`."""
    trainable_blocks: TrainableBlocks
    """0 cuts above the backbone, "all" at the pixels."""
    width: int
    """Of the backbone's features."""
    neck: NeckName
    grid: Grid | None = None
    """None in a classifier."""

    @property
    def cut_at_pixels(self) -> bool:
        return self.trainable_blocks == "all"

    @property
    def input_size(self) -> tuple[int, int]:
        """The height and width that every image is squashed to."""
        return self.grid.size if self.grid else (self.image_size, self.image_size)
