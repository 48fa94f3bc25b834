"""How the student does on the target, judged without labels and put in plain words."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch.nn.functional as F
from torch import Tensor

from cotea_core.evaluation.prototypes import DomainPair
from cotea_core.evaluation.report import Caution, Choice, Verdict

# Below this likeness, agreeing with the class means is worth less and less.
_SOUND_LIKENESS = 0.4
_JUDGE_POWER = 6
_SOUND_CONFIDENCE = 0.8
_COLLAPSED_SHARE = 0.8
_SHIFTED_MIX = 0.3
_SOURCE_DROP = 2
_IMAGES_PER_CLASS = 3


@dataclass(frozen=True)
class Evidence:
    domains: DomainPair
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
    def likeness(self) -> float:
        # Predictions that are nearly all one class have no layout to compare.
        return (
            1 if self.mixes[1].max() >= _COLLAPSED_SHARE else self.domains.likeness(self.predicted)
        )

    @cached_property
    def mixes(self) -> tuple[Tensor, Tensor]:
        """Each class's share of the source, and of the predictions on the target."""
        source, target = (
            labels.bincount(minlength=len(self.classes)) / len(labels)
            for labels in (self.domains.labels, self.predicted)
        )
        return source, target

    @cached_property
    def collapsed(self) -> bool:
        source, target = self.mixes
        return bool(((target >= _COLLAPSED_SHARE) & (target - source >= _SHIFTED_MIX)).any())


def estimate_accuracy(evidence: Evidence) -> float:
    """In percent. The student's confidence alone would not do: methods train it to be confident."""
    domains = evidence.domains
    if not evidence.frozen:
        # A trained backbone can be right where unadapted class means are wrong.
        consistency = domains.graph.consistency(evidence.predicted)
        return 100 * float(evidence.probabilities.amax(1).mean()) * math.sqrt(consistency)
    soundness = min(max(evidence.likeness / _SOUND_LIKENESS, 0), 1)
    # An image's neighbours mend the class means' own slips, which would count against the student.
    heard = domains.graph.propagate(domains.chances, rounds=10, from_neighbours=0.5)
    judge = F.normalize(heard**_JUDGE_POWER, p=1, eps=1e-38)
    return 100 * float(judge.gather(1, evidence.predicted[:, None]).mean()) * soundness


def reach_verdict(evidence: Evidence, source_change: float | None, auto: Choice | None) -> Verdict:
    estimate = estimate_accuracy(evidence)
    summary = f"The student is right on an estimated {estimate:.0f}% of the target."
    if not evidence.frozen:
        summary += " That is a rough figure where the backbone is trained: label a few to be sure."
    return worded(summary, estimate, source_change, _cautions(evidence, source_change), auto)


def worded(
    summary: str,
    estimate: float,
    source_change: float | None,
    warnings: Iterable[Caution],
    auto: Choice | None = None,
) -> Verdict:
    warnings = list(warnings)
    if source_change is not None:
        summary += f" On the source it measures {source_change:+z.1f} against the source teacher."
    return Verdict(
        decision="reject" if any(each.code == "collapsed" for each in warnings) else "check",
        summary=summary,
        estimated_target=estimate,
        source_change=source_change,
        auto=auto,
        warnings=warnings,
    )


def _cautions(evidence: Evidence, source_change: float | None) -> Iterator[Caution]:
    domains, classes = evidence.domains, evidence.classes
    source_mix, target_mix = evidence.mixes
    few = len(domains.target) < _IMAGES_PER_CLASS * len(classes)
    if evidence.collapsed:
        change = _greatest_gain(source_mix, target_mix, classes)
        yield Caution(
            code="collapsed",
            message=f"The predictions have collapsed: {change}. Unless the target really is like "
            "that, do not use this model, and disregard the estimate.",
        )
    elif not few:
        advice = ' The method "auto" under the preset "fast" copes with it best.'
        yield from class_mix_cautions(source_mix, target_mix, classes, advice)
    confidence = float(domains.chances.amax(1).mean())
    if not evidence.frozen:
        # Features fitted to the source make its class means sure of themselves, right or wrong.
        confidence = min(confidence, domains.graph.consistency(evidence.predicted))
    if evidence.likeness < _SOUND_LIKENESS or confidence < _SOUND_CONFIDENCE:
        finetune = 'Try the preset "finetune", with a CNN such as resnet18.tv_in1k as the backbone.'
        remedy = finetune if evidence.frozen else "Label a few to check it."
        yield Caution(
            code="weak_features",
            message=f"The {'frozen' if evidence.frozen else 'unadapted'} features look weak on the "
            f"target's images, so the estimate is unreliable. {remedy}",
        )
    yield from source_cautions(source_change)
    if few:
        yield Caution(
            code="few_images",
            message=f"The target has only {len(domains.target)} training images for "
            f"{len(classes)} classes. More would adapt better, and they need no labels.",
        )


def class_mix_cautions(
    source: Tensor, target: Tensor, classes: Sequence[str], advice: str = ""
) -> Iterator[Caution]:
    if (target - source).abs().sum() / 2 >= _SHIFTED_MIX:
        change = _greatest_gain(source, target, classes)
        yield Caution(
            code="class_mix_shifted",
            message=f"The class mix seems to have shifted: {change}. Check that this is "
            f"plausible.{advice}",
        )


def source_cautions(source_change: float | None) -> Iterator[Caution]:
    if source_change is not None and source_change < -_SOURCE_DROP:
        yield Caution(
            code="source_dropped",
            message=f"The student is {-source_change:.1f} points below the source teacher on the "
            "source. More training.steps may close the gap.",
        )


def _greatest_gain(source: Tensor, target: Tensor, classes: Sequence[str]) -> str:
    gained = int((target - source).argmax())
    return (
        f"{classes[gained]!r} is {target[gained]:.0%} of the target's predictions and "
        f"{source[gained]:.0%} of the source"
    )
