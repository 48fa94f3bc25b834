"""Accuracy and mIoU, in percent, with their 95% confidence intervals. No torch."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from cotea_core.data.labels import IGNORE
from cotea_core.evaluation.measurement import Interval, MetricName
from cotea_core.presets import TaskName

_Z = 1.959964
_RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 50
_IMBALANCE = 3


class Cells(NamedTuple):
    """The cells of a confusion matrix that are not zero. All of it may not fit in memory."""

    truth: np.ndarray
    predicted: np.ndarray
    counts: np.ndarray


class Tally(Protocol):
    """One model's answers on one test set. Several together are the expanded domain."""

    metric: ClassVar[MetricName]

    def __init__(self, classes: int) -> None: ...

    def __len__(self) -> int:
        """The images that had something labelled."""

    def add(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Counts one image, and returns where it is labelled."""

    def cells(self) -> Cells: ...

    @staticmethod
    def class_score(right: int, true: int, predicted: int) -> float | None: ...

    @staticmethod
    def chance(support: np.ndarray) -> float:
        """The score of guessing, from how often each class is the truth."""

    @classmethod
    def score(cls, domains: Sequence[Self]) -> Interval: ...

    @classmethod
    def balanced(cls, domains: Sequence[Self]) -> Interval | None:
        """The score with all classes weighed alike, where `score` would hide the rare ones."""

    @classmethod
    def gain(cls, before: Sequence[Self], after: Sequence[Self]) -> Interval:
        """Paired by image, and so narrower than the two scores' own intervals suggest."""


class Accuracy:
    """The domains count equally, however many test images each has."""

    metric: ClassVar[MetricName] = "accuracy"

    def __init__(self, classes: int) -> None:
        self._classes = classes
        self._truth: list[int] = []
        self._predicted: list[int] = []

    def __len__(self) -> int:
        return len(self._truth)

    def add(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        self._truth.append(int(truth))
        self._predicted.append(int(predicted))
        return np.array(True)

    def cells(self) -> Cells:
        places = np.array(self._truth, np.int64) * self._classes + self._predicted
        places, counts = np.unique(places, return_counts=True)
        return Cells(places // self._classes, places % self._classes, counts)

    @staticmethod
    def class_score(right: int, true: int, predicted: int) -> float | None:
        return 100 * right / true if true else None

    @staticmethod
    def chance(support: np.ndarray) -> float:
        present = support[support > 0]
        if len(present) == 1:
            return 100 / len(support)
        return (
            100 / len(present) if _is_imbalanced(support) else 100 * support.max() / present.sum()
        )

    @classmethod
    def score(cls, domains: Sequence[Self]) -> Interval:
        """Wilson's interval, which stays honest at 0% and 100%."""
        return _mean_of([_wilson(domain._right()) for domain in domains])

    @classmethod
    def balanced(cls, domains: Sequence[Self]) -> Interval | None:
        if not any(_is_imbalanced(np.bincount(domain._truth)) for domain in domains):
            return None
        means = (_mean_of(list(map(_wilson, domain._right_by_class()))) for domain in domains)
        return _mean_of([(mean.score, mean.low or 0, mean.high or 0) for mean in means])

    @classmethod
    def gain(cls, before: Sequence[Self], after: Sequence[Self]) -> Interval:
        pairs = zip(before, after, strict=True)
        return _mean_of([_bonett_price(old._right(), new._right()) for old, new in pairs])

    def _right(self) -> np.ndarray:
        return np.asarray(np.equal(self._truth, self._predicted))

    def _right_by_class(self) -> list[np.ndarray]:
        _, counts = np.unique(self._truth, return_counts=True)
        return np.split(self._right()[np.argsort(self._truth)], counts.cumsum()[:-1])


def _is_imbalanced(support: np.ndarray) -> bool:
    return bool(support.max() >= _IMBALANCE * support[support > 0].min())


def _wilson(right: np.ndarray) -> tuple[float, float, float]:
    images, hits = len(right), int(right.sum())
    centre = (hits + _Z**2 / 2) / (images + _Z**2)
    reach = _Z * math.sqrt(hits * (images - hits) / images + _Z**2 / 4) / (images + _Z**2)
    return 100 * hits / images, 100 * max(centre - reach, 0), 100 * min(centre + reach, 1)


def _bonett_price(before: np.ndarray, after: np.ndarray) -> tuple[float, float, float]:
    """Wald's interval for paired shares, with one image added to those won and to those lost."""
    images = len(before)
    won, lost = int((after & ~before).sum()), int((before & ~after).sum())
    centre = (won - lost) / (images + 2)
    reach = _Z * math.sqrt(((won + lost + 2) / (images + 2) - centre**2) / (images + 2))
    return 100 * (won - lost) / images, 100 * max(centre - reach, -1), 100 * min(centre + reach, 1)


def _mean_of(parts: Sequence[tuple[float, float, float]]) -> Interval:
    """Of independent estimates: their distances to each end add as errors do (Newcombe)."""
    score = sum(value for value, _, _ in parts) / len(parts)
    below = math.hypot(*(value - low for value, low, _ in parts)) / len(parts)
    above = math.hypot(*(high - value for value, _, high in parts)) / len(parts)
    return Interval(score=score, low=score - below, high=score + above)


class MeanIoU:
    """The domains' pixels are pooled. A class that is neither present nor predicted is left out."""

    metric: ClassVar[MetricName] = "miou"

    def __init__(self, classes: int) -> None:
        self._classes = classes
        self._confusion = np.zeros((classes, classes), np.int64)
        self._overlaps: list[np.ndarray] = []
        """Each image's intersection and union per class."""

    def __len__(self) -> int:
        return len(self._overlaps)

    def add(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        if truth.shape != predicted.shape:
            raise ValueError(f"The mask is {truth.shape} and the prediction {predicted.shape}.")
        places = truth.astype(np.uint16) * np.uint16(self._classes) + predicted
        counts = np.bincount(places.ravel(), minlength=(IGNORE + 1) * self._classes)
        confusion = counts.reshape(-1, self._classes)[: self._classes]
        if confusion.any():
            self._confusion += confusion
            shared = confusion.diagonal()
            self._overlaps.append(np.stack([shared, confusion.sum(0) + confusion.sum(1) - shared]))
        return np.asarray(truth != IGNORE)

    def cells(self) -> Cells:
        truth, predicted = self._confusion.nonzero()
        return Cells(truth, predicted, self._confusion[truth, predicted])

    @staticmethod
    def class_score(right: int, true: int, predicted: int) -> float | None:
        return 100 * right / (true + predicted - right) if true or predicted else None

    @staticmethod
    def chance(support: np.ndarray) -> float:
        """Giving every pixel the commonest class."""
        return float(100 * support.max() / support.sum() / max(np.count_nonzero(support), 2))

    @classmethod
    def score(cls, domains: Sequence[Self]) -> Interval:
        return _percentiles(cls._resampled(domains), domains)

    @classmethod
    def balanced(cls, domains: Sequence[Self]) -> None:
        """mIoU already weighs all classes alike."""

    @classmethod
    def gain(cls, before: Sequence[Self], after: Sequence[Self]) -> Interval:
        return _percentiles(cls._resampled(after) - cls._resampled(before), after)

    @classmethod
    def _resampled(cls, domains: Sequence[Self]) -> np.ndarray:
        """The score, then those of test sets drawn again: the same draws for every model.

        Whole images are drawn, because the pixels of one are far from independent.
        """
        rng = np.random.default_rng(0)
        totals = np.zeros((1 + _RESAMPLES, 2, domains[0]._classes))
        for domain in domains:
            overlaps, images = np.array(domain._overlaps, np.float64), len(domain)
            totals[0] += overlaps.sum(0)
            for start in range(1, len(totals), _RESAMPLES_AT_ONCE):
                draws = rng.multinomial(images, np.full(images, 1 / images), _RESAMPLES_AT_ONCE)
                totals[start : start + _RESAMPLES_AT_ONCE] += np.tensordot(draws, overlaps, 1)
        shared, union = totals[:, 0], totals[:, 1]
        return np.asarray(100 * (shared / np.maximum(union, 1)).sum(1) / (union > 0).sum(1))


def _percentiles(scores: np.ndarray, domains: Sequence[MeanIoU]) -> Interval:
    if all(len(domain) == 1 for domain in domains):
        return Interval(score=scores[0], low=None, high=None)
    low, high = np.percentile(scores[1:], [2.5, 97.5])
    return Interval(score=scores[0], low=min(low, scores[0]), high=max(high, scores[0]))


METRICS: dict[TaskName, type[Tally]] = {"classification": Accuracy, "segmentation": MeanIoU}
