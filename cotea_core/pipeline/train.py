"""The stages that train: the two teachers and the student."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cotea_core.methods.auto.selection import Candidates
from cotea_core.methods.auto.teacher import train_auto
from cotea_core.methods.registry import look_up, train_teacher
from cotea_core.methods.source_only import SourceOnly
from cotea_core.methods.students import Student, Teachers
from cotea_core.networks.device import place
from cotea_core.pipeline.artifacts import ModelFolder, ModelNotes, Stage
from cotea_core.pipeline.plan import Role
from cotea_core.runtime.engine import Engine
from cotea_core.runtime.select import training_runtime
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.catalog import STUDENT_METHODS, UDA_METHODS
from cotea_core.schemas.report import MODELS, TEACHERS, Choice, ModelName, distinct_models
from cotea_core.schemas.splits import Domain, Split
from cotea_core.training.method import Setup, Teacher, TrainingTask

_SOURCE_ONLY = "source_only"


class _Logits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.network(inputs).logits
        return logits


def live_teacher(network: nn.Module, architecture: Architecture, device: torch.device) -> Teacher:
    """A teacher that runs on the student's own inputs, in the precision that it was trained in."""
    logits = _Logits(place(network, device)).eval().requires_grad_(False)
    runtime = training_runtime(architecture, device, int8=False)
    if runtime.engine == "torch":
        return lambda samples: logits(samples.inputs).softmax(1)
    engine = Engine(logits, runtime, {}, architecture.image_size)
    return lambda samples: torch.from_numpy(engine(samples.inputs.numpy())).softmax(1)


def cached_teacher(tables: Mapping[Domain, Any], task: TrainingTask, classes: int) -> Teacher:
    """A teacher that looks up its stored outputs for each training image before augmentation."""
    return lambda samples: task.probabilities(samples.take(tables[samples.domain]), classes)


def source_teacher(stage: Stage) -> None:
    setup, trainer = stage.setup("teachers"), stage.trainer("teachers")
    training, predicting = stage.split_progress("teachers")
    method = trainer.train(_SOURCE_ONLY, partial(SourceOnly, setup), setup.data, training)
    notes = ModelNotes(method=_SOURCE_ONLY, curves=trainer.curves)
    stage.write_model("teachers", method.network, notes, predicting)


def target_teacher(stage: Stage) -> None:
    name, params = stage.spec.uda_method, stage.spec.uda_params
    setup, trainer = stage.setup("teachers"), stage.trainer("teachers")
    training, predicting = stage.split_progress("teachers")
    if look_up(UDA_METHODS[name].for_task(stage.spec.task), params)[0] is train_auto:
        adapted = train_auto(setup, trainer, training)
        name, method = adapted.name, adapted.method
        ModelFolder(stage.output).write_untrained_view(adapted.untrained)
    else:
        method = train_teacher(name, params, setup, trainer, training)
    notes = ModelNotes(method=name, params=params, curves=trainer.curves)
    stage.write_model("teachers", method.network, notes, predicting)


def load_network(stage: Stage, role: Role, folder: ModelFolder) -> nn.Module:
    """Rebuilds a trained network. Only a teacher's method knows the shape of its own."""
    setup, notes = stage.setup(role, pretrained=False), folder.notes
    if role != "student" and notes.method in UDA_METHODS:
        method, params = look_up(UDA_METHODS[notes.method].for_task(stage.spec.task), notes.params)
        network: nn.Module = method(setup, params).network
    else:
        network = setup.new_network()
    network.load_state_dict(folder.weights())
    return place(network, stage.device)


def choose_teacher(stage: Stage) -> Choice | None:
    """Compares the teachers once both are trained, so that they can train side by side."""
    source, target = stage.model("source_teacher"), stage.model("target_teacher")
    if not (target.notes.method and UDA_METHODS[stage.spec.uda_method].may_keep_source_teacher):
        return None
    data = stage.prepared.data
    found = data.summary.splits[Split.SOURCE_TRAIN].per_class or {}
    counts = {name: found.get(name, 0) for name in data.classes}
    adapted, unadapted = (model.outputs(Split.TARGET_TRAIN) for model in (target, source))
    candidates = Candidates(
        target.notes.method, adapted, unadapted, counts, target.untrained_view()
    )
    return stage.prepared.task.choose_teacher(candidates)


def chosen_models(stage: Stage, choice: Choice | None) -> dict[ModelName, ModelFolder]:
    """Gives each model's folder. The source teacher stands in where `choice` dropped the other."""
    kept = distinct_models(choice)
    return {name: stage.model(name if name in kept else "source_teacher") for name in MODELS}


def student(stage: Stage) -> None:
    name, choice = stage.spec.student_method, choose_teacher(stage)
    setup, trainer = stage.setup("student"), stage.trainer("student")
    entry = STUDENT_METHODS[name].for_task(stage.spec.task)
    student_class, params = look_up(entry, stage.spec.student_params)
    source, target = (chosen_models(stage, choice)[teacher] for teacher in TEACHERS.values())
    teachers = Teachers(*(_as_teacher(stage, setup, model) for model in (source, target)))

    def build() -> Student:
        method: Student = student_class(setup, params, teachers)
        if stage.prepared.plan.student_starts_from_teacher:
            _copy_what_fits(target, method)
        return method

    training, predicting = stage.split_progress("student")
    method = trainer.train(name, build, setup.data, training)
    setup.task.finish_student(method.network, setup.data.reporting_to(predicting), trainer.recipe)
    notes = ModelNotes(
        method=name, params=params.model_dump(), curves=trainer.curves, choice=choice
    )
    stage.write_model("student", method.network, notes, predicting)


def _as_teacher(stage: Stage, setup: Setup, model: ModelFolder) -> Teacher:
    if stage.prepared.plan.live_teachers and model.notes.method:
        return live_teacher(
            load_network(stage, "teachers", model), setup.architecture, stage.device
        )
    source = setup.data.source.table(model.outputs(Split.SOURCE_TRAIN))
    target = setup.data.target.table(model.outputs(Split.TARGET_TRAIN))
    tables = {Domain.SOURCE: source, Domain.TARGET: target}
    return cached_teacher(tables, setup.task, setup.classes)


def _copy_what_fits(teacher: ModelFolder, method: Student) -> None:
    """Copies the weights whose shapes match, since a teacher may have a head of its own."""
    own = method.network.state_dict()
    for name, value in teacher.weights().items():
        if name in own and own[name].shape == value.shape:
            own[name].copy_(value)
