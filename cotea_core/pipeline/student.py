"""The `student` stage."""

from functools import partial

from cotea_core.methods.catalog import STUDENT_METHODS
from cotea_core.methods.lookup import look_up
from cotea_core.methods.students import Student, Teachers
from cotea_core.pipeline.folders import ModelFolder, ModelNotes
from cotea_core.pipeline.stage import Stage
from cotea_core.pipeline.teachers import load_teacher
from cotea_core.pipeline.teaching import cached_teacher, live_teacher
from cotea_core.training.method import Setup, Teacher
from cotea_core.training.scan import settle_on_whole_images


def student(stage: Stage) -> None:
    name, setup, trainer = (
        stage.spec.student_method,
        stage.setup("student"),
        stage.trainer("student"),
    )
    student_class, params = look_up(
        STUDENT_METHODS[name].for_task(stage.spec.task), stage.spec.student_params
    )
    source, target = stage.model("source_teacher"), stage.model("target_teacher")
    teachers = Teachers(*(_as_teacher(stage, setup, model) for model in (source, target)))

    def build() -> Student:
        method: Student = student_class(setup, params, teachers)
        if stage.prepared.plan.student_starts_from_teacher:
            _copy_what_fits(target, method)
        return method

    training, scanning = stage.split_progress("student")
    method = trainer.train(name, build, setup.data, training)
    if trainer.recipe.crop:
        data = setup.data.calling(partial(scanning.advance, 0))
        settle_on_whole_images(method.network.get_submodule("body"), data)
    notes = ModelNotes(method=name, params=params.model_dump(), curves=trainer.curves)
    stage.write_model("student", method.network, notes, scanning)


def _as_teacher(stage: Stage, setup: Setup, model: ModelFolder) -> Teacher:
    if stage.prepared.plan.live_teachers and model.notes.method:
        return live_teacher(load_teacher(stage, model), setup.architecture, stage.device)
    source = setup.data.source.table(model.outputs("source_train"))
    target = setup.data.target.table(model.outputs("target_train"))
    return cached_teacher({"source": source, "target": target}, setup.task, setup.classes)


def _copy_what_fits(teacher: ModelFolder, method: Student) -> None:
    """A method may have given its teacher a head of its own."""
    own = method.network.state_dict()
    for name, value in teacher.weights().items():
        if name in own and own[name].shape == value.shape:
            own[name].copy_(value)
