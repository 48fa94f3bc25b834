"""Predictions from a bundle."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from cotea_core.data.images import Decoded, load_image
from cotea_core.hardware import best_device, use_threads
from cotea_core.inference.bundle import Bundle
from cotea_core.inference.predictions import MaskPrediction, Prediction
from cotea_core.tasks.answers import ANSWERS

_IMAGES_IN_MEMORY = 64


class Predictor:
    def __init__(self, bundle: Path | str, threads: int | None = None) -> None:
        use_threads(threads)
        self._bundle = Bundle(Path(bundle), best_device())
        self.info = self._bundle.info

    def predict(self, images: Iterable[bytes | Path | str]) -> list[Prediction | MaskPrediction]:
        return self.predict_decoded(map(self.decode, images))

    def decode(self, image: bytes | Path | str) -> Decoded:
        """Thread-safe, so that a server can decode while the network runs."""
        source = Path(image) if isinstance(image, str) else image
        return load_image(source, self.info.architecture.input_size)

    def predict_decoded(self, images: Iterable[Decoded]) -> list[Prediction | MaskPrediction]:
        task, remaining, predictions = ANSWERS[self.info.task], iter(images), []
        while group := list(islice(remaining, _IMAGES_IN_MEMORY)):
            kept = task.keep(self._bundle.logits(np.stack([each.pixels for each in group])).numpy())
            predictions += [
                task.decode(row, self.info.classes, each.size)
                for row, each in zip(kept, group, strict=True)
            ]
        return predictions
