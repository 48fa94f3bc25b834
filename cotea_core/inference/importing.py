"""Opening a bundle's zip that anyone may have written. It holds numbers and names, never code."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import timm
import torch
from pydantic import ValidationError
from safetensors import safe_open

from cotea_core.errors import CoteaError
from cotea_core.inference.bundle import Bundle, Layers, weights_digest
from cotea_core.inference.bundle_info import (
    INFO_FILE,
    SCALES_FILE,
    WEIGHTS_FILE,
    BundleInfo,
    read_bundle_info,
)
from cotea_core.inference.bundle_zip import extract_bundle, invalid_bundle

# Twice what a job may ask for, since sizes are rounded to whole patches.
_LONGEST_SIDE = 4096
_MOST_MASK_CLASSES = 255


def unpack_bundle(archive: Path, folder: Path) -> BundleInfo:
    """Fills `folder`, and proves that the model predicts. A failure leaves nothing in it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        info = unpack_checked(archive, folder)
        with _blaming_the_bundle("Its network does not run."):
            grey = np.full((1, *info.architecture.input_size, 3), 128, np.uint8)
            Bundle(folder, torch.device("cpu")).outputs(grey)
    except BaseException:
        for name in (INFO_FILE, SCALES_FILE, WEIGHTS_FILE):
            (folder / name).unlink(missing_ok=True)
        raise
    return info


def unpack_checked(archive: Path, folder: Path) -> BundleInfo:
    """After this, building the network takes no more memory than its weights' file."""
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
        _check_weights(folder, info)
    return info


def _check_description(info: BundleInfo) -> None:
    architecture, classes = info.architecture, info.classes
    # With a prefix, timm would read a folder or download a configuration.
    if ":" in architecture.backbone or not timm.is_model(architecture.backbone):
        raise invalid_bundle(f"timm has no backbone {architecture.backbone[:100]!r}.")
    sides = (architecture.image_size, *architecture.input_size)
    if not all(0 < side <= _LONGEST_SIDE for side in sides):
        raise invalid_bundle("Its image size is out of range.")
    if (info.task == "segmentation") != bool(architecture.grid):
        raise invalid_bundle("Its network is for another task.")
    most = _MOST_MASK_CLASSES if architecture.grid else math.inf
    if not 2 <= len(set(classes)) == len(classes) <= most:
        raise invalid_bundle("Its classes are too few, too many or repeated.")


def _check_weights(folder: Path, info: BundleInfo) -> None:
    with torch.device("meta"):
        expected = Layers(info.architecture, len(info.classes), pretrained=False).state_dict()
    with safe_open(folder / WEIGHTS_FILE, "pt") as weights:
        if set(weights.keys()) != expected.keys():
            raise ValueError("The names differ.")
        for name, like in expected.items():
            weight = weights.get_tensor(name)
            if (weight.shape, weight.dtype) != (like.shape, like.dtype):
                raise ValueError(f"{name} has another shape or type.")
            if not weight.isfinite().all():
                raise invalid_bundle("Its weights are not all finite.")


@contextmanager
def _blaming_the_bundle(cause: str) -> Iterator[None]:
    try:
        yield
    except (CoteaError, MemoryError, OSError):
        raise
    except Exception as error:  # timm, torch and safetensors each raise their own kinds.
        raise invalid_bundle(cause) from error
