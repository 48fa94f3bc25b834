"""Random crops of images, and the matching crops of their masks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cotea_core.data.images.load import Size
from cotea_core.networks.device import to_device
from cotea_core.schemas.splits import Domain
from cotea_core.training.batches import MIN_CROP_SCALE, Inputs, Samples


@dataclass(frozen=True)
class CropSamples(Samples):
    rows: np.ndarray
    """This is a copy of `index` on the host."""
    ys: np.ndarray
    xs: np.ndarray
    """`ys` and `xs` say where each crop's pixels lie in the whole image, from 0 to 1."""

    def take(self, table: Sequence[np.ndarray]) -> Tensor:
        """Takes the same crops from maps of any size, such as masks, by nearest neighbour."""
        crops = []
        for row, ys, xs in zip(self.rows, self.ys, self.xs, strict=True):
            plane = table[row]
            height, width = plane.shape[:2]
            crops.append(plane[(ys * height).astype(int)].take((xs * width).astype(int), 1))
        return to_device(np.stack(crops), self.inputs.device)


@dataclass(frozen=True)
class CropInputs(Inputs):
    crop: int | None = None
    """A crop has this many cells a side. None takes whole images."""

    def table(self, values: Any) -> Any:
        return values  # Too large for the device: each step reads only its crops.

    def draw(self, domain: Domain, index: np.ndarray, rng: np.random.Generator) -> Samples:
        grid, at_pixels = self.architecture.grid, self.architecture.trains_all_layers
        assert grid
        cells = np.minimum((grid.rows, grid.columns), self.crop or max(grid.rows, grid.columns))
        size, whole = cells * grid.cell, np.array(self.rows.shape[1:3])
        crops, ys, xs = [], [], []
        for row in index:
            extent = size if at_pixels else cells
            if at_pixels and self.zoom:
                extent = np.minimum(extent * rng.uniform(MIN_CROP_SCALE, 1 / MIN_CROP_SCALE), whole)
                extent = extent.astype(int)
            # Crops that would overhang are pushed in, so that the borders are seen often enough.
            corner = (rng.integers(whole) - extent // 2).clip(0, whole - extent)
            (top, left), (bottom, right) = corner, corner + extent
            crop = to_device(np.array(self.rows[row, top:bottom, left:right]), self.device).float()
            down, across = (
                (corner[axis] + (np.arange(size[axis]) + 0.5) * extent[axis] / size[axis])
                / whole[axis]
                for axis in (0, 1)
            )
            if at_pixels:
                crop = _resized(crop, (int(size[0]), int(size[1])))
                if self.flip and rng.random() < 0.5:
                    crop, across = crop.flip(1), across[::-1]
            crops.append(crop)
            ys.append(down)
            xs.append(across)
        on_device = to_device(index, self.device)
        return CropSamples(domain, on_device, torch.stack(crops), index, np.stack(ys), np.stack(xs))

    def unaugmented(self, index: np.ndarray | None = None) -> Iterator[Tensor]:
        for row in range(len(self)) if index is None else index:
            self.progress.poll()
            yield to_device(self.rows[[row]], self.device).float()


def _resized(pixels: Tensor, size: Size) -> Tensor:
    if pixels.shape[:2] == size:
        return pixels
    planes = F.interpolate(pixels.permute(2, 0, 1)[None], size, mode="bilinear", antialias=True)
    return planes[0].permute(1, 2, 0)
