"""Running a job's images through its frozen layers, in the fastest precision that suits them."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save
from torch import nn

from cotea_core.data.dataset.feature_cache import CacheLookup, FeatureCache, cache_key
from cotea_core.data.dataset.index import DatasetIndex
from cotea_core.data.images.load import Size, load_image
from cotea_core.inference.bundle import load_model
from cotea_core.networks.network import NetworkBuilder
from cotea_core.pipeline.plan import Role
from cotea_core.runtime.calibration_images import calibration_images
from cotea_core.runtime.compiled_model import CompiledModel, FrozenLayers
from cotea_core.runtime.onnx_trace import Untraceable
from cotea_core.runtime.quantise import Scales, calibrate
from cotea_core.runtime.select import fp32_runtime, passed_trial, training_runtime
from cotea_core.schemas.bundle import Architecture, Runtime, read_bundle_info
from cotea_core.schemas.data_summary import ValueRanges
from cotea_core.schemas.splits import TRAINING_SPLITS, Split
from cotea_core.stages import StageContext
from cotea_core.tasks.base import Task

# Part of the cache's keys: raise it when frozen layers or their calibration give other values.
_FEATURES_VERSION = 2

_SAMPLE_IMAGES = 12
# This is relative to the spread of a domain's features. On photos int8 errs by 0.1 to 0.2.
_MOST_ERROR = 0.25

log = logging.getLogger(__name__)


class PixelEncoder:
    """Keeps the pixels, `crop_margin` times as large in the training splits, for random crops."""

    cacheable = False

    def __init__(self, architecture: Architecture, crop_margin: float) -> None:
        self.name = f"pixels-{architecture.input_name}"
        self.scales: Scales = {}
        self._architecture, self._crop_margin = architecture, crop_margin

    def size(self, split: Split) -> Size:
        height, width = self._architecture.input_size
        margin = self._crop_margin if split.role == "train" else 1
        return round(height * margin), round(width * margin)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return pixels

    def from_files(self, contents: Sequence[bytes], ranges: ValueRanges | None) -> np.ndarray:
        """Decodes the files as a served model would, with no margin."""
        return _decode(contents, self._architecture.input_size, ranges)


class FrozenLayersEncoder:
    """Gives the output of a backbone's frozen layers."""

    cacheable = True

    def __init__(
        self,
        networks: NetworkBuilder,
        architecture: Architecture,
        runtime: Runtime,
        cache: FeatureCache | None,
    ) -> None:
        self._networks = networks
        self._architecture, self._runtime, self._cache = architecture, runtime, cache
        layers = f"{architecture.input_name}-top{architecture.trainable_blocks}"
        self.name = f"{architecture.backbone}-{layers}-v{_FEATURES_VERSION}-{_label(runtime)}"
        self.scales: Scales = {}
        if runtime.precision == "int8":
            stored = self._stored_scales()
            self.scales, self.name = load(stored), f"{self.name}-{_digest(stored).hex()[:16]}"

    def size(self, split: Split) -> Size:
        return self._architecture.input_size

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self.compiled(pixels)

    def from_files(self, contents: Sequence[bytes], ranges: ValueRanges | None) -> np.ndarray:
        size = self._architecture.input_size
        keys = {each: cache_key(self, _digest(each), ranges) for each in contents}
        rows = CacheLookup(self._cache, keys).get_or_compute(
            lambda misses: self(_decode(misses, size, ranges))
        )
        return np.stack([rows[each] for each in contents])

    @cached_property
    def _layers(self) -> nn.Module:
        # The weights are loaded on first use, so never when every image is cached.
        return self._networks.split_backbone(self._architecture, pretrained=True)[0].eval()

    @cached_property
    def compiled(self) -> FrozenLayers:
        return FrozenLayers(self._layers, self._architecture, self._runtime, self.scales)

    def _stored_scales(self) -> bytes:
        def compute(_: object) -> list[np.ndarray]:
            images = calibration_images(self._architecture.input_size)
            scales = calibrate(self._layers, (torch.tensor(each[None]) for each in images))
            return [np.frombuffer(save(scales), np.uint8)]

        lookup = CacheLookup(self._cache, {"scales": _digest(f"scales/{self.name}".encode())})
        return lookup.get_or_compute(compute)["scales"].tobytes()


