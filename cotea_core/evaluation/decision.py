"""Whether a model may ship: first by what was measured, then by what was estimated."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cotea_core.data.files.problems import quoted
from cotea_core.schemas.data_summary import DataSummary
from cotea_core.schemas.report import (
    METRIC_WORDS,
    Choice,
    Decision,
    Measurement,
    ScoredDomain,
    Verdict,
    VerdictWarning,
)
from cotea_core.schemas.splits import Domain

GOOD_SCORE = 80
# A model must come this far of the way from guessing to a perfect score.
_LEAST_SKILL = 0.25
_LEAST_CLASS_SCORE = 50
_LEAST_IMAGES = 10
_SOURCE_DROP = 2
_TARGET_FIRST = (Domain.TARGET, Domain.SOURCE)


@dataclass(frozen=True)
class Estimate:
    """What the target's unlabelled images say about the student."""

    score: float
    warnings: list[VerdictWarning]
    corroborated: bool = False
    """Whether the evidence is strong enough to ship on with no target label."""


def reach_verdict(
    estimate: Estimate,
    measured: Mapping[ScoredDomain, Measurement],
    data: DataSummary,
    source_change: float | None,
    auto: Choice | None,
) -> Verdict:
    """`measured` holds the student's scores, for the domains that have a test set."""
    tested = {domain: measured[domain] for domain in _TARGET_FIRST if domain in measured}
    warnings = [*_measured_warnings(tested, source_change), *estimate.warnings]
    codes: set[str] = {warning.code for warning in warnings}
    score: float | None = estimate.score
    if (source := tested.get(Domain.SOURCE)) and source.headline.score < GOOD_SCORE:
        # The estimate asks only whether the target looks like the source, whose classes this
        # model cannot tell apart well either.
        score = min(estimate.score, source.score)
    decision, reason = _decide(estimate, tested, data, codes)
    if decision == "reject" or codes & {"collapsed", "weak_features"}:
        score = None

    sentences = [f"{decision.capitalize()}: {reason}."]
    sentences += [_measured_sentence(domain, found) for domain, found in tested.items()]
    if source_change is not None:
        sentences.append(f"That is {source_change:+z.1f} against the source teacher.")
    if score is not None:
        sentences.append(f"Without labels, the target is estimated at about {score:.0f}.")
    elif Domain.TARGET not in tested:
        sentences.append("No estimate for the target can be trusted.")
    return Verdict(
        decision=decision,
        summary=" ".join(sentences),
        estimated_target=score,
        source_change=source_change,
        auto=auto,
        warnings=warnings,
    )


def _decide(
    estimate: Estimate, tested: Mapping[Domain, Measurement], data: DataSummary, codes: set[str]
) -> tuple[Decision, str]:
    for domain, found in tested.items():
        score = found.headline.score
        if domain == Domain.SOURCE and Domain.TARGET in tested:
            # The target has passed, so bad luck on a few source images is not enough to reject.
            score = found.headline.high or score
        if _skill(found, score) < _LEAST_SKILL:
            return "reject", f"the model does little better than guessing on the {domain}"
    if Domain.TARGET not in tested:
        if "collapsed" in codes:
            return "reject", "the model gives nearly all of the target one class"
        if not (estimate.corroborated and tested and codes <= {"class_mix_shifted"}):
            return "check", "label a few target images and score the model before you rely on it"
    for domain, found in tested.items():
        if shortfall := _shortfall(found, data, domain):
            return "check", f"the {domain}'s test set {shortfall}"
    if "collapsed" in codes:
        return "check", "the scores are good, but nearly all of the target gets one class"
    if Domain.TARGET in tested:
        return "ship", "the model measures well on both domains"
    return "ship", "the model measures well on the source, and the target looks the same"


def _shortfall(found: Measurement, data: DataSummary, domain: Domain) -> str | None:
    """Why a test set falls short of showing that the model is good, if it does."""
    # At worst, every test image that was also trained on would have been wrong.
    if (found.headline.low or 0) - _leaked(data, domain) < GOOD_SCORE:
        return f"does not show a score of {GOOD_SCORE} or more: judge whether yours is enough"
    if found.images < _LEAST_IMAGES:
        return "is too small to rely on"
    if absent := [each.label for each in found.per_class if not each.support]:
        return f"has no example of {quoted(absent, 5)}"
    if weak := [each.label for each in found.per_class if (each.score or 0) < _LEAST_CLASS_SCORE]:
        return f"shows a score below {_LEAST_CLASS_SCORE} for {quoted(weak, 5)}"
    return None


def _skill(found: Measurement, score: float) -> float:
    """Where `score` lies between guessing, at 0, and a perfect model, at 1."""
    chance = found.chance or 0
    return (score - chance) / (100 - chance)


def _leaked(data: DataSummary, domain: Domain) -> float:
    """The share of a domain's test images, in percent, that were trained on with their labels."""
    return sum(
        100 * each.images / data.splits[each.test].images
        for each in data.duplicates
        if each.train.labelled and each.test.domain == domain
    )


def _measured_sentence(domain: Domain, found: Measurement) -> str:
    metric = f"{METRIC_WORDS[found.metric].name} is {found.score:.1f}"
    if found.balanced:
        metric = f"balanced accuracy is {found.balanced.score:.1f} and its plain {metric}"
    images = f"{found.images:,} test image{'s' * (found.images != 1)}"
    return f"On the {domain}'s {images}, the student's {metric}."


def _measured_warnings(
    tested: Mapping[Domain, Measurement], source_change: float | None
) -> Iterator[VerdictWarning]:
    for domain, found in tested.items():
        score, low = found.headline.score, found.headline.low
        if _skill(found, score) < _LEAST_SKILL or (low is not None and _skill(found, low) <= 0):
            remedy = {
                "source": 'Check its labels, add images, or try the preset "finetune".',
                "target": "Check that its test labels mean what the source's do.",
            }[domain]
            yield VerdictWarning(
                code="near_chance",
                message=f"The {domain}'s score of {score:.1f} is not clearly above chance: "
                f"guessing gives {found.chance:.1f}. {remedy}",
            )
        if missed := [each.label for each in found.per_class if each.support and not each.score]:
            yield VerdictWarning(
                code="class_missed",
                message=f"On the {domain}'s test images the student never gets {quoted(missed, 5)} "
                "right. Add source images of what it misses.",
            )
    if source_change is not None and source_change < -_SOURCE_DROP:
        yield VerdictWarning(
            code="source_dropped",
            message=f"The student is {-source_change:.1f} points below the source teacher on the "
            "source. More training.steps may close the gap.",
        )
