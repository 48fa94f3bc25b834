"""Everything needed to build a network again. No torch."""

from typing import Literal

from pydantic import BaseModel

from cotea_core.presets import TrainableBlocks


class Architecture(BaseModel, frozen=True):
    backbone: str
    image_size: int
    trainable_blocks: TrainableBlocks
    """0 cuts above the backbone, "all" at the pixels."""
    width: int
    """Of the backbone's pooled features."""
    neck: Literal["mlp", "none"]

    @property
    def cut_at_pixels(self) -> bool:
        return self.trainable_blocks == "all"

    @property
    def input_size(self) -> tuple[int, int]:
        return self.image_size, self.image_size
