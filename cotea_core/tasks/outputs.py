"""From a network's logits for one image to what users are told. No torch, for fast serving."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from PIL import Image

from cotea_core.data.images.draw import coloured, png_text
from cotea_core.data.images.load import Size
from cotea_core.schemas.predictions import ClassScore, MaskPrediction, Prediction

_TOP = 5
_POINTS_A_SIDE = 64


class Answers(Protocol):
    def keep(self, logits: np.ndarray) -> np.ndarray:
        """What is stored of a batch of logits. Scores and predictions both start from it."""

    def narrowed(self, kept: np.ndarray, columns: Sequence[int]) -> np.ndarray:
        """A batch as a network would give it whose classes are these `columns` of this one's."""

    def predicted(self, kept: np.ndarray, size: Size) -> np.ndarray:
        """One image's class, or the class of each of its pixels."""

    def decode(
        self, kept: np.ndarray, classes: Sequence[str], size: Size
    ) -> Prediction | MaskPrediction: ...


class LabelAnswers:
    def keep(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def narrowed(self, kept: np.ndarray, columns: Sequence[int]) -> np.ndarray:
        return kept[:, columns]

    def predicted(self, kept: np.ndarray, size: Size) -> np.ndarray:
        return np.asarray(kept.argmax())

    def decode(self, kept: np.ndarray, classes: Sequence[str], size: Size) -> Prediction:
        odds = np.exp(kept - kept.max())
        confidences = odds / odds.sum()
        # A stable sort breaks ties as `argmax` does.
        order = np.argsort(-kept, stable=True)[:_TOP]
        top = [ClassScore(label=classes[i], confidence=confidences[i]) for i in order]
        return Prediction(label=top[0].label, confidence=top[0].confidence, top=top)


class MaskAnswers:
    def keep(self, logits: np.ndarray) -> np.ndarray:
        """N×H×W×4 bytes: each pixel's two likeliest classes, then their chances in 255ths.

        All the logits would take more room than the images, many times over.
        """
        return np.stack([_two_likeliest(planes) for planes in logits])

    def narrowed(self, kept: np.ndarray, columns: Sequence[int]) -> np.ndarray:
        places = np.full(256, -1)
        places[list(columns)] = range(len(columns))
        likeliest = places[kept[..., :2]]
        chances = kept[..., 2:] * (likeliest >= 0)
        left = 255 - (kept[..., 2:] - chances).sum(-1, np.float32, keepdims=True)
        pairs = np.stack(
            [likeliest.clip(min=0), (255 / left.clip(min=1) * chances).round().clip(max=255)], -2
        )
        runner_up_leads = likeliest[..., :1, None] < 0
        return (
            np.where(runner_up_leads, pairs[..., ::-1], pairs).reshape(kept.shape).astype(np.uint8)
        )

    def predicted(self, kept: np.ndarray, size: Size) -> np.ndarray:
        """Scales the chances and not the classes, for smooth outlines. One class at a time."""
        first, second, first_chance, second_chance = np.moveaxis(kept, 2, 0).copy()
        if first.shape == size:
            return np.asarray(first)
        mask, best = np.zeros(size, np.uint8), np.zeros(size, np.uint8)
        for index in np.flatnonzero(np.bincount(first.ravel())):
            plane = first_chance * (first == index) + second_chance * (second == index)
            chance = np.asarray(
                Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR)
            )
            np.putmask(mask, chance > best, index)
            np.maximum(best, chance, out=best)
        return mask

    def decode(self, kept: np.ndarray, classes: Sequence[str], size: Size) -> MaskPrediction:
        mask = coloured(self.predicted(kept, size))
        counts = mask.histogram()[: len(classes)]
        shares = {name: count / sum(counts) for name, count in zip(classes, counts, strict=True)}
        return MaskPrediction(mask=png_text(mask), width=size[1], height=size[0], shares=shares)


def at_points(kept: np.ndarray) -> np.ndarray:
    """A batch, with masks of any size thinned to the same few places."""
    centres = (np.arange(_POINTS_A_SIDE) + 0.5) / _POINTS_A_SIDE
    for axis in range(1, kept.ndim - 1):
        kept = kept.take((centres * kept.shape[axis]).astype(int), axis)
    return kept


def _two_likeliest(planes: np.ndarray) -> np.ndarray:
    """Goes plane by plane, because numpy's `argmax` across them is several times slower."""
    first, second = np.zeros((2, *planes.shape[1:]), np.uint8)
    best, next_best = np.full((2, *planes.shape[1:]), -np.inf, np.float32)
    for index, plane in enumerate(planes):
        leads = plane > best
        np.putmask(second, plane > next_best, index)
        np.putmask(second, leads, first)
        np.putmask(first, leads, index)
        np.maximum(next_best, np.minimum(best, plane), out=next_best)
        np.maximum(best, plane, out=best)
    chance = 255 / sum(np.exp(plane - best) for plane in planes)
    chances = np.rint([chance, chance * np.exp(next_best - best)]).astype(np.uint8)
    return np.stack([first, second, *chances], 2)
