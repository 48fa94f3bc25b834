"""A model measured on labelled images: its score, each class's, and what it confuses. No torch."""

from collections.abc import Iterable, Sequence

import numpy as np

from cotea_core.evaluation.measurement import (
    MATRIX_CLASSES,
    ClassResult,
    Confusion,
    Measurement,
    Mistake,
)
from cotea_core.evaluation.metrics import Cells, Tally

_MISTAKES = 10


def summarise(
    domains: Sequence[Tally], classes: Sequence[str], listed: Iterable[int] | None = None
) -> Measurement:
    """Of one test set, or of several as one domain. `listed` limits the classes' own scores."""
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
        metric=kind.metric,
        images=sum(map(len, domains)),
        balanced=kind.balanced(domains),
        chance=kind.chance(true),
        per_class=per_class,
        confusion=_confusion(cells, classes, errors=true + predicted - 2 * right),
        mistakes=_mistakes(cells, classes, true),
    )


def weakest_classes(domains: Sequence[Tally], classes: int, most: int) -> list[int]:
    """Those with the lowest scores, in the classes' order. Absent ones are the last to be taken."""
    scores = map(type(domains[0]).class_score, *_class_totals(_pooled(domains), classes))
    order = np.argsort([np.inf if score is None else score for score in scores], stable=True)
    return sorted(order[:most].tolist())


def _pooled(domains: Sequence[Tally]) -> Cells:
    return Cells(*map(np.concatenate, zip(*(each.cells() for each in domains), strict=True)))


def _class_totals(cells: Cells, classes: int) -> np.ndarray:
    """Three rows: how often each class was got right, was the truth, and was predicted."""
    right = cells.counts * (cells.truth == cells.predicted)
    parts = (cells.truth, right), (cells.truth, cells.counts), (cells.predicted, cells.counts)
    return np.array([np.bincount(index, counts, classes) for index, counts in parts], np.int64)


def _confusion(cells: Cells, classes: Sequence[str], errors: np.ndarray) -> Confusion:
    shown = np.sort(np.argsort(-errors, kind="stable")[:MATRIX_CLASSES])
    labels: list[str | None] = [classes[index] for index in shown]
    if len(shown) < len(classes):
        labels.append(None)
    place = np.full(len(classes), len(shown))
    place[shown] = np.arange(len(shown))
    counts = np.zeros((len(labels), len(labels)), np.int64)
    np.add.at(counts, (place[cells.truth], place[cells.predicted]), cells.counts)
    return Confusion(labels=labels, counts=counts.tolist())


def _mistakes(cells: Cells, classes: Sequence[str], true: np.ndarray) -> list[Mistake]:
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
