"""What turns decoded images into the rows that a later stage reads."""

import hashlib
from typing import Protocol

import numpy as np

from cotea_core.data.images import LOADER_VERSION, Size
from cotea_core.data.splits import SplitName
from cotea_core.data.value_ranges import ValueRanges


class Encoder(Protocol):
    @property
    def name(self) -> str:
        """File-safe, and unique to what the encoder computes: it is part of the cache's key."""

    @property
    def cacheable(self) -> bool:
        """Whether later jobs may reuse its rows. If so, it has one size for all splits."""

    def size(self, split: SplitName) -> Size:
        """Of the images that it takes."""

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """From N x height x width x 3 uint8 to N rows of any one shape and dtype."""


def cache_key(encoder: Encoder, digest: bytes, ranges: ValueRanges | None) -> bytes:
    """`digest` is the SHA-256 of the image's file."""
    recipe = f"{LOADER_VERSION}/{encoder.name}/{ranges and ranges.model_dump_json()}"
    # The content comes first: rows are visited in its order, and so then is the cache's index.
    return digest + hashlib.sha256(recipe.encode()).digest()[:16]
