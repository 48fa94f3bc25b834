"""A segmenter's examples, with each model's mask painted over the image."""

import numpy as np
from PIL import Image

from cotea_core.data.images.draw import class_colours, jpeg_text, overlay
from cotea_core.schemas.labels import IGNORE
from cotea_core.schemas.report import ExampleAnswer
from cotea_core.schemas.splits import Split
from cotea_core.tasks.examples import ExampleImage, Examples


class MaskExamples(Examples):
    side, at_random, hardest = 320, {Split.SOURCE_TEST: 1, Split.TARGET_TEST: 2}, 2

    def prediction(self, image: ExampleImage, stored: np.ndarray) -> ExampleAnswer:
        return self._painted(
            image, self.job.task.postprocessor.class_indices(stored, stored.shape[:2])
        )

    def ground_truth(self, image: ExampleImage, truth: np.ndarray) -> ExampleAnswer:
        return self._painted(image, truth)

    def _painted(self, image: ExampleImage, mask: np.ndarray) -> ExampleAnswer:
        """Paints large and then shrinks, so that thin structures fade instead of breaking up."""
        size = (2 * self.side, 2 * self.side)
        photo = image.pixels[size]
        mask = np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))
        painted = np.where((mask == IGNORE)[..., None], photo, np.asarray(overlay(photo, mask)))
        colours = class_colours(len(self.data.classes))
        for index in np.flatnonzero(np.bincount(mask.ravel())[: len(colours)]):
            self.legend[self.data.classes[index]] = tuple(colours[index].tolist())
        return ExampleAnswer(jpeg=jpeg_text(Image.fromarray(painted).resize(image.thumbnail.size)))
