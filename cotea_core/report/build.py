"""A job's report, from its models' outputs."""

import math
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
import torch

from cotea_core.evaluation.agreement import Outcomes, PredictionStats
from cotea_core.evaluation.decision import Estimate, reach_verdict
from cotea_core.evaluation.metrics import Metric, summarise, weakest_classes
from cotea_core.evaluation.prototypes import SAMPLE_SIZE, DomainEmbeddings
from cotea_core.networks.device import place
from cotea_core.networks.pretrained import licence_of, licence_warnings
from cotea_core.pipeline.artifacts import ModelNotes, Stage
from cotea_core.progress import Progress
from cotea_core.report.examples import Outputs, chances, take_pictures
from cotea_core.schemas.manifest import options_of
from cotea_core.schemas.report import (
    LISTED_CLASSES,
    MODELS,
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
from cotea_core.schemas.splits import UNLABELLED, SplitName
from cotea_core.spec import JobSpec
from cotea_core.tasks import TASKS
from cotea_core.tasks.classification.estimate import Evidence, estimate_on_labels
from cotea_core.tasks.segmentation.estimate import MaskEvidence, estimate_on_masks
from cotea_core.training.predict import evaluating, scan
from cotea_core.training.trainer import Curve

_TESTS: dict[ScoredDomain, tuple[SplitName, ModelName]] = {
    "source": ("source_test", "source_teacher"),
    "target": ("target_test", "target_teacher"),
}
_CHANCES_AT_ONCE = 2**21
_MOST_CHANCES = 2**26

_CURVE_POINTS = 60
_LIBRARIES = ("cotea-ude", "torch", "torchvision", "timm", "numpy", "pillow")


@dataclass(frozen=True)
class _TestSet:
    tallies: dict[ModelName, Metric]
    outcomes: Outcomes


class TestResults:
    """One pass over each test set gives every figure that needs labels."""

    def __init__(self, stage: Stage, outputs: Outputs, progress: Progress) -> None:
        data = stage.prepared.data
        tests = {domain: test for domain, test in _TESTS.items() if test[0] in data.splits}
        parts = progress.split(*(data.summary.splits[split].images for split, _ in tests.values()))
        self._classes, self._metric = data.classes, TASKS[stage.spec.task].metric
        self._domains: dict[ScoredDomain, list[_TestSet]] = {}
        for (domain, (split, teacher)), part in zip(tests.items(), parts, strict=True):
            counted = _count(stage, outputs, split, teacher, part)
            if len(counted.tallies["student"]):
                self._domains[domain] = [counted]
        if len(self._domains) == len(_TESTS):
            self._domains["expanded"] = self._domains["source"] + self._domains["target"]

    def measurements(self) -> dict[ScoredDomain, dict[ModelName, Measurement]]:
        if not self._domains:
            return {}
        widest = self._tallies(list(self._domains)[-1], "student")
        listed = weakest_classes(widest, len(self._classes), LISTED_CLASSES)
        return {
            domain: {
                model: summarise(self._tallies(domain, model), self._classes, listed)
                for model in MODELS
            }
            for domain in self._domains
        }

    def gains(self) -> dict[ScoredDomain, Interval]:
        return {
            domain: self._metric.gain(
                self._tallies(domain, "source_teacher"), self._tallies(domain, "student")
            )
            for domain in self._domains
        }

    def teacher_groups(self) -> dict[ScoredDomain, TeacherGroups]:
        return {
            domain: Outcomes.groups([test.outcomes for test in tests])
            for domain, tests in self._domains.items()
        }

    def _tallies(self, domain: ScoredDomain, model: ModelName) -> list[Metric]:
        return [test.tallies[model] for test in self._domains[domain]]


def _count(
    stage: Stage, outputs: Outputs, split: SplitName, own_teacher: ModelName, progress: Progress
) -> _TestSet:
    task, classes = stage.spec.task, len(stage.prepared.data.classes)
    test = _TestSet({model: TASKS[task].metric(classes) for model in MODELS}, Outcomes(own_teacher))
    truths = stage.prepared.truth(split)
    for row, truth in enumerate(truths):
        progress.advance(row / len(truths))
        predicted = {
            model: TASKS[task].postprocessor.predicted(outputs[model][split][row], truth.shape)
            for model in MODELS
        }
        for model, tally in test.tallies.items():
            labelled = tally.add(truth, predicted[model])
        test.outcomes.add(truth, predicted, labelled)
    return test


def watch_on_target(stage: Stage, outputs: Outputs, progress: Progress) -> PredictionStats:
    """On all the target's training images, or on the first where there are very many."""
    behaviour = PredictionStats(stage.prepared.data.classes)
    rows = {model: outputs[model][UNLABELLED] for model in MODELS}
    per_image = chances(stage, rows["student"][:1]).numel()
    # Rows are in the order of their hashes, so the first are a fair sample.
    images = min(len(rows["student"]), _MOST_CHANCES // per_image)
    step = max(1, _CHANCES_AT_ONCE // per_image)
    for start in range(0, images, step):
        progress.advance(start / images)
        batch = slice(start, min(start + step, images))
        behaviour.add({model: chances(stage, kept[batch]) for model, kept in rows.items()})
    return behaviour


def judge(
    stage: Stage,
    measured: Mapping[ScoredDomain, Mapping[ModelName, Measurement]],
    progress: Progress,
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
        DomainEmbeddings(source, data.source_labels[source_rows].cpu(), target, setup.classes),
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
        metric=TASKS[stage.spec.task].metric.metric,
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


def _scores(
    measured: dict[ScoredDomain, dict[ModelName, Measurement]], model: ModelName
) -> DomainScores:
    found = {domain: models[model].score for domain, models in measured.items()}
    return DomainScores(
        source=found.get("source"), target=found.get("target"), expanded=found.get("expanded")
    )


def _balanced(measured: dict[ScoredDomain, dict[ModelName, Measurement]]) -> DomainScores | None:
    student = {domain: models["student"] for domain, models in measured.items()}
    if not any(found.balanced for found in student.values()):
        return None
    scores = {domain: found.headline.score for domain, found in student.items()}
    return DomainScores.model_validate(dict.fromkeys(DomainScores.model_fields) | scores)


def _training(notes: ModelNotes) -> TrainingLog:
    curves = {run: _thinned(curve) for run, curve in notes.curves.items() if curve}
    return TrainingLog(method=notes.method, params=notes.params, curves=curves)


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
