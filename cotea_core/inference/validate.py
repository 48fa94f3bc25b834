"""Opening a bundle's zip that anyone may have written. It holds numbers and names, never code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import timm
import torch
from pydantic import ValidationError
from safetensors import safe_open
from safetensors.torch import load_file

from cotea_core.errors import CoteaError
from cotea_core.inference.bundle import Layers, load_model, weights_digest
from cotea_core.inference.bundle_zip import extract_bundle, invalid_bundle
from cotea_core.runtime.compiled_model import CompiledModel
from cotea_core.schemas.bundle import (
    FINGERPRINTS_FILE,
    INFO_FILE,
    SCALES_FILE,
    WEIGHTS_FILE,
    BundleInfo,
    read_bundle_info,
)
from cotea_core.tasks import TASKS

# What a job may ask for, and room for its rounding to whole patches or cells.
_LONGEST_SIDE = 2048 + 64


def unpack_bundle(archive: Path, folder: Path) -> BundleInfo:
    """Fills `folder`, and proves that the model predicts. A failure leaves nothing in it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        info = unpack_checked(archive, folder)
        with _blaming_the_bundle("Its network does not run."):
            _try_out(load_model(folder, info, torch.device("cpu")))
    except BaseException:
        for name in (INFO_FILE, SCALES_FILE, WEIGHTS_FILE, FINGERPRINTS_FILE):
            (folder / name).unlink(missing_ok=True)
        raise
    return info


def unpack_checked(archive: Path, folder: Path) -> BundleInfo:
    """Extracts and checks a bundle, whose network then needs no more memory than its weights."""
    extract_bundle(archive, folder)
    try:
        info = read_bundle_info(folder)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))[:100] or "the start"
        raise invalid_bundle(f"Its {INFO_FILE} is wrong at {place}.") from error
    _check_description(info)
    if weights_digest(folder) != info.weights_sha256:
        raise invalid_bundle("Its weights do not match their checksum.")
    with _blaming_the_bundle("Its weights do not fit the network that it describes."):
        with torch.device("meta"):
            layers = Layers(
                TASKS[info.task].networks, info.architecture, len(info.classes), pretrained=False
            )
        _check_weights(folder, layers)
    if (folder / SCALES_FILE).exists():
        with _blaming_the_bundle("Its int8 scales do not fit its network, or are out of range."):
            _check_scales(folder, layers)
    return info


def _try_out(model: CompiledModel) -> None:
    """Warms up and predicts, so that a model too large to serve fails here, not in a server."""
    model.warm_up()
    grey = np.full((1, *model.architecture.input_size, 3), 128, np.uint8)
    with np.errstate(invalid="raise"):  # A segmenter's outputs are cast to bytes, which hide NaN.
        if not np.isfinite(model.outputs(grey)).all():
            raise ValueError("Its outputs are not all finite.")


def _check_description(info: BundleInfo) -> None:
    architecture, classes = info.architecture, info.classes
    limits = TASKS[info.task].bundle_limits
    # With a prefix, timm would read a folder or download a configuration.
    if ":" in architecture.backbone or not timm.is_model(architecture.backbone):
        raise invalid_bundle(f"timm has no backbone {architecture.backbone[:100]!r}.")
    sides = (architecture.image_size, *architecture.input_size)
    if not all(0 < side <= _LONGEST_SIDE for side in sides):
        raise invalid_bundle("Its image size is out of range.")
    if not limits.accepts(architecture):
        raise invalid_bundle("Its network is for another task.")
    if not 2 <= len(set(classes)) == len(classes) <= limits.max_classes:
        raise invalid_bundle("Its classes are too few, too many or repeated.")
    indices = {*range(len(classes)), *limits.ignored_labels}
    tables = (info.coding.numbers, info.coding.colours, info.coding.mapped or {})
    if not all(indices.issuperset(table.values()) for table in tables):
        raise invalid_bundle("Its coding names a class that it lacks.")


def _check_weights(folder: Path, layers: Layers) -> None:
    expected = layers.state_dict()
    with safe_open(folder / WEIGHTS_FILE, "pt") as weights:
        if set(weights.keys()) != expected.keys():
            raise ValueError("The names differ.")
        for name, like in expected.items():
            weight = weights.get_tensor(name)
            if (weight.shape, weight.dtype) != (like.shape, like.dtype):
                raise ValueError(f"{name} has another shape or type.")
            if not weight.isfinite().all():
                raise invalid_bundle("Its weights are not all finite.")


def _check_scales(folder: Path, layers: Layers) -> None:
    parts = {"trunk": layers.trunk, "top": layers.top.body}
    for key, scale in load_file(folder / SCALES_FILE).items():
        part, _, name = key.partition(":")
        channels = parts[part].get_submodule(name).get_parameter("weight").shape[1]
        if scale.shape != (3, channels) or not (scale.isfinite().all() and (scale[0] > 0).all()):
            raise ValueError(f"{key} has another shape, or is out of range.")


@contextmanager
def _blaming_the_bundle(cause: str) -> Iterator[None]:
    try:
        yield
    except (CoteaError, MemoryError, OSError):
        raise
    except Exception as error:  # timm, torch and safetensors each raise their own kinds.
        raise invalid_bundle(cause) from error
