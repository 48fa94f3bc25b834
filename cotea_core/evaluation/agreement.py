"""Accuracy where the teachers agree and where they do not: the paper's Tables 1, 4 and 11."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from cotea_core.evaluation.findings import MODELS, Group, ModelName, TeacherGroups

# An image's or a pixel's outcome has a bit for each model that is right, and one for agreement.
_RIGHT = {model: 1 << place for place, model in enumerate(MODELS)}
_AGREE = 1 << len(MODELS)
_OUTCOMES = np.arange(2 * _AGREE)


class Outcomes:
    """Counts who is right on one test set, whose domain `own_teacher` was trained for."""

    def __init__(self, own_teacher: ModelName) -> None:
        self._counts = np.zeros(len(_OUTCOMES), np.int64)
        teachers = _RIGHT["source_teacher"] | _RIGHT["target_teacher"]
        self._ambiguous = _OUTCOMES & teachers == teachers - _RIGHT[own_teacher]

    def add(
        self, truth: np.ndarray, predicted: Mapping[ModelName, np.ndarray], labelled: np.ndarray
    ) -> None:
        outcomes = (predicted["source_teacher"] == predicted["target_teacher"]) * np.uint8(_AGREE)
        for model, bit in _RIGHT.items():
            outcomes += (predicted[model] == truth) * np.uint8(bit)
        self._counts += np.bincount(outcomes[labelled], minlength=len(_OUTCOMES))

    @classmethod
    def groups(cls, domains: Sequence[Self]) -> TeacherGroups:
        """Several domains are pooled, as in the paper."""
        counts = np.sum([domain._counts for domain in domains], 0)
        ambiguous = np.sum([domain._counts * domain._ambiguous for domain in domains], 0)
        agreed, total = counts * (_OUTCOMES & _AGREE > 0), int(counts.sum())
        return TeacherGroups(
            agree=_group(agreed, total),
            disagree=_group(counts - agreed, total),
            ambiguous=_group(ambiguous, total),
        )


def _group(counts: np.ndarray, total: int) -> Group:
    count = int(counts.sum())
    right = {model: int(counts[_OUTCOMES & bit > 0].sum()) for model, bit in _RIGHT.items()}
    accuracy = {model: 100 * hits / count for model, hits in right.items() if count}
    return Group(count=count, share=100 * count / total, accuracy=accuracy)
