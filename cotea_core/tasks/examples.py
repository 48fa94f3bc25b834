"""Choosing and reading the report's example images. Each task draws its predictions on them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

import numpy as np
from PIL import Image

from cotea_core.data.images.draw import fitted, jpeg_text
from cotea_core.data.images.load import Size, load_sizes
from cotea_core.errors import CoteaError
from cotea_core.evaluation.agreement import PredictionStats
from cotea_core.progress import Progress
from cotea_core.schemas.report import Example, ExampleAnswer, Pictures, distinct_models
from cotea_core.schemas.splits import Split
from cotea_core.tasks.base import TrainedJob

_CANDIDATES = 100
_TRIES_PER_PICTURE = 3
_LOST = "Some images were moved or changed during the job, and are left out."


@dataclass(frozen=True)
class ExampleImage:
    split: Split
    row: int
    name: str
    thumbnail: Image.Image
    pixels: dict[Size, np.ndarray]


class Examples:
    side: ClassVar[int]
    """A thumbnail's longer side has this many pixels."""
    at_random: ClassVar[Mapping[Split, int]]
    """This many images come from each test set or, in its absence, from the unlabelled target."""
    hardest: ClassVar[int]

    def __init__(self, job: TrainedJob, progress: Progress) -> None:
        self.job, self.data, self.progress = job, job.data, progress
        self.models = {name: job.models[name] for name in distinct_models(job.choice)}
        self.notes: list[str] = []
        self.legend: dict[str, tuple[int, int, int]] = {}

    @classmethod
    def draw(cls, job: TrainedJob, stats: PredictionStats, progress: Progress) -> Pictures:
        self = cls(job, progress)
        sampled = [image for each in cls.at_random.items() for image in self._sample(*each)]
        ranked_by, rows = stats.hardest()
        hardest = self._read(Split.TARGET_TRAIN, rows, cls.hardest)
        examples = [self._example(image) for image in sampled]
        self.explain(sampled, examples)
        return Pictures(
            examples=examples,
            hardest=[self._example(image) for image in hardest],
            hardest_by=ranked_by,
            legend={name: self.legend[name] for name in job.data.classes if name in self.legend},
            notes=list(dict.fromkeys(self.notes)),
        )

    def prediction(self, image: ExampleImage, stored: np.ndarray) -> ExampleAnswer:
        raise NotImplementedError

    def ground_truth(self, image: ExampleImage, truth: np.ndarray) -> ExampleAnswer:
        raise NotImplementedError

    def explain(self, images: Sequence[ExampleImage], examples: Sequence[Example]) -> None:
        """Adds to `examples` whatever needs the networks themselves."""

    def input_sizes(self) -> list[Size]:
        """Lists the sizes at which `explain` needs each image."""
        return []

    def varied(self, split: Split, rows: np.ndarray) -> np.ndarray:
        """Orders `rows` so that the first few are unlike each other."""
        return rows

    def _sample(self, split: Split, wanted: int) -> list[ExampleImage]:
        split = split if split in self.data.splits else Split.TARGET_TRAIN
        rng = np.random.default_rng(self.job.spec.seed)
        rows = rng.permutation(self.data.summary.splits[split].images)[:_CANDIDATES]
        return self._read(split, self.varied(split, rows), wanted)

    def _read(self, split: Split, rows: Iterable[int], wanted: int) -> list[ExampleImage]:
        images: list[ExampleImage] = []
        names, square = self.data.names(split), (2 * self.side, 2 * self.side)
        for row in map(int, islice(rows, _TRIES_PER_PICTURE * wanted)):
            self.progress.advance(0)
            try:
                content = self.data.read_image(split, row, self.job.access)
                sizes = [square, *self.input_sizes()]
                loaded = load_sizes(content, sizes, self.data.summary.value_ranges)
            except CoteaError:
                self.notes.append(_LOST)
                continue
            large, size = loaded[square]
            thumbnail = Image.fromarray(large).resize(fitted(size, self.side)[::-1])
            pixels = {size: decoded.pixels for size, decoded in loaded.items()}
            images.append(ExampleImage(split, row, names[row], thumbnail, pixels))
            if len(images) == wanted:
                break
        return images

    def _example(self, image: ExampleImage) -> Example:
        split, row, truth = image.split, image.row, None
        if split.labelled:
            truths = self.job.task.training.ground_truth(self.data, split)
            truth = self.ground_truth(image, truths[row])
        answers = {
            name: self.prediction(image, model.outputs[split][row])
            for name, model in self.models.items()
        }
        jpeg = jpeg_text(image.thumbnail)
        return Example(name=image.name, split=split, jpeg=jpeg, truth=truth, answers=answers)
