"""Whether to adapt at all: the better teacher gives similar images the same class.

Similarity comes from the backbone before training, so that no candidate is its own judge.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cotea_core.data.files.problems import quoted
from cotea_core.evaluation.collapse import has_collapsed, lost_classes
from cotea_core.evaluation.neighbours import NeighbourGraph
from cotea_core.schemas.report import Choice

# Adapting must raise the neighbours' agreement to be trusted, and more the more it overturns.
_LEAST_GAIN = 0.02
_GAIN_PER_CHANGE = 0.12

_WHY = {
    "consensus": "Three unlike classifiers voted on the pretrained features.",
    "mcc": "The pretrained features cross these domains poorly, so MCC reshaped them. It assumes "
    "that every class occurs in the target.",
}


class UntrainedView(NamedTuple):
    """The first target images' features before any training, and whether they show no shift."""

    features: Tensor
    unshifted: Tensor


class Candidates(NamedTuple):
    """The adapted teacher and the source teacher, by their stored outputs on the target."""

    method: str
    adapted: np.ndarray
    unadapted: np.ndarray
    source_counts: Mapping[str, int]
    view: UntrainedView | None = None


def choose_classifier(candidates: Candidates) -> Choice | None:
    """Takes the adapted teacher only where it clearly gains, and loses no class."""
    name, source_counts, view = candidates.method, candidates.source_counts, candidates.view
    if view is None:
        return None
    adapted, unadapted = torch.tensor(candidates.adapted), torch.tensor(candidates.unadapted)
    if view.unshifted:
        reason = "The target's images cannot be told from the source's: there is no shift to mend."
        return Choice(teacher="source_teacher", reason=reason)
    # These two come first, as neighbours agree best under a teacher that has lost its classes.
    counts = torch.tensor(list(source_counts.values()))
    if has_collapsed(counts / counts.sum(), adapted.argmax(1)):
        reason = "The adapted teacher gives nearly every target image the same class."
        return Choice(teacher="source_teacher", reason=reason)
    if lost := lost_classes(adapted.softmax(1), unadapted.softmax(1)):
        return keep_source_teacher(lost, list(source_counts))
    graph = NeighbourGraph(view.features)
    # MCC is used where the graph is a poor judge, and would favour a teacher that lumps classes
    # together. Elsewhere chance must count: a target of one class is not to be split into many.
    beyond_chance = name == "mcc"
    with_it, without = (
        _consistency(graph, outputs, beyond_chance) for outputs in (adapted, unadapted)
    )
    figures = (
        f"Similar target images agree on their class {with_it:.0%} of the time"
        f"{' beyond chance' if beyond_chance else ''} after adapting, and {without:.0%} under "
        "the source teacher."
    )
    changed = float((adapted.argmax(1) != unadapted.argmax(1)).float().mean())
    if with_it - without > max(_LEAST_GAIN, _GAIN_PER_CHANGE * changed):
        return Choice(teacher=name, reason=f"{_WHY[name]} {figures}")
    reason = f"Adapting shows no clear gain, and could do harm. {figures}"
    return Choice(teacher="source_teacher", reason=reason)


def keep_source_teacher(lost: Sequence[int], classes: Sequence[str]) -> Choice:
    """The choice to make when adapting has `lost` some of the `classes`."""
    names = quoted([classes[index] for index in lost], 5)
    reason = f"Adapting has lost {names}, which the source teacher still finds in the target."
    return Choice(teacher="source_teacher", reason=reason)


def _consistency(graph: NeighbourGraph, outputs: Tensor, beyond_chance: bool) -> float:
    labels = outputs[: len(graph)].argmax(1)
    chance = float((labels.bincount() / len(labels)).square().sum()) if beyond_chance else 0
    return (graph.consistency(labels) - chance) / max(1 - chance, 1e-6)
