"""A job's report, from its models' outputs.

A new section is a field of `Report`, a function here that `build_report` calls, and a template
that report_page/templates/page.html includes.
"""

import math
import platform
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np

from cotea_core.evaluation.agreement import Outcomes, PredictionStats
from cotea_core.evaluation.decision import reach_verdict
from cotea_core.evaluation.metrics import Metric, summarise, weakest_classes
from cotea_core.networks.backbones import licence_of, licence_warnings
from cotea_core.progress import Progress
from cotea_core.schemas.manifest import options_of
from cotea_core.schemas.report import (
    LISTED_CLASSES,
    MODELS,
    TEACHERS,
    DomainScores,
    Interval,
    LossCurves,
    Measurement,
    ModelName,
    ModelScores,
    Report,
    ScoredDomain,
    TeacherGroups,
    TrainingLog,
    Verdict,
)
from cotea_core.schemas.splits import TEST_SPLITS, Domain, Split
from cotea_core.spec import JobSpec
from cotea_core.tasks.base import TrainedJob, TrainedModel
from cotea_core.training.trainer import Curve

Measured = dict[ScoredDomain, dict[ModelName, Measurement]]

_PROBABILITIES_AT_ONCE = 2**21
_MOST_PROBABILITIES = 2**26
_CURVE_POINTS = 60
_LIBRARIES = ("cotea-ude", "torch", "torchvision", "timm", "numpy", "pillow")


def build_report(
    job: TrainedJob, progress: Progress, served_outputs: Mapping[Split, np.ndarray] | None = None
) -> Report:
    """Scores and draws the `served_outputs` in place of the student's, on the splits they cover."""
    student = job.models["student"]
    student = replace(student, outputs={**student.outputs, **(served_outputs or {})})
    served, data = replace(job, models={**job.models, "student": student}), job.data
    testing, estimating, watching, drawing = progress.split(2, 3, 1, 3)
    results = TestResults(served, testing)
    measured = results.measurements()
    verdict = _verdict(job, measured, estimating)
    stats = _stats_on_target(served, watching)
    in_source = data.summary.splits[Split.SOURCE_TRAIN].per_class or {}
    warnings = [*data.summary.warnings, *licence_warnings(_backbones(job))]
    return Report(
        metric=job.task.metric.name,
        verdict=verdict,
        scores=ModelScores(**{model: _scores(measured, model) for model in MODELS}),
        balanced=_balanced(measured),
        classes=data.classes,
        data=data.summary.model_copy(update={"warnings": warnings}),
        settings=_settings(job),
        measured=measured,
        gain=results.gains(),
        teacher_groups=results.teacher_groups(),
        unlabelled=stats.summary(np.array([in_source.get(name, 0) for name in data.classes])),
        training={name: _training_log(model) for name, model in job.models.items()},
        pictures=job.task.draw_examples(served, stats, drawing),
    )


@dataclass(frozen=True)
class _TestSet:
    metrics: dict[ModelName, Metric]
    outcomes: Outcomes


class TestResults:
    """One pass over each test set gives every figure that needs labels."""

    def __init__(self, job: TrainedJob, progress: Progress) -> None:
        splits = [split for split in TEST_SPLITS if split in job.data.splits]
        parts = progress.split(*(job.data.summary.splits[split].images for split in splits))
        self._classes, self._metric = job.data.classes, job.task.metric
        self._domains: dict[ScoredDomain, list[_TestSet]] = {}
        for split, part in zip(splits, parts, strict=True):
            counted = _count(job, split, part)
            if len(counted.metrics["student"]):
                self._domains[split.domain] = [counted]
        if len(self._domains) == len(TEST_SPLITS):
            self._domains["expanded"] = [test for each in self._domains.values() for test in each]

    def measurements(self) -> Measured:
        if not self._domains:
            return {}
        widest = self._metrics(list(self._domains)[-1], "student")
        listed = weakest_classes(widest, len(self._classes), LISTED_CLASSES)
        return {
            domain: {
                model: summarise(self._metrics(domain, model), self._classes, listed)
                for model in MODELS
            }
            for domain in self._domains
        }

    def gains(self) -> dict[ScoredDomain, Interval]:
        return {
            domain: self._metric.gain(
                self._metrics(domain, "source_teacher"), self._metrics(domain, "student")
            )
            for domain in self._domains
        }

    def teacher_groups(self) -> dict[ScoredDomain, TeacherGroups]:
        return {
            domain: Outcomes.groups([test.outcomes for test in tests])
            for domain, tests in self._domains.items()
        }

    def _metrics(self, domain: ScoredDomain, model: ModelName) -> list[Metric]:
        return [test.metrics[model] for test in self._domains[domain]]


