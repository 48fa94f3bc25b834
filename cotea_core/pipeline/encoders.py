"""What `prepare` computes from each decoded image."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save
from torch import nn

from cotea_core.data.cache import TrunkCache
from cotea_core.data.encoder import cache_key
from cotea_core.data.images import Size, load_image
from cotea_core.data.splits import SplitName
from cotea_core.data.value_ranges import ValueRanges
from cotea_core.inference.bundle import Bundle
from cotea_core.inference.bundle_info import Runtime, read_bundle_info
from cotea_core.inference.collages import collages
from cotea_core.inference.halves import Trunk
from cotea_core.inference.int8 import Scales, calibrate
from cotea_core.inference.runtimes import exact_runtime, gated_trial
from cotea_core.networks.architecture import Architecture
from cotea_core.networks.backbones import cut_backbone
from cotea_core.stages import StageContext

# The paper resizes to 256 pixels and crops 224.
_CROP_MARGIN = 256 / 224
# Part of the cache's keys: raise it whenever a trunk or its calibration would give other values.
_TRUNK_VERSION = 2


class PixelEncoder:
    """Keeps the pixels, with a margin for random crops in the training splits."""

    cacheable = False

    def __init__(self, architecture: Architecture) -> None:
        self.name = f"pixels-{_shape(architecture)}"
        self.scales: Scales = {}
        self._architecture = architecture

    def size(self, split: SplitName) -> Size:
        if self._architecture.grid or not split.endswith("train"):
            return self._architecture.input_size
        side = round(self._architecture.image_size * _CROP_MARGIN)
        return side, side

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return pixels

    def from_files(self, contents: Sequence[bytes], ranges: ValueRanges | None) -> np.ndarray:
        """As a served model sees them."""
        return _decode(contents, self._architecture.input_size, ranges)


class TrunkEncoder:
    cacheable = True

    def __init__(
        self, architecture: Architecture, runtime: Runtime, cache: TrunkCache | None
    ) -> None:
        self._architecture, self._runtime, self._cache = architecture, runtime, cache
        cut = f"{_shape(architecture)}-top{architecture.trainable_blocks}"
        self.name = f"{architecture.backbone}-{cut}-v{_TRUNK_VERSION}-{_label(runtime)}"
        self.scales: Scales = {}
        if runtime.precision == "int8":
            stored = self._stored_scales()
            self.scales, self.name = load(stored), f"{self.name}-{_digest(stored).hex()[:16]}"

    def size(self, split: SplitName) -> Size:
        return self._architecture.input_size

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self._trunk(pixels)

    def from_files(self, contents: Sequence[bytes], ranges: ValueRanges | None) -> np.ndarray:
        keys = [cache_key(self, _digest(each), ranges) for each in contents]
        rows = self._cache.get(keys) if self._cache else {}
        if new := {key: each for key, each in zip(keys, contents, strict=True) if key not in rows}:
            pixels = _decode(list(new.values()), self._architecture.input_size, ranges)
            encoded = dict(zip(new, self(pixels), strict=True))
            if self._cache:
                self._cache.put(encoded)
            rows |= encoded
        return np.stack([rows[key] for key in keys])

    @cached_property
    def _layers(self) -> nn.Module:
        # Loaded on first use: when every image is cached there is none.
        return cut_backbone(self._architecture, pretrained=True)[0].eval()

    @cached_property
    def _trunk(self) -> Trunk:
        return Trunk(self._layers, self._architecture, self._runtime, self.scales)

    def _stored_scales(self) -> bytes:
        key = _digest(f"scales/{self.name}".encode())
        if self._cache and (found := self._cache.get([key])):
            return found[key].tobytes()
        images = (torch.tensor(each[None]) for each in collages(self._architecture.input_size))
        stored = save(calibrate(self._layers, images))
        if self._cache:
            self._cache.put({key: np.frombuffer(stored, np.uint8)})
        return stored


TrunkOrPixels = TrunkEncoder | PixelEncoder


class StoredModelEncoder:
    """Gives a stored model's outputs as it serves them, in the order of its own classes."""

    cacheable = True

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.info = info = read_bundle_info(folder)
        trial = gated_trial(info.served, info.architecture, device)
        runtime = trial.runtime if trial else exact_runtime(info.architecture, device)
        model = _digest(info.model_dump_json(exclude={"provenance"}).encode()).hex()[:32]
        self.name = f"model-{model}-{_label(runtime)}"
        self._folder = folder
        self._device = device

    def size(self, split: SplitName) -> Size:
        return self.info.architecture.input_size

    @cached_property
    def _bundle(self) -> Bundle:
        return Bundle(self._folder, self._device)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self._bundle.outputs(pixels)


def encoder_for(
    architecture: Architecture, runtime: Runtime, cache: TrunkCache | None
) -> TrunkOrPixels:
    if architecture.cut_at_pixels:
        return PixelEncoder(architecture)
    return TrunkEncoder(architecture, runtime, cache)


def open_cache(context: StageContext) -> AbstractContextManager[TrunkCache | None]:
    folder = context.cache_folder
    return TrunkCache(folder, context.cache_bytes) if folder else nullcontext()


def _label(runtime: Runtime) -> str:
    """In fp32, all engines and devices give the same."""
    parts = map(str, runtime.model_dump().values())
    return "fp32" if runtime.precision == "fp32" else "-".join(parts)


def _shape(architecture: Architecture) -> str:
    grid = architecture.grid
    return f"{grid.rows}x{grid.columns}x{grid.cell}" if grid else str(architecture.image_size)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _decode(contents: Sequence[bytes], size: Size, ranges: ValueRanges | None) -> np.ndarray:
    with ThreadPoolExecutor(torch.get_num_threads(), "decode") as pool:
        return np.stack(
            list(pool.map(lambda each: load_image(each, size, ranges).pixels, contents))
        )
