"""Predictions that have collapsed into one class, have lost a class, or have changed their mix."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import bdtr
from torch import Tensor

from cotea_core.schemas.report import VerdictWarning

COLLAPSED_SHARE = 0.8
_SHIFTED_MIX = 0.3
# A class that keeps no more than this share of its images or pixels has vanished.
_VANISHED = 0.1
_MOST_LUCK = 0.001
_LEAST_FOUND = 5
_CONFIDENT = 0.85
_CONFIDENCE_GAP = 0.05
_SURE = 0.9
_LEAST_AREA = 0.001


def class_mix(labels: Tensor, classes: int) -> Tensor:
    return labels.bincount(minlength=classes) / len(labels)


def has_collapsed(source_mix: Tensor, predicted: Tensor) -> bool:
    """Whether one class has taken over the `predicted` labels, by more than luck would explain."""
    share, top = class_mix(predicted, len(source_mix)).max(0)
    rest, usual = 1 - float(share), 1 - float(source_mix[top])
    if bdtr(round(rest * len(predicted)), len(predicted), usual) > _MOST_LUCK:
        return False
    # The second test is for a source that is mostly one class itself, as where defects are rare.
    return (
        bool(share >= COLLAPSED_SHARE and usual - rest >= _SHIFTED_MIX) or rest <= _VANISHED * usual
    )


def lost_classes(adapted: Tensor, unadapted: Tensor) -> list[int]:
    """The classes that adapting all but erased, from both teachers' N×K probabilities.

    A source teacher also predicts classes that the target lacks, but it is unsure of those
    answers, and less sure than of its others. Such a class may go.
    """
    confidence, labels = unadapted.max(1)
    found, kept = (
        each.bincount(minlength=adapted.shape[1]) for each in (labels, adapted.argmax(1))
    )
    summed = labels.bincount(confidence, minlength=len(found))
    others = (summed.sum() - summed) / (len(labels) - found).clamp(min=1)
    sure = summed / found.clamp(min=1) >= (others - _CONFIDENCE_GAP).clamp(max=_CONFIDENT)
    return (sure & (found >= _LEAST_FOUND) & (kept <= _VANISHED * found)).nonzero()[:, 0].tolist()


def lost_mask_classes(adapted: np.ndarray, unadapted: np.ndarray) -> list[int]:
    """The classes that adapting all but erased, from both teachers' stored outputs for pixels.

    Only pixels of which the source teacher is sure count as found.
    """
    sure = unadapted[..., 2] >= 255 * _SURE
    found, kept = (
        np.bincount(labels.ravel(), minlength=256) / sure.size
        for labels in (unadapted[..., 0][sure], adapted[..., 0])
    )
    return np.flatnonzero((found >= _LEAST_AREA) & (kept <= _VANISHED * found)).tolist()


def class_mix_warnings(
    source: Tensor, target: Tensor, classes: Sequence[str], advice: str = ""
) -> Iterator[VerdictWarning]:
    if (target - source).abs().sum() / 2 >= _SHIFTED_MIX:
        change = greatest_gain(source, target, classes)
        yield VerdictWarning(
            code="class_mix_shifted",
            message=f"The class mix seems to have shifted: {change}. Check that this is "
            f"plausible.{advice}",
        )


def greatest_gain(source: Tensor, target: Tensor, classes: Sequence[str]) -> str:
    gained = int((target - source).argmax())
    return (
        f"{classes[gained]!r} is {target[gained]:.0%} of the target's predictions and "
        f"{source[gained]:.0%} of the source"
    )