InputEncoder = FrozenLayersEncoder | PixelEncoder


class StoredModelEncoder:
    """Gives a stored model's outputs as it serves them, in the order of its own classes."""

    cacheable = True

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.info = info = read_bundle_info(folder)
        trial = passed_trial(info.served, info.architecture, device)
        runtime = trial.runtime if trial else fp32_runtime(info.architecture, device)
        model = _digest(info.model_dump_json(exclude={"provenance"}).encode()).hex()[:32]
        self.name = f"model-{model}-{_label(runtime)}"
        self._folder = folder
        self._device = device

    def size(self, split: Split) -> Size:
        return self.info.architecture.input_size

    @cached_property
    def _model(self) -> CompiledModel:
        return load_model(self._folder, self.info, self._device)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self._model.outputs(pixels)


def encoder_for(
    architecture: Architecture, runtime: Runtime, cache: FeatureCache | None, task: Task
) -> InputEncoder:
    if architecture.trains_all_layers:
        return PixelEncoder(architecture, task.crop_margin)
    return FrozenLayersEncoder(task.networks, architecture, runtime, cache)


def choose_encoders(
    architectures: Mapping[Role, Architecture],
    task: Task,
    dataset: DatasetIndex,
    device: torch.device,
    cache: FeatureCache | None,
) -> dict[Role, InputEncoder]:
    """Gives each role's encoder, in int8 only if that is accurate on a sample of each domain."""

    def encoders(*, int8: bool) -> dict[Architecture, InputEncoder]:
        chosen = {}
        for each in set(architectures.values()):
            # Among the tokens below trained blocks are a few huge ones, which int8 clips.
            runtime = training_runtime(each, device, int8=int8 and each.trainable_blocks == 0)
            chosen[each] = encoder_for(each, runtime, cache, task)
        return chosen

    chosen = encoders(int8=task.postprocessor.precision_rule.allows_int8 and not dataset.will_fail)
    if not all(
        _int8_suits(
            int8,
            FrozenLayersEncoder(task.networks, each, fp32_runtime(each, device), cache),
            dataset,
            cache,
        )
        for each, int8 in chosen.items()
        if isinstance(int8, FrozenLayersEncoder) and int8.scales
    ):
        log.info("int8 does not suit this backbone or these images")
        chosen = encoders(int8=False)
    return {role: chosen[each] for role, each in architectures.items()}


def _int8_suits(
    int8: FrozenLayersEncoder,
    fp32: FrozenLayersEncoder,
    dataset: DatasetIndex,
    cache: FeatureCache | None,
) -> bool:
    """Whether the int8 layers compile, and keep the differences among each domain's images."""
    ranges, entries = dataset.value_ranges, dataset.readable(*dataset.entries)
    try:
        for sample in filter(None, (dataset.sample(it, _SAMPLE_IMAGES) for it in TRAINING_SPLITS)):
            rows, expected = (
                it.from_files(sample, ranges).astype(np.float32) for it in (int8, fp32)
            )
            spread = np.linalg.norm(expected - expected.mean(0))
            if spread and not np.linalg.norm(rows - expected) <= _MOST_ERROR * spread:
                return False
        # The samples may be cached though the layers no longer compile, as after an upgrade.
        if cache and not cache.holds(cache_key(int8, each.digest, ranges) for each in entries):
            for content in dataset.sample(Split.SOURCE_TRAIN, 1):
                int8.compiled(_decode([content], int8.size(Split.SOURCE_TRAIN), ranges))
    except Untraceable:
        return False
    return True


def open_cache(context: StageContext) -> AbstractContextManager[FeatureCache | None]:
    folder = context.cache_folder
    return FeatureCache(folder, context.cache_bytes) if folder else nullcontext()


def _label(runtime: Runtime) -> str:
    """Names a runtime in cache keys. In fp32, all engines and devices give the same rows."""
    parts = map(str, runtime.model_dump().values())
    return "fp32" if runtime.precision == "fp32" else "-".join(parts)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _decode(contents: Sequence[bytes], size: Size, ranges: ValueRanges | None) -> np.ndarray:
    with ThreadPoolExecutor(torch.get_num_threads(), "decode") as pool:
        return np.stack(
            list(pool.map(lambda each: load_image(each, size, ranges).pixels, contents))
        )
