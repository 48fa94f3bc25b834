"""Predictions from a bundle."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from cotea_core.data.images import load_image
from cotea_core.hardware import best_device, use_threads
from cotea_core.inference.bundle import Bundle
from cotea_core.inference.predictions import Prediction
from cotea_core.tasks.table import TASKS

_IMAGES_IN_MEMORY = 64


class Predictor:
    def __init__(self, bundle: Path | str, threads: int | None = None) -> None:
        use_threads(threads)
        self._bundle = Bundle(Path(bundle), best_device())
        self.info = self._bundle.info

    def predict(self, images: Iterable[bytes | Path | str]) -> list[Prediction]:
        return self.predict_decoded(map(self.decode, images))

    def decode(self, image: bytes | Path | str) -> np.ndarray:
        """Thread-safe, so that a server can decode while the network runs."""
        source = Path(image) if isinstance(image, str) else image
        return load_image(source, self.info.architecture.input_size).pixels

    def predict_decoded(self, images: Iterable[np.ndarray]) -> list[Prediction]:
        task, remaining, predictions = TASKS[self.info.task], iter(images), []
        while group := list(islice(remaining, _IMAGES_IN_MEMORY)):
            predictions += task.decode(self._bundle.logits(np.stack(group)), self.info.classes)
        return predictions
