"""Predictions from a bundle."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np
import PIL.Image
import torch

from cotea_core.data.images import draw
from cotea_core.data.images.load import Decoded, Size, load_image
from cotea_core.errors import CoteaError
from cotea_core.inference.bundle import Bundle
from cotea_core.inference.validate import unpack_checked
from cotea_core.networks.device import (
    DeviceChoice,
    best_device,
    explaining_out_of_memory,
    use_threads,
)
from cotea_core.schemas.bundle import INFO_FILE, Precision
from cotea_core.schemas.predictions import MaskPrediction, Prediction
from cotea_core.tasks import TASKS

Image = bytes | Path | str
Answer = Prediction | MaskPrediction
Item = TypeVar("Item")

_explaining_out_of_memory = explaining_out_of_memory(
    "Predicting", "use a smaller model or another device"
)


class Predictor:
    """A model from a bundle's folder or zip. Threads may share it."""

    @_explaining_out_of_memory
    def __init__(
        self, bundle: Path | str, threads: int | None = None, device: DeviceChoice = "auto"
    ) -> None:
        use_threads(threads)
        self.device = best_device(device)
        self._bundle = _load(Path(bundle), self.device)
        self.info = self._bundle.info
        self.batch_size = self._bundle.batch_size

    @property
    def precision(self) -> Precision:
        """On this machine."""
        return self._bundle.runtime.precision

    def predict(self, images: Iterable[Image], *, overlay: bool = False) -> list[Answer]:
        """`overlay` adds each mask in colour over its image."""
        if isinstance(images, Image):
            raise TypeError("predict takes a list of images. For one, write predict([image]).")
        answers = []
        for group in _groups(images, self.batch_size):
            decoded = [self.decode(image) for image in group]
            answers += [
                self.answer(output, each.size, image if overlay else None)
                for image, each, output in zip(group, decoded, self.outputs(decoded), strict=True)
            ]
        return answers

    def decode(self, image: Image) -> Decoded:
        return self._load_image(image, self.info.architecture.input_size)

    @_explaining_out_of_memory
    def outputs(self, images: Sequence[Decoded]) -> np.ndarray:
        """What the task keeps of each image's logits."""
        return self._bundle.outputs(np.stack([each.pixels for each in images]))

    def answer(self, output: np.ndarray, size: Size, under: Image | None = None) -> Answer:
        """For an image of `size`. A mask is also laid over the image `under`, if there is one."""
        answers = TASKS[self.info.task].postprocessor
        answer = answers.decode(output, self.info.classes, size)
        if under is not None and isinstance(answer, MaskPrediction):
            mask = np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(answer.mask))))
            answer.overlay = draw.png_text(draw.overlay(self._load_image(under, size).pixels, mask))
        return answer

    @_explaining_out_of_memory
    def warm_up(self) -> None:
        """Compiles now what the first calls would otherwise wait for."""
        self._bundle.warm_up()

    def _load_image(self, image: Image, size: Size) -> Decoded:
        source = Path(image) if isinstance(image, str) else image
        return load_image(source, size, self.info.value_ranges)


def _load(bundle: Path, device: torch.device) -> Bundle:
    if (bundle / INFO_FILE).is_file():
        return Bundle(bundle, device)
    if not bundle.is_file():
        message = f"{bundle.name!r} is neither a bundle's zip nor a folder with {INFO_FILE}."
        raise CoteaError("invalid_bundle", message)
    with TemporaryDirectory() as folder:
        unpack_checked(bundle, Path(folder))
        return Bundle(Path(folder), device)


def _groups(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while group := list(islice(remaining, size)):
        yield group
