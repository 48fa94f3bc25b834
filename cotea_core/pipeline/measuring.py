"""A job's three models on its test sets, and on the target's unlabelled images."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cotea_core.data.splits import UNLABELLED, SplitName
from cotea_core.evaluation.agreement import Outcomes
from cotea_core.evaluation.findings import LISTED_CLASSES, MODELS, Domain, ModelName, TeacherGroups
from cotea_core.evaluation.measurement import Interval, Measurement
from cotea_core.evaluation.metrics import METRICS, Tally
from cotea_core.evaluation.scores import summarise, weakest_classes
from cotea_core.evaluation.unlabelled import Behaviour
from cotea_core.pipeline.stage import Stage
from cotea_core.tasks.answers import ANSWERS, at_points
from cotea_core.training.progress import Progress

Outputs = Mapping[ModelName, Mapping[SplitName, np.ndarray]]
"""Each model's kept rows."""

_TESTS: dict[Domain, tuple[SplitName, ModelName]] = {
    "source": ("source_test", "source_teacher"),
    "target": ("target_test", "target_teacher"),
}
_CHANCES_AT_ONCE = 2**21
_MOST_CHANCES = 2**26


@dataclass(frozen=True)
class _TestSet:
    tallies: dict[ModelName, Tally]
    outcomes: Outcomes


class TestResults:
    """One pass over each test set gives every figure that needs labels."""

    def __init__(self, stage: Stage, outputs: Outputs, progress: Progress) -> None:
        data = stage.prepared.data
        tests = {domain: test for domain, test in _TESTS.items() if test[0] in data.splits}
        parts = progress.split(*(data.summary.splits[split].images for split, _ in tests.values()))
        self._classes, self._metric = data.classes, METRICS[stage.spec.task]
        self._domains: dict[Domain, list[_TestSet]] = {}
        for (domain, (split, teacher)), part in zip(tests.items(), parts, strict=True):
            counted = _count(stage, outputs, split, teacher, part)
            if len(counted.tallies["student"]):
                self._domains[domain] = [counted]
        if len(self._domains) == len(_TESTS):
            self._domains["expanded"] = self._domains["source"] + self._domains["target"]

    def measurements(self) -> dict[Domain, dict[ModelName, Measurement]]:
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

    def gains(self) -> dict[Domain, Interval]:
        return {
            domain: self._metric.gain(
                self._tallies(domain, "source_teacher"), self._tallies(domain, "student")
            )
            for domain in self._domains
        }

    def teacher_groups(self) -> dict[Domain, TeacherGroups]:
        return {
            domain: Outcomes.groups([test.outcomes for test in tests])
            for domain, tests in self._domains.items()
        }

    def _tallies(self, domain: Domain, model: ModelName) -> list[Tally]:
        return [test.tallies[model] for test in self._domains[domain]]


def _count(
    stage: Stage, outputs: Outputs, split: SplitName, own_teacher: ModelName, progress: Progress
) -> _TestSet:
    task, classes = stage.spec.task, len(stage.prepared.data.classes)
    test = _TestSet({model: METRICS[task](classes) for model in MODELS}, Outcomes(own_teacher))
    truths = stage.prepared.truth(split)
    for row, truth in enumerate(truths):
        progress.advance(row / len(truths))
        predicted = {
            model: ANSWERS[task].predicted(outputs[model][split][row], truth.shape)
            for model in MODELS
        }
        for model, tally in test.tallies.items():
            labelled = tally.add(truth, predicted[model])
        test.outcomes.add(truth, predicted, labelled)
    return test


def watch_on_target(stage: Stage, outputs: Outputs, progress: Progress) -> Behaviour:
    """On all the target's training images, or on the first where there are very many."""
    behaviour = Behaviour(stage.prepared.data.classes)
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


def chances(stage: Stage, kept: np.ndarray) -> Tensor:
    """N×K×P, at one place in a classified image, and at the same places in any model's masks."""
    classes = len(stage.prepared.data.classes)
    found = stage.prepared.task.probabilities(torch.tensor(at_points(kept)), classes)
    return found.reshape(len(kept), classes, -1)
