"""A job's report, from what its stages left. The only code that reads test labels."""

from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np

from cotea_core.evaluation.report import DomainScores, ModelScores, Report
from cotea_core.evaluation.scores import measure
from cotea_core.pipeline.folders import ModelFolder
from cotea_core.pipeline.judging import judge
from cotea_core.pipeline.stage import Stage
from cotea_core.tasks.answers import ANSWERS


def build_report(stage: Stage) -> Report:
    prepared = stage.prepared
    scores = {name: _scores(stage, stage.model(name)) for name in ModelScores.model_fields}
    return Report(
        metric="accuracy",
        verdict=judge(stage, ModelScores(**scores)),
        scores=ModelScores(**scores),
        classes=prepared.data.classes,
        data=prepared.data.summary,
        settings=_settings(stage),
    )


def _scores(stage: Stage, model: ModelFolder) -> DomainScores:
    prepared, answers = stage.prepared, ANSWERS[stage.spec.task]
    found = []
    for split in ("source_test", "target_test"):
        if split not in prepared.data.splits:
            found.append(None)
            continue
        pairs = zip(prepared.truth(split), model.outputs(split), strict=True)
        pairs = ((truth, answers.predicted(kept, np.shape(truth))) for truth, kept in pairs)
        found.append(measure(stage.spec.task, prepared.data.classes, pairs).score)
    source, target = found
    return DomainScores(
        source=source, target=target, expanded=None if None in found else sum(found) / 2
    )


def _settings(stage: Stage) -> dict[str, Any]:
    """What reproduces the run, given the data."""
    return {
        "job": stage.spec.model_dump(mode="json", exclude={"source", "target"}),
        "plan": stage.prepared.plan.model_dump(mode="json"),
        "versions": {name: _version(name) for name in ("cotea-ude", "torch", "timm", "pillow")},
    }


def _version(distribution: str) -> str | None:
    try:
        return version(distribution)
    except PackageNotFoundError:  # The library also runs from a plain copy of its folder.
        return None
