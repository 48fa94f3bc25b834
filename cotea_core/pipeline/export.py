"""The `export` stage: the report, and the student as a bundle that is known to load."""

import numpy as np
import torch

from cotea_core.errors import CoteaError
from cotea_core.inference.bundle import Bundle, write_bundle
from cotea_core.pipeline.reporting import build_report
from cotea_core.pipeline.stage import Stage
from cotea_core.stages import BUNDLE_FOLDER, REPORT_FILE


def export(stage: Stage) -> None:
    prepared, student = stage.prepared, stage.model("student")
    report = build_report(stage)
    bundle = stage.output / BUNDLE_FOLDER
    architecture = prepared.plan.student.architecture
    write_bundle(
        bundle,
        student.weights(),
        architecture,
        task=stage.spec.task,
        classes=prepared.data.classes,
        provenance={**report.settings, "data": report.data.model_dump(mode="json")["splits"]},
    )
    stage.progress.advance(0.9)
    grey = np.full((1, *architecture.input_size, 3), 128, np.uint8)
    if not Bundle(bundle, torch.device("cpu")).logits(grey).isfinite().all():
        raise CoteaError("nan_loss", "The student diverged. Lower training.learning_rate.")

    (stage.output / REPORT_FILE).write_text(report.model_dump_json(indent=2), encoding="utf-8")
