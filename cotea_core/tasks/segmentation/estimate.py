"""Comparing segmenters on the target, and estimating their mIoU there, without labels."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from cotea_core.evaluation.collapse import class_mix_warnings, lost_mask_classes
from cotea_core.evaluation.decision import Estimate
from cotea_core.evaluation.metrics import iou
from cotea_core.methods.auto.selection import Candidates, keep_source_teacher
from cotea_core.progress import Progress
from cotea_core.schemas.report import Choice, VerdictWarning
from cotea_core.schemas.splits import Split
from cotea_core.tasks.base import TrainedJob
from cotea_core.tasks.outputs import at_points

# Rows are in hash order, so the first are a fair sample.
_SAMPLED_MASKS = 200
_FEW_IMAGES = 10
_SOUND_RATIO = 0.75


def choose_segmenter(candidates: Candidates) -> Choice | None:
    """Takes the source teacher if adapting has lost a class. Otherwise it makes no choice."""
    pair = candidates.adapted, candidates.unadapted
    lost = lost_mask_classes(*(at_points(outputs[:_SAMPLED_MASKS]) for outputs in pair))
    return keep_source_teacher(lost, list(candidates.source_counts)) if lost else None


def estimate_masks(job: TrainedJob, source_score: float, progress: Progress) -> Estimate:
    """Scales the source's score by the ratio of the mIoU expected on the target to the source's.

    Overconfidence cancels out. The figure is rough, and blind to mistakes that both models share.
    """
    expected = [_expected_confusion(job, s) for s in (Split.SOURCE_TEST, Split.TARGET_TRAIN)]
    # A class that the student never finds on the source would count against neither.
    known = expected[0].sum(0) > 0
    on_source, on_target = (
        float(iou(each.diagonal(), each.sum(1), each.sum(0))[known].mean()) for each in expected
    )
    ratio = on_target / max(on_source, 1e-6)
    images = job.data.summary.splits[Split.TARGET_TRAIN].images
    warnings = _warnings(expected, ratio, job.data.classes, images)
    return Estimate(min(source_score * ratio, 100), list(warnings))


def _expected_confusion(job: TrainedJob, split: Split) -> np.ndarray:
    """Has the student's classes in columns, and the source teacher's probabilities in rows."""
    student, teacher = job.models["student"].outputs, job.models["source_teacher"].outputs
    confusion = torch.zeros(len(job.data.classes), len(job.data.classes))
    for row in range(min(len(student[split]), _SAMPLED_MASKS)):
        predicted = torch.tensor(at_points(student[split][row][None]))[..., 0].flatten().long()
        confusion.index_add_(1, predicted, job.probabilities(teacher[split][row][None])[0])
    return confusion.numpy()


def _warnings(
    expected: Sequence[np.ndarray], ratio: float, classes: Sequence[str], images: int
) -> Iterator[VerdictWarning]:
    source_mix, target_mix = (torch.tensor(each.sum(0) / each.sum()) for each in expected)
    top = int(target_mix.argmax())
    # Lesions or cracks may be a tiny share of both domains.
    if target_mix[top] > 0.999 and 1 - target_mix[top] <= (1 - source_mix[top]) / 10:
        only = classes[top]
        yield VerdictWarning(
            code="collapsed",
            message=f"The masks have collapsed: the target is all {only!r}. If it really is, "
            "show it with a labelled target.test. Otherwise more training.steps may help.",
        )
    else:
        yield from class_mix_warnings(source_mix, target_mix, classes)
    if ratio < _SOUND_RATIO:
        yield VerdictWarning(
            code="weak_features",
            message="The source teacher is far less sure of the student's masks on the target than "
            "on the source, so no estimate is given. Label a few to check it.",
        )
    if images < _FEW_IMAGES:
        yield VerdictWarning(
            code="few_images",
            message=f"The target has only {images} training images. More would adapt better, and "
            "they need no labels.",
        )
