"""What turns decoded images into the rows that a later stage reads."""

from typing import Protocol

import numpy as np

from cotea_core.data.images import Size
from cotea_core.data.splits import SplitName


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
