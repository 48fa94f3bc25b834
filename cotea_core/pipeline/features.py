"""Running a job's images through its frozen layers, in the fastest precision that suits them."""

import hashlib
import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save
from torch import nn

from cotea_core.data.dataset.feature_cache import Encoder, FeatureCache, cache_key
from cotea_core.data.dataset.prepare import prepare_data
from cotea_core.data.images.load import Size, load_image
from cotea_core.inference.bundle import load_model
from cotea_core.networks.backbones import cut_backbone
from cotea_core.pipeline.artifacts import Stage
from cotea_core.pipeline.plan import Role
from cotea_core.runtime.calibration_images import calibration_images
from cotea_core.runtime.compiled_model import CompiledModel, FrozenLayers
from cotea_core.runtime.onnx_trace import Untraceable
from cotea_core.runtime.quantise import Scales, calibrate
from cotea_core.runtime.select import exact_runtime, gated_trial, training_runtime
from cotea_core.schemas.bundle import Architecture, Runtime, read_bundle_info
from cotea_core.schemas.data_summary import ValueRanges
from cotea_core.schemas.splits import SplitName
from cotea_core.spec import JobSpec
from cotea_core.stages import StageContext
from cotea_core.tasks import TASKS

# The paper resizes to 256 pixels and crops 224.
_CROP_MARGIN = 256 / 224
# Part of the cache's keys: raise it whenever a trunk or its calibration would give other values.
_TRUNK_VERSION = 2

_SAMPLE = 12
# Of the differences between one domain's images. On photos and drawings int8 errs by 0.1 to 0.2.
_MOST_ERROR = 0.25

log = logging.getLogger(__name__)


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
        self, architecture: Architecture, runtime: Runtime, cache: FeatureCache | None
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
    def _trunk(self) -> FrozenLayers:
        return FrozenLayers(self._layers, self._architecture, self._runtime, self.scales)

    def _stored_scales(self) -> bytes:
        key = _digest(f"scales/{self.name}".encode())
        if self._cache and (found := self._cache.get([key])):
            return found[key].tobytes()
        images = (
            torch.tensor(each[None]) for each in calibration_images(self._architecture.input_size)
        )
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
    def _model(self) -> CompiledModel:
        return load_model(self._folder, self.info, self._device)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self._model.outputs(pixels)


def encoder_for(
    architecture: Architecture, runtime: Runtime, cache: FeatureCache | None
) -> TrunkOrPixels:
    if architecture.cut_at_pixels:
        return PixelEncoder(architecture)
    return TrunkEncoder(architecture, runtime, cache)


def open_cache(context: StageContext) -> AbstractContextManager[FeatureCache | None]:
    folder = context.cache_folder
    return FeatureCache(folder, context.cache_bytes) if folder else nullcontext()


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


class _Blurred(Exception):
    """int8 loses too much of what tells these images apart."""


def encode_data(
    stage: Stage,
    spec: JobSpec,
    architectures: Mapping[Role, Architecture],
    others: Iterable[StoredModelEncoder],
) -> dict[Role, str]:
    """Fills the stage's folder, and says under which name each role's inputs are stored."""
    others = list(others)
    progress = stage.progress

    def encode(cache: FeatureCache | None, *, int8: bool) -> dict[Role, str]:
        trunks = {}
        for each in set(architectures.values()):
            # Among the tokens below trained blocks are a few huge ones, which int8 clips.
            runtime = training_runtime(each, stage.device, int8=int8 and each.trainable_blocks == 0)
            trunks[each] = encoder_for(each, runtime, cache)
        pairs = [
            (trunk, encoder_for(each, exact_runtime(each, stage.device), cache))
            for each, trunk in trunks.items()
            if trunk.scales
        ]
        encoders: list[Encoder] = [*trunks.values(), *others]
        prepare_data(
            spec,
            stage.context.access,
            list({encoder.name: encoder for encoder in encoders}.values()),
            stage.output,
            cache=cache,
            threads=torch.get_num_threads(),
            progress=progress,
            preview=partial(_compare, pairs) if pairs else None,
            own_ranges={each.name: each.info.value_ranges for each in others},
        )
        return {role: trunks[each].name for role, each in architectures.items()}

    with open_cache(stage.context) as cache:
        try:
            return encode(cache, int8=TASKS[spec.task].postprocessor.precision_rule.allows_int8)
        except (Untraceable, _Blurred):
            log.info("int8 does not suit this backbone or these images")
        shutil.rmtree(stage.output)
        return encode(cache, int8=False)


def _compare(
    pairs: Iterable[tuple[TrunkOrPixels, TrunkOrPixels]],
    files: Iterator[bytes],
    ranges: ValueRanges,
) -> None:
    """Raises if a trunk's rows for some of a domain's files lie too far from its exact twin's."""
    if not (sample := list(islice(files, _SAMPLE))):
        return
    for pair in pairs:
        rows, expected = (each.from_files(sample, ranges).astype(np.float32) for each in pair)
        spread = np.linalg.norm(expected - expected.mean(0))
        if spread and not np.linalg.norm(rows - expected) <= _MOST_ERROR * spread:
            raise _Blurred
