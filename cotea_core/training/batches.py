"""Batches. Each is a function of the seed and the step alone, so a run resumes anywhere."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cotea_core.networks.device import inference_chunk, to_device
from cotea_core.progress import UNWATCHED, Progress
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.splits import Domain

_FEATURE_CHUNK = 4096
_MIN_PER_CLASS = 10
MIN_CROP_SCALE = 0.6


@dataclass(frozen=True)
class Samples:
    domain: Domain
    index: Tensor
    """These are the samples' rows in the domain's training split."""
    inputs: Tensor
    """The frozen layers give pixels (N×H×W×3, 0 to 255), tokens or features."""

    def take(self, table: Any) -> Tensor:
        """Selects these samples' values from an `Inputs.table` of the whole split."""
        rows: Tensor = table[self.index]
        return rows


@dataclass(frozen=True)
class Inputs:
    """What the frozen layers gave for a split, read from disk as it is needed."""

    rows: np.ndarray
    architecture: Architecture
    device: torch.device
    flip: bool = False
    zoom: bool = False
    progress: Progress = UNWATCHED
    """It is polled throughout a pass over all rows, and may stop the pass."""
    batch_size: int | None = None
    """A training step takes this many images of the split."""

    def __len__(self) -> int:
        return len(self.rows)

    def chunk_limit(self, images: int) -> int:
        """Caps `images` on a GPU at what a step holds, so that a lower batch size always helps."""
        if self.device.type == "cuda" and self.batch_size:
            return min(images, 2 * self.batch_size)
        return images

    def table(self, values: Any) -> Any:
        """Readies a value for each row, such as its label, for `Samples.take`."""
        return torch.tensor(values, device=self.device)

    def draw(self, domain: Domain, index: np.ndarray, rng: np.random.Generator) -> Samples:
        return Samples(domain, to_device(index, self.device), self.augmented(index, rng))

    def augmented(self, index: np.ndarray, rng: np.random.Generator) -> Tensor:
        inputs = to_device(self.rows[index], self.device)
        if self.architecture.trains_all_layers:
            crop = _random_resized_crop if self.zoom else _random_crop
            inputs = crop(inputs, self.architecture.image_size, rng)
            if self.flip:
                mirrored = to_device(rng.random((len(inputs), 1, 1, 1)) < 0.5, self.device)
                inputs = torch.where(mirrored, inputs.flip(2), inputs)
        return inputs.float()

    def unaugmented(self, index: np.ndarray | None = None) -> Iterator[Tensor]:
        """Yields all rows or those of `index`, in order and in chunks, as inference sees them."""
        index = np.arange(len(self)) if index is None else index
        side = self.architecture.image_size
        frozen = self.architecture.trainable_blocks == 0
        chunk = _FEATURE_CHUNK if frozen else self.chunk_limit(inference_chunk(self.device, side))
        for start in range(0, len(index), chunk):
            self.progress.poll()
            inputs = to_device(self.rows[index[start : start + chunk]], self.device).float()
            if self.architecture.trains_all_layers and inputs.shape[1] != side:
                images = inputs.permute(0, 3, 1, 2)
                images = F.interpolate(images, side, mode="bilinear", antialias=True)
                inputs = images.permute(0, 2, 3, 1)
            yield inputs


def _random_crop(pixels: Tensor, side: int, rng: np.random.Generator) -> Tensor:
    corners = rng.integers(pixels.shape[1] - side + 1, size=(len(pixels), 2))
    return torch.stack(
        [image[y : y + side, x : x + side] for image, (y, x) in zip(pixels, corners, strict=True)]
    )


def _random_resized_crop(pixels: Tensor, side: int, rng: np.random.Generator) -> Tensor:
    """Stretches a part of each image, of random width, height and place, to `side`."""
    extents = rng.uniform(MIN_CROP_SCALE, 1, size=(len(pixels), 2, 1))
    centres = rng.uniform(extents - 1, 1 - extents)
    maps = np.concatenate([extents * np.eye(2), centres], 2, dtype=np.float32)
    grid = F.affine_grid(to_device(maps, pixels.device), [len(pixels), 3, side, side], False)
    images = pixels.permute(0, 3, 1, 2).float()
    zoomed = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return zoomed.permute(0, 2, 3, 1).contiguous()


@dataclass(frozen=True)
class TrainingData:
    """All that training may see. It has no place for target labels or test sets."""

    source: Inputs
    source_labels: Any
    """The labels are an `Inputs.table`: a tensor of classes, or a sequence of masks."""
    target: Inputs

    def reporting_to(self, progress: Progress) -> "TrainingData":
        source, target = (replace(each, progress=progress) for each in (self.source, self.target))
        return TrainingData(source, self.source_labels, target)

    def source_sample(self, size: int) -> np.ndarray:
        """Picks about `size` rows of the source, with every class among them however rare."""
        labels = self.source_labels.cpu().numpy()
        by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        share = size / len(labels)
        kept = [rows[: max(_MIN_PER_CLASS, math.ceil(share * len(rows)))] for rows in by_class]
        return np.sort(np.concatenate(kept))


class Sampler:
    """Walks each domain in a fresh random order per pass. A batch is always full."""

    def __init__(self, data: TrainingData, batch_size: int, seed: int) -> None:
        self.data = data
        self._batch_size = batch_size
        self._seed = seed
        self._orders: dict[Domain, tuple[int, np.ndarray]] = {}

    def draw(self, domain: Domain, step: int) -> Samples:
        inputs: Inputs = getattr(self.data, domain)
        positions = np.arange(step * self._batch_size, (step + 1) * self._batch_size)
        passes, offsets = np.divmod(positions, len(inputs))
        index = np.concatenate(
            [
                self._order(domain, number, len(inputs))[offsets[passes == number]]
                for number in range(passes[0], passes[-1] + 1)
            ]
        )
        rng = np.random.default_rng([self._seed, domain.number, 1, step])
        return inputs.draw(domain, index, rng)

    def _order(self, domain: Domain, number: int, size: int) -> np.ndarray:
        if domain not in self._orders or self._orders[domain][0] != number:
            rng = np.random.default_rng([self._seed, domain.number, 0, number])
            self._orders[domain] = number, rng.permutation(size)
        return self._orders[domain][1]


class Batch:
    """One step's images. A domain is read only if the method asks for it."""

    def __init__(self, sampler: Sampler, step: int) -> None:
        self._sampler = sampler
        self._step = step

    @cached_property
    def source(self) -> Samples:
        return self._sampler.draw(Domain.SOURCE, self._step)

    @cached_property
    def target(self) -> Samples:
        return self._sampler.draw(Domain.TARGET, self._step)

    @cached_property
    def source_labels(self) -> Tensor:
        return self.source.take(self._sampler.data.source_labels)
