"""Accuracy and mIoU in percent, with 95% intervals, each class's score and the confusions."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from cotea_core.schemas.labels import IGNORE
from cotea_core.schemas.report import (
    MATRIX_CLASSES,
    ClassResult,
    Confusion,
    Interval,
    Measurement,
    MetricName,
    Mistake,
)

_Z = 1.959964
_RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 50
_IMBALANCE = 3

_MISTAKES = 10


class SparseConfusion(NamedTuple):
    """The cells of a confusion matrix that are not zero. All of it may not fit in memory."""

    truth: np.ndarray
    predicted: np.ndarray
    counts: np.ndarray


def iou(shared: Any, true: Any, predicted: Any, *, scale: float = 1) -> Any:
    """Intersection over union, from counts or arrays of counts. It is 0 for an empty union."""
    return scale * shared / np.maximum(true + predicted - shared, 1e-6)


class Metric(Protocol):
    """Counts one model's predictions on one test set. Several together are the expanded domain."""

    name: ClassVar[MetricName]

    def __init__(self, classes: int) -> None: ...

    def __len__(self) -> int:
        """The number of images that had something labelled."""

    def add(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Counts one image, and returns where it is labelled."""

    def confusion(self) -> SparseConfusion: ...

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
        """The change in score. Its interval is paired by image, and so is narrower than theirs."""


class Accuracy:
    """Top-1 accuracy. The domains count equally, however many test images each has."""

    name: ClassVar[MetricName] = "accuracy"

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

    def confusion(self) -> SparseConfusion:
        places = np.array(self._truth, np.int64) * self._classes + self._predicted
        places, counts = np.unique(places, return_counts=True)
        return SparseConfusion(places // self._classes, places % self._classes, counts)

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
    """The mean of independent estimates, whose distances to each end add as errors (Newcombe)."""
    score = sum(value for value, _, _ in parts) / len(parts)
    below = math.hypot(*(value - low for value, low, _ in parts)) / len(parts)
    above = math.hypot(*(high - value for value, _, high in parts)) / len(parts)
    return Interval(score=score, low=score - below, high=score + above)


class MeanIoU:
    """Mean IoU over the domains' pooled pixels, of the classes that are present or predicted."""

    name: ClassVar[MetricName] = "miou"

    def __init__(self, classes: int) -> None:
        self._classes = classes
        self._confusion = np.zeros((classes, classes), np.int64)
        self._overlaps: list[np.ndarray] = []
        """Each image's pixels per class: those got right, the true ones and the predicted ones."""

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
            counted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
            self._overlaps.append(np.stack(counted))
        return np.asarray(truth != IGNORE)

    def confusion(self) -> SparseConfusion:
        truth, predicted = self._confusion.nonzero()
        return SparseConfusion(truth, predicted, self._confusion[truth, predicted])

    @staticmethod
    def class_score(right: int, true: int, predicted: int) -> float | None:
        return iou(right, true, predicted, scale=100) if true or predicted else None

    @staticmethod
    def chance(support: np.ndarray) -> float:
        """The mIoU of giving every pixel the commonest class."""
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
        """The score, then its bootstrap resamples, which are drawn alike for every model.

        Whole images are drawn, because the pixels of one are far from independent.
        """
        rng = np.random.default_rng(0)
        totals = np.zeros((1 + _RESAMPLES, 3, domains[0]._classes))
        for domain in domains:
            overlaps, images = np.array(domain._overlaps, np.float64), len(domain)
            totals[0] += overlaps.sum(0)
            for start in range(1, len(totals), _RESAMPLES_AT_ONCE):
                draws = rng.multinomial(images, np.full(images, 1 / images), _RESAMPLES_AT_ONCE)
                totals[start : start + _RESAMPLES_AT_ONCE] += np.tensordot(draws, overlaps, 1)
        right, true, predicted = totals.swapaxes(0, 1)
        return np.asarray(100 * iou(right, true, predicted).sum(1) / (true + predicted > 0).sum(1))


def _percentiles(scores: np.ndarray, domains: Sequence[MeanIoU]) -> Interval:
    if all(len(domain) == 1 for domain in domains):
        return Interval(score=scores[0], low=None, high=None)
    low, high = np.percentile(scores[1:], [2.5, 97.5])
    return Interval(score=scores[0], low=min(low, scores[0]), high=max(high, scores[0]))


def summarise(
    domains: Sequence[Metric], classes: Sequence[str], listed: Iterable[int] | None = None
) -> Measurement:
    """Measures one test set, or several as one domain. `listed` limits the per-class scores."""
    kind = type(domains[0])
    cells = _pooled(domains)
    right, true, predicted = _class_totals(cells, len(classes))
    per_class = [
        ClassResult(
            label=classes[index],
            support=true[index],
            score=_rounded(kind.class_score(right[index], true[index], predicted[index])),
            precision=_rounded(100 * right[index] / predicted[index] if predicted[index] else None),
        )
        for index in (range(len(classes)) if listed is None else listed)
    ]
    return Measurement(
        **dict(kind.score(domains)),
        metric=kind.name,
        images=sum(map(len, domains)),
        balanced=kind.balanced(domains),
        chance=kind.chance(true),
        per_class=per_class,
        confusion=_matrix(cells, classes, errors=true + predicted - 2 * right),
        mistakes=_mistakes(cells, classes, true),
    )


def weakest_classes(domains: Sequence[Metric], classes: int, most: int) -> list[int]:
    """The classes with the lowest scores, in their own order. Absent ones are taken last."""
    scores = map(type(domains[0]).class_score, *_class_totals(_pooled(domains), classes))
    order = np.argsort([np.inf if score is None else score for score in scores], stable=True)
    return sorted(order[:most].tolist())


def _pooled(domains: Sequence[Metric]) -> SparseConfusion:
    return SparseConfusion(
        *map(np.concatenate, zip(*(each.confusion() for each in domains), strict=True))
    )


def _class_totals(cells: SparseConfusion, classes: int) -> np.ndarray:
    """Three rows: how often each class was got right, was the truth, and was predicted."""
    right = cells.counts * (cells.truth == cells.predicted)
    parts = (cells.truth, right), (cells.truth, cells.counts), (cells.predicted, cells.counts)
    return np.array([np.bincount(index, counts, classes) for index, counts in parts], np.int64)


def _matrix(cells: SparseConfusion, classes: Sequence[str], errors: np.ndarray) -> Confusion:
    shown = np.sort(np.argsort(-errors, kind="stable")[:MATRIX_CLASSES])
    labels: list[str | None] = [classes[index] for index in shown]
    if len(shown) < len(classes):
        labels.append(None)
    place = np.full(len(classes), len(shown))
    place[shown] = np.arange(len(shown))
    counts = np.zeros((len(labels), len(labels)), np.int64)
    np.add.at(counts, (place[cells.truth], place[cells.predicted]), cells.counts)
    return Confusion(labels=labels, counts=counts.tolist())


def _mistakes(cells: SparseConfusion, classes: Sequence[str], true: np.ndarray) -> list[Mistake]:
    wrong = cells.truth != cells.predicted
    # Two domains may each have the same cell.
    places = cells.truth[wrong] * len(classes) + cells.predicted[wrong]
    places, groups = np.unique(places, return_inverse=True)
    counts = np.bincount(groups, cells.counts[wrong]).astype(np.int64)
    commonest = np.argsort(-counts, kind="stable")[:_MISTAKES]
    return [
        Mistake(
            truth=classes[truth],
            predicted=classes[predicted],
            count=count,
            share=round(100 * count / true[truth], 2),
        )
        for truth, predicted, count in zip(
            *np.divmod(places[commonest], len(classes)), counts[commonest], strict=True
        )
    ]


def _rounded(score: float | None) -> float | None:
    return None if score is None else round(score, 2)
