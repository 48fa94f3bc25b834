"""The verdict on a job's student, from its measured scores and the target's unlabelled images."""

from collections.abc import Mapping

import numpy as np
import torch

from cotea_core.evaluation.decision import Estimate, reach_verdict
from cotea_core.evaluation.findings import Domain, ModelName
from cotea_core.evaluation.mask_verdict import MaskEvidence, estimate_on_masks
from cotea_core.evaluation.measurement import Measurement
from cotea_core.evaluation.prototypes import SAMPLE_SIZE, DomainPair
from cotea_core.evaluation.report import Verdict
from cotea_core.evaluation.verdict import Evidence, estimate_on_labels
from cotea_core.hardware import place
from cotea_core.pipeline.stage import Stage
from cotea_core.training.progress import Progress
from cotea_core.training.scan import evaluating, scan


def judge(
    stage: Stage, measured: Mapping[Domain, Mapping[ModelName, Measurement]], progress: Progress
) -> Verdict:
    student = {domain: models["student"] for domain, models in measured.items()}
    on_source, source_change = 0.0, None
    if "source" in measured:
        on_source = student["source"].score
        source_change = on_source - measured["source"]["source_teacher"].score
    estimate = _JUDGES[stage.spec.task](stage, on_source, progress)
    return reach_verdict(
        estimate, student, stage.prepared.data.summary, source_change, stage.choice
    )


def _judge_labels(stage: Stage, on_source: float, progress: Progress) -> Estimate:
    """Through the source teacher's backbone or, where that is stored, the student's untrained."""
    teacher = stage.model("source_teacher")
    trained_here = teacher.notes.method is not None
    setup = stage.setup("teachers" if trained_here else "student", pretrained=not trained_here)
    network, data = setup.new_network(), setup.data
    if trained_here:
        network.load_state_dict(teacher.weights())
    source_rows = data.source_sample(SAMPLE_SIZE)
    target_rows = np.arange(min(len(data.target), SAMPLE_SIZE))
    source_span, target_span = progress.split(1, 1)
    with evaluating(place(network, stage.device)):
        source = scan(network.embed, data.source, source_span, source_rows).cpu()
        target = scan(network.embed, data.target, target_span, target_rows).cpu()
    evidence = Evidence(
        DomainPair(source, data.source_labels[source_rows].cpu(), target, setup.classes),
        torch.tensor(stage.model("student").outputs("target_train")[target_rows]).softmax(1),
        stage.prepared.data.classes,
        frozen=setup.architecture.trainable_blocks == 0,
    )
    return estimate_on_labels(evidence)


def _judge_masks(stage: Stage, on_source: float, progress: Progress) -> Estimate:
    student, teacher = stage.model("student"), stage.model("source_teacher")
    evidence = MaskEvidence(
        (student.outputs("source_test"), teacher.outputs("source_test")),
        (student.outputs("target_train"), teacher.outputs("target_train")),
        stage.prepared.data.classes,
        on_source,
    )
    return estimate_on_masks(evidence)


_JUDGES = {"classification": _judge_labels, "segmentation": _judge_masks}
