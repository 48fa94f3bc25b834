"""How the student does on the target, judged without labels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch.nn.functional as F
from torch import Tensor

from cotea_core.evaluation.collapse import COLLAPSED_SHARE, SHIFTED_MIX, class_mix, has_collapsed
from cotea_core.evaluation.decision import GOOD_SCORE, Estimate
from cotea_core.evaluation.prototypes import DomainEmbeddings
from cotea_core.schemas.report import VerdictWarning

# Below this likeness, agreeing with the class means is worth less and less.
_SOUND_LIKENESS = 0.4
_JUDGE_POWER = 6
_SOUND_CONFIDENCE = 0.8
_IMAGES_PER_CLASS = 3


@dataclass(frozen=True)
class Evidence:
    domains: DomainEmbeddings
    """Embedded by a network that has not been adapted, and so is a judge of its own.

    It holds at most `SAMPLE_SIZE` target images."""
    probabilities: Tensor
    """The student's, for each of those target images."""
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


def estimate_accuracy(evidence: Evidence) -> float:
    """In percent. The student's confidence alone would not do: methods train it to be confident."""
    domains = evidence.domains
    if not evidence.frozen:
        # A trained backbone can be right where unadapted class means are wrong.
        consistency = domains.graph.consistency(evidence.predicted)
        return 100 * float(evidence.probabilities.amax(1).mean()) * math.sqrt(consistency)
    soundness = min(max(evidence.prototype_alignment / _SOUND_LIKENESS, 0), 1)
    # An image's neighbours mend the class means' own slips, which would count against the student.
    heard = domains.graph.propagate(domains.probabilities, rounds=10, from_neighbours=0.5)
    judge = F.normalize(heard**_JUDGE_POWER, p=1, eps=1e-38)
    return 100 * float(judge.gather(1, evidence.predicted[:, None]).mean()) * soundness


def estimate_on_labels(evidence: Evidence) -> Estimate:
    score = estimate_accuracy(evidence)
    # Across a shift, this estimate has been 30 points too high with no sign of it.
    unshifted = evidence.domains.is_unshifted()
    return Estimate(score, list(_cautions(evidence)), unshifted and score >= GOOD_SCORE)


def _cautions(evidence: Evidence) -> Iterator[VerdictWarning]:
    domains, classes = evidence.domains, evidence.classes
    source_mix, target_mix = evidence.mixes
    few = len(domains.target) < _IMAGES_PER_CLASS * len(classes)
    if evidence.collapsed:
        change = _greatest_gain(source_mix, target_mix, classes)
        yield VerdictWarning(
            code="collapsed",
            message=f"The predictions have collapsed: {change}. If the target really is like "
            "that, show it with a labelled target.test.",
        )
    elif not few:
        advice = ' The method "auto" under the preset "fast" copes with it best.'
        yield from class_mix_cautions(source_mix, target_mix, classes, advice)
    confidence = float(domains.probabilities.amax(1).mean())
    if not evidence.frozen:
        # Features fitted to the source make its class means sure of themselves, right or wrong.
        confidence = min(confidence, domains.graph.consistency(evidence.predicted))
    if evidence.prototype_alignment < _SOUND_LIKENESS or confidence < _SOUND_CONFIDENCE:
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


def class_mix_cautions(
    source: Tensor, target: Tensor, classes: Sequence[str], advice: str = ""
) -> Iterator[VerdictWarning]:
    if (target - source).abs().sum() / 2 >= SHIFTED_MIX:
        change = _greatest_gain(source, target, classes)
        yield VerdictWarning(
            code="class_mix_shifted",
            message=f"The class mix seems to have shifted: {change}. Check that this is "
            f"plausible.{advice}",
        )


def _greatest_gain(source: Tensor, target: Tensor, classes: Sequence[str]) -> str:
    gained = int((target - source).argmax())
    return (
        f"{classes[gained]!r} is {target[gained]:.0%} of the target's predictions and "
        f"{source[gained]:.0%} of the source"
    )