def _count(job: TrainedJob, split: Split, progress: Progress) -> _TestSet:
    task, classes = job.task, len(job.data.classes)
    test = _TestSet({m: task.metric(classes) for m in MODELS}, Outcomes(TEACHERS[split.domain]))
    truths = task.training.ground_truth(job.data, split)
    for row, truth in enumerate(truths):
        progress.advance(row / len(truths))
        predicted = {
            name: task.postprocessor.class_indices(model.outputs[split][row], truth.shape)
            for name, model in job.models.items()
        }
        for name, metric in test.metrics.items():
            labelled = metric.add(truth, predicted[name])
        test.outcomes.add(truth, predicted, labelled)
    return test


def _stats_on_target(job: TrainedJob, progress: Progress) -> PredictionStats:
    """Covers all the target's training images, or the first ones where there are very many."""
    stats = PredictionStats(job.data.classes)
    outputs = {name: model.outputs[Split.TARGET_TRAIN] for name, model in job.models.items()}
    per_image = job.probabilities(outputs["student"][:1]).numel()
    # Rows are in the order of their hashes, so the first are a fair sample.
    images = min(len(outputs["student"]), _MOST_PROBABILITIES // per_image)
    step = max(1, _PROBABILITIES_AT_ONCE // per_image)
    for start in range(0, images, step):
        progress.advance(start / images)
        batch = slice(start, min(start + step, images))
        stats.add({name: job.probabilities(rows[batch]) for name, rows in outputs.items()})
    return stats


def _verdict(job: TrainedJob, measured: Measured, progress: Progress) -> Verdict:
    student = {domain: models["student"] for domain, models in measured.items()}
    source_score, source_change = 0.0, None
    if Domain.SOURCE in measured:
        source_score = student[Domain.SOURCE].score
        source_change = source_score - measured[Domain.SOURCE]["source_teacher"].score
    estimate = job.task.estimate(job, source_score, progress)
    return reach_verdict(estimate, student, job.data.summary, source_change, job.choice)


def _scores(measured: Measured, model: ModelName) -> DomainScores:
    found = {domain: models[model].score for domain, models in measured.items()}
    return DomainScores.model_validate(dict.fromkeys(DomainScores.model_fields) | found)


def _balanced(measured: Measured) -> DomainScores | None:
    student = {domain: models["student"] for domain, models in measured.items()}
    if not any(found.balanced for found in student.values()):
        return None
    scores = {domain: found.headline.score for domain, found in student.items()}
    return DomainScores.model_validate(dict.fromkeys(DomainScores.model_fields) | scores)


def _training_log(model: TrainedModel) -> TrainingLog:
    curves = {run: _thinned(curve) for run, curve in model.curves.items() if curve}
    return TrainingLog(method=model.method, params=model.params, curves=curves)


def _thinned(curve: Curve) -> LossCurves:
    """Averages the many points of a long run in groups."""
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


def _settings(job: TrainedJob) -> dict[str, Any]:
    """The settings that reproduce the run, given the data."""
    versions = {name: _version(name) for name in _LIBRARIES}
    return {
        "job": _without_locations(job.spec),
        "plan": job.plan,
        "versions": {**versions, "python": platform.python_version()},
        "devices": job.stage_devices,
        "licences": {name: licence_of(name) for name in _backbones(job)},
    }


def _backbones(job: TrainedJob) -> list[str]:
    return [job.models[name].architecture.backbone for name in ("source_teacher", "student")]


def _without_locations(spec: JobSpec) -> dict[str, Any]:
    """The job, with a placeholder for each set's images. Their options decide how they are read."""
    domains: dict[str, dict[str, Any]] = {}
    for split, manifest in spec.manifests().items():
        options = options_of(manifest).model_dump(
            mode="json", exclude={"path", "dataset", "items"}, exclude_defaults=True
        )
        domains.setdefault(split.domain, {})[split.role] = {
            "path": f"PATH_TO_{split.upper()}",
            **options,
        }
    return domains | spec.model_dump(mode="json", exclude=set(domains))


def _version(distribution: str) -> str | None:
    try:
        return version(distribution)
    except PackageNotFoundError:  # The library also runs from a plain copy of its folder.
        return None
