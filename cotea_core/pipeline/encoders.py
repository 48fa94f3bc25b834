"""What `prepare` computes from each decoded image."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from cotea_core.data.images import Size
from cotea_core.data.splits import SplitName
from cotea_core.hardware import gains_from_bf16, inference_chunk
from cotea_core.inference.bundle import Bundle
from cotea_core.inference.bundle_info import read_bundle_info
from cotea_core.networks.architecture import Architecture
from cotea_core.networks.backbones import cut_backbone
from cotea_core.networks.trunk import Trunk
from cotea_core.tasks.answers import ANSWERS
from cotea_core.training.batches import to_device

# The paper resizes to 256 pixels and crops 224.
_CROP_MARGIN = 256 / 224


def _precision(device: torch.device) -> str:
    return f"{device.type}-{'bf16' if gains_from_bf16(device) else 'fp32'}"


def _shape(architecture: Architecture) -> str:
    grid = architecture.grid
    return f"{grid.rows}x{grid.columns}x{grid.cell}" if grid else str(architecture.image_size)


class PixelEncoder:
    """Keeps the pixels, with a margin for random crops in the training splits."""

    cacheable = False

    def __init__(self, architecture: Architecture) -> None:
        self.name = f"pixels-{_shape(architecture)}"
        self._architecture = architecture

    def size(self, split: SplitName) -> Size:
        if self._architecture.grid or not split.endswith("train"):
            return self._architecture.input_size
        side = round(self._architecture.image_size * _CROP_MARGIN)
        return side, side

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return pixels


class TrunkEncoder:
    cacheable = True

    def __init__(self, architecture: Architecture, device: torch.device) -> None:
        cut = f"{_shape(architecture)}-top{architecture.trainable_blocks}"
        self.name = f"{architecture.backbone}-{cut}-{_precision(device)}"
        self._architecture = architecture
        self._device = device

    def size(self, split: SplitName) -> Size:
        return self._architecture.input_size

    @cached_property
    def _trunk(self) -> Trunk:
        # Loaded on first use: when every image is cached there is none.
        layers, _ = cut_backbone(self._architecture, pretrained=True)
        return Trunk(layers, self._architecture, self._device)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        chunk = inference_chunk(self._device, self._architecture.image_size)
        parts = to_device(pixels, self._device).split(chunk)
        return torch.cat([self._trunk(part) for part in parts]).cpu().numpy()


class StoredModelEncoder:
    """Gives a stored model's logits, in the order of its own classes."""

    cacheable = True

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.info = read_bundle_info(folder)
        self.name = f"model-{self.info.weights_sha256[:32]}-{_precision(device)}"
        self._folder = folder
        self._device = device

    def size(self, split: SplitName) -> Size:
        return self.info.architecture.input_size

    @cached_property
    def _bundle(self) -> Bundle:
        return Bundle(self._folder, self._device)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return ANSWERS[self.info.task].keep(self._bundle.logits(pixels).numpy())


def encoder_for(architecture: Architecture, device: torch.device) -> PixelEncoder | TrunkEncoder:
    if architecture.cut_at_pixels:
        return PixelEncoder(architecture)
    return TrunkEncoder(architecture, device)
