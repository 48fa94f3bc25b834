"""Predictions from a bundle."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice, tee
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np
import torch

from cotea_core.data.images.load import Decoded, Size, load_image
from cotea_core.errors import CoteaError
from cotea_core.inference.bundle import load_model
from cotea_core.inference.validate import unpack_checked
from cotea_core.networks.device import (
    DeviceChoice,
    best_device,
    explaining_out_of_memory,
    use_threads,
)
from cotea_core.runtime.compiled_model import CompiledModel
from cotea_core.schemas.bundle import INFO_FILE, BundleInfo, Precision, read_bundle_info
from cotea_core.schemas.predictions import AnyPrediction
from cotea_core.tasks import TASKS
from cotea_core.tasks.outputs import ImageOutput

Image = bytes | Path | str
ImageOrReader = Image | Callable[[], bytes]
Result = TypeVar("Result")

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
        self.info, self._model = _load(Path(bundle), self.device)
        self.batch_size, self._threads = self._model.batch_size, torch.get_num_threads()
        self._postprocessor = TASKS[self.info.task].postprocessor

    @property
    def precision(self) -> Precision:
        """The precision in which this machine runs the model."""
        return self._model.runtime.precision

    def predict(self, images: Iterable[Image], *, overlay: bool = False) -> list[AnyPrediction]:
        """Raises at an unreadable image. `overlay` adds each mask in colour over its image."""
        predictions = []
        for result in self.predict_each(images, overlay=overlay):
            if isinstance(result, CoteaError):
                raise result
            predictions.append(result)
        return predictions

    def predict_each(
        self, images: Iterable[Image], *, overlay: bool = False
    ) -> Iterator[AnyPrediction | CoteaError]:
        """Yields each image's prediction, in order, or the error that says why it has none."""
        if isinstance(images, Image):
            raise TypeError("predict takes a list of images. For one, write predict([image]).")
        images, unders = tee(images)
        for output, under in zip(self.outputs_each(images), unders, strict=True):
            if isinstance(output, CoteaError):
                yield output
            else:
                yield _or_error(self.prediction, output, under if overlay else None)

    def outputs_each(self, images: Iterable[ImageOrReader]) -> Iterator[ImageOutput | CoteaError]:
        """Decodes and runs a batch at a time. This is the loop of `predict_each` and scoring."""
        remaining = iter(images)
        with ThreadPoolExecutor(self._threads, "decode") as pool:
            while batch := list(islice(remaining, self.batch_size)):
                decoded = list(pool.map(partial(_or_error, self.decode), batch))
                readable = [each for each in decoded if isinstance(each, Decoded)]
                outputs = iter(self.outputs(readable) if readable else ())
                yield from (
                    next(outputs) if isinstance(each, Decoded) else each for each in decoded
                )

    def decode(self, image: ImageOrReader, size: Size | None = None) -> Decoded:
        """Reads an image at `size`, which by default is the network's."""
        source = image() if callable(image) else Path(image) if isinstance(image, str) else image
        return load_image(source, size or self.info.architecture.input_size, self.info.value_ranges)

    @_explaining_out_of_memory
    def outputs(self, images: Sequence[Decoded]) -> list[ImageOutput]:
        """Runs the model on one batch."""
        pixels = np.stack([each.pixels for each in images])
        rows = zip(self._model.outputs(pixels), images, strict=True)
        return [ImageOutput(row, image.size, self.info.classes) for row, image in rows]

    def prediction(self, output: ImageOutput, under: ImageOrReader | None = None) -> AnyPrediction:
        """Describes one image. A mask is also laid over `under`, if that is given."""
        background = None if under is None else lambda: self.decode(under, output.size).pixels
        return self._postprocessor.prediction(output, background)

    @_explaining_out_of_memory
    def warm_up(self) -> None:
        """Compiles now what the first calls would otherwise wait for."""
        self._model.warm_up()


def _load(bundle: Path, device: torch.device) -> tuple[BundleInfo, CompiledModel]:
    if (bundle / INFO_FILE).is_file():
        return (info := read_bundle_info(bundle)), load_model(bundle, info, device)
    if not bundle.is_file():
        message = f"{bundle.name!r} is neither a bundle's zip nor a folder with {INFO_FILE}."
        raise CoteaError("invalid_bundle", message)
    with TemporaryDirectory() as folder:
        unpack_checked(bundle, Path(folder))
        return _load(Path(folder), device)


def _or_error(work: Callable[..., Result], *arguments: object) -> Result | CoteaError:
    try:
        return work(*arguments)
    except CoteaError as error:
        return error
