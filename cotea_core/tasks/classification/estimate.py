"""Estimating a classifier's accuracy on the target, without labels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cotea_core.evaluation.collapse import (
    COLLAPSED_SHARE,
    class_mix,
    class_mix_warnings,
    greatest_gain,
    has_collapsed,
)
from cotea_core.evaluation.decision import GOOD_SCORE, Estimate
from cotea_core.evaluation.prototypes import SAMPLE_SIZE, DomainEmbeddings
from cotea_core.networks.device import place
from cotea_core.progress import Progress
from cotea_core.schemas.report import VerdictWarning
from cotea_core.schemas.splits import Split
from cotea_core.tasks.base import TrainedJob
from cotea_core.training.predict import evaluating, predict_all

# Below this prototype alignment, agreeing with the prototypes is worth less and less.
_SOUND_ALIGNMENT = 0.4
_SHARPENING_POWER = 6
_SOUND_CONFIDENCE = 0.8
_IMAGES_PER_CLASS = 3


@dataclass(frozen=True)
class Evidence:
    domains: DomainEmbeddings
    """An unadapted network embeds them, so that the student does not vouch for itself."""
    probabilities: Tensor
    """These are the student's probabilities for the embedded target images."""
    classes: Sequence[str]
    frozen: bool
    """Whether the backbone was left untrained."""

    @cached_property
    def predicted(self) -> Tensor:
        return self.probabilities.argmax(1)

    @cached_property
    def prototype_alignment(self) -> float:
        # Predictions that are nearly all one class have no layout to compare.
        return (
            1
            if self.mixes[1].max() >= COLLAPSED_SHARE
            else self.domains.prototype_alignment(self.predicted)
        )

    @cached_property
    def mixes(self) -> tuple[Tensor, Tensor]:
        """Each class's share of the source, and of the predictions on the target."""
        classes = len(self.classes)
        return class_mix(self.domains.labels, classes), class_mix(self.predicted, classes)

    @cached_property
    def collapsed(self) -> bool:
        """A target that cannot be told from one class of the source really is of that class."""
        domains, top = self.domains, self.domains.labels == self.mixes[1].argmax()
        one_class = DomainEmbeddings(domains.source[top], domains.labels[top], domains.target, 1)
        return has_collapsed(self.mixes[0], self.predicted) and not one_class.is_unshifted()


def estimate_labels(job: TrainedJob, source_score: float, progress: Progress) -> Estimate:
    """Embeds with the source teacher or, where that is stored, the student's untrained network."""
    teacher, student = job.models["source_teacher"], job.models["student"]
    setup = (teacher if teacher.method else student).load_setup()
    network: Any = teacher.load_network() if teacher.method else setup.new_network()
    data, (source_span, target_span) = setup.data, progress.split(1, 1)
    source_rows = data.source_sample(SAMPLE_SIZE)
    target_rows = np.arange(min(len(data.target), SAMPLE_SIZE))
    with evaluating(place(network, job.device)):
        source = predict_all(network.embed, data.source, source_span, source_rows).cpu()
        target = predict_all(network.embed, data.target, target_span, target_rows).cpu()
    domains = DomainEmbeddings(source, data.source_labels[source_rows].cpu(), target, setup.classes)
    probabilities = torch.tensor(student.outputs[Split.TARGET_TRAIN][target_rows]).softmax(1)
    frozen = setup.architecture.trainable_blocks == 0
    return estimate_from(Evidence(domains, probabilities, job.data.classes, frozen))


def estimate_accuracy(evidence: Evidence) -> float:
    """Gives a percentage. Confidence alone would not do, as methods train it to be high."""
    domains = evidence.domains
    if not evidence.frozen:
        # A trained backbone can be right where unadapted prototypes are wrong.
        consistency = domains.graph.consistency(evidence.predicted)
        return 100 * float(evidence.probabilities.amax(1).mean()) * math.sqrt(consistency)
    soundness = min(max(evidence.prototype_alignment / _SOUND_ALIGNMENT, 0), 1)
    # An image's neighbours mend the prototypes' own slips, which would count against the student.
    smoothed = domains.graph.propagate(domains.probabilities, rounds=10, from_neighbours=0.5)
    reference = F.normalize(smoothed**_SHARPENING_POWER, p=1, eps=1e-38)
    return 100 * float(reference.gather(1, evidence.predicted[:, None]).mean()) * soundness


def estimate_from(evidence: Evidence) -> Estimate:
    score = estimate_accuracy(evidence)
    # Across a shift, this estimate has been 30 points too high with no sign of it.
    unshifted = evidence.domains.is_unshifted()
    return Estimate(score, list(_warnings(evidence)), unshifted and score >= GOOD_SCORE)


def _warnings(evidence: Evidence) -> Iterator[VerdictWarning]:
    domains, classes = evidence.domains, evidence.classes
    source_mix, target_mix = evidence.mixes
    few = len(domains.target) < _IMAGES_PER_CLASS * len(classes)
    if evidence.collapsed:
        change = greatest_gain(source_mix, target_mix, classes)
        yield VerdictWarning(
            code="collapsed",
            message=f"The predictions have collapsed: {change}. If the target really is like "
            "that, show it with a labelled target.test.",
        )
    elif not few:
        advice = ' The method "auto" under the preset "fast" copes with it best.'
        yield from class_mix_warnings(source_mix, target_mix, classes, advice)
    confidence = float(domains.probabilities.amax(1).mean())
    if not evidence.frozen:
        # Features fitted to the source make its prototypes sure of themselves, right or wrong.
        confidence = min(confidence, domains.graph.consistency(evidence.predicted))
    if evidence.prototype_alignment < _SOUND_ALIGNMENT or confidence < _SOUND_CONFIDENCE:
        finetune = 'Try the preset "finetune", with a CNN such as resnet18.tv_in1k as the backbone.'
        remedy = finetune if evidence.frozen else "Label a few to check it."
        yield VerdictWarning(
            code="weak_features",
            message=f"The {'frozen' if evidence.frozen else 'unadapted'} features look weak on the "
            f"target's images, so no estimate is given. {remedy}",
        )
    if few:
        yield VerdictWarning(
            code="few_images",
            message=f"The target has only {len(domains.target)} training images for "
            f"{len(classes)} classes. More would adapt better, and they need no labels.",
        )
