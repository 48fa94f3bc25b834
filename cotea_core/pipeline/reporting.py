"""A job's report, from what its stages left."""

import math
import platform
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np

from cotea_core.data.manifest_spec import options_of
from cotea_core.data.splits import SplitName
from cotea_core.evaluation.findings import MODELS, Domain, LossCurves, ModelName, Training
from cotea_core.evaluation.measurement import Measurement
from cotea_core.evaluation.metrics import METRICS
from cotea_core.evaluation.report import DomainScores, ModelScores, Report
from cotea_core.networks.hub import licence_of, licence_warnings
from cotea_core.pipeline.folders import ModelNotes
from cotea_core.pipeline.judging import judge
from cotea_core.pipeline.measuring import TestResults, watch_on_target
from cotea_core.pipeline.picturing import take_pictures
from cotea_core.pipeline.stage import Stage
from cotea_core.spec import JobSpec
from cotea_core.training.loss_log import Curve
from cotea_core.training.progress import Progress

_CURVE_POINTS = 60
_LIBRARIES = ("cotea-ude", "torch", "torchvision", "timm", "numpy", "pillow")


def build_report(
    stage: Stage,
    student_outputs: Mapping[SplitName, np.ndarray] | None = None,
    progress: Progress | None = None,
) -> Report:
    """`student_outputs` stand in for the student's own on those splits: the served model's."""
    data = stage.prepared.data
    splits: list[SplitName] = [split for split in data.splits if split != "source_train"]
    outputs = {
        model: {split: np.asarray(stage.model(model).outputs(split)) for split in splits}
        for model in MODELS
    }
    outputs["student"] |= student_outputs or {}
    testing, judging, watching, picturing = (progress or stage.progress).split(2, 3, 1, 3)

    results = TestResults(stage, outputs, testing)
    measured = results.measurements()
    scores = ModelScores(**{model: _scores(measured, model) for model in MODELS})
    verdict = judge(stage, measured, judging)
    behaviour = watch_on_target(stage, outputs, watching)
    in_source = data.summary.splits["source_train"].per_class or {}
    warnings = [*data.summary.warnings, *licence_warnings(_backbones(stage))]
    return Report(
        metric=METRICS[stage.spec.task].metric,
        verdict=verdict,
        scores=scores,
        balanced=_balanced(measured),
        classes=data.classes,
        data=data.summary.model_copy(update={"warnings": warnings}),
        settings=_settings(stage),
        measured=measured,
        gain=results.gains(),
        teacher_groups=results.teacher_groups(),
        unlabelled=behaviour.summary(np.array([in_source.get(name, 0) for name in data.classes])),
        training={model: _training(stage.model(model).notes) for model in MODELS},
        pictures=take_pictures(stage, outputs, behaviour, picturing),
    )


def _scores(measured: dict[Domain, dict[ModelName, Measurement]], model: ModelName) -> DomainScores:
    found = {domain: models[model].score for domain, models in measured.items()}
    return DomainScores(
        source=found.get("source"), target=found.get("target"), expanded=found.get("expanded")
    )


def _balanced(measured: dict[Domain, dict[ModelName, Measurement]]) -> DomainScores | None:
    student = {domain: models["student"] for domain, models in measured.items()}
    if not any(found.balanced for found in student.values()):
        return None
    scores = {domain: found.headline.score for domain, found in student.items()}
    return DomainScores.model_validate(dict.fromkeys(DomainScores.model_fields) | scores)


def _training(notes: ModelNotes) -> Training:
    curves = {run: _thinned(curve) for run, curve in notes.curves.items() if curve}
    return Training(method=notes.method, params=notes.params, curves=curves)


def _thinned(curve: Curve) -> LossCurves:
    """A long run logs many points. They are averaged in groups."""
    size = math.ceil(len(curve) / _CURVE_POINTS)
    groups = [curve[start : start + size] for start in range(0, len(curve), size)]
    terms = dict.fromkeys(term for point in curve for term in point if term != "step")

    def mean(group: Curve, term: str) -> float | None:
        values = [point[term] for point in group if term in point]
        return float(f"{np.mean(values):.4g}") if values else None

    return LossCurves(
        steps=[int(group[-1]["step"]) for group in groups],
        terms={term: [mean(group, term) for group in groups] for term in terms},
    )


def _settings(stage: Stage) -> dict[str, Any]:
    """What reproduces the run, given the data."""
    versions = {name: _version(name) for name in _LIBRARIES}
    return {
        "job": _without_locations(stage.spec),
        "plan": stage.prepared.plan.model_dump(mode="json"),
        "versions": {**versions, "python": platform.python_version()},
        "devices": stage.earlier_devices() | {"export": stage.device.type},
        "licences": {name: licence_of(name) for name in _backbones(stage)},
    }


def _backbones(stage: Stage) -> list[str]:
    plan = stage.prepared.plan
    return [plan.teachers.architecture.backbone, plan.student.architecture.backbone]


def _without_locations(spec: JobSpec) -> dict[str, Any]:
    """The job, with a placeholder for each set's images. Their options decide how they are read."""
    domains: dict[str, dict[str, Any]] = {"source": {}, "target": {}}
    for domain, sets in domains.items():
        for role, manifest in getattr(spec, domain):
            if manifest is not None:
                options = options_of(manifest).model_dump(
                    mode="json", exclude={"path", "dataset", "items"}, exclude_defaults=True
                )
                sets[role] = {"path": f"PATH_TO_{domain}_{role}".upper(), **options}
    return domains | spec.model_dump(mode="json", exclude=set(domains))


def _version(distribution: str) -> str | None:
    try:
        return version(distribution)
    except PackageNotFoundError:  # The library also runs from a plain copy of its folder.
        return None
