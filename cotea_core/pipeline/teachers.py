"""The two teachers' stages."""

from functools import partial

from torch import nn

from cotea_core.hardware import place
from cotea_core.methods.auto.teacher import train_auto
from cotea_core.methods.catalog import UDA_METHODS
from cotea_core.methods.lookup import look_up, train_teacher
from cotea_core.methods.source_only import SourceOnly
from cotea_core.pipeline.folders import ModelFolder, ModelNotes
from cotea_core.pipeline.stage import Stage

_SOURCE_ONLY = "source_only"


def source_teacher(stage: Stage) -> None:
    setup, trainer = stage.setup("teachers"), stage.trainer("teachers")
    training, scanning = stage.split_progress("teachers")
    method = trainer.train(_SOURCE_ONLY, partial(SourceOnly, setup), setup.data, training)
    notes = ModelNotes(method=_SOURCE_ONLY, curves=trainer.curves)
    stage.write_model("teachers", method.network, notes, scanning)


def target_teacher(stage: Stage) -> None:
    name, params = stage.spec.uda_method, stage.spec.uda_params
    setup, trainer = stage.setup("teachers"), stage.trainer("teachers")
    training, scanning = stage.split_progress("teachers")
    if look_up(UDA_METHODS[name].for_task(stage.spec.task), params)[0] is train_auto:
        adapted = train_auto(setup, trainer, training)
        name, method = adapted.name, adapted.method
        ModelFolder(stage.output).write_untrained_view(adapted.untrained)
    else:
        method = train_teacher(name, params, setup, trainer, training)
    notes = ModelNotes(method=name, params=params, curves=trainer.curves)
    stage.write_model("teachers", method.network, notes, scanning)


def load_teacher(stage: Stage, folder: ModelFolder) -> nn.Module:
    """Only a teacher's method knows the shape of its network."""
    setup, notes = stage.setup("teachers", pretrained=False), folder.notes
    if notes.method in UDA_METHODS:
        method, params = look_up(UDA_METHODS[notes.method].for_task(stage.spec.task), notes.params)
        network: nn.Module = method(setup, params).network
    else:
        network = setup.new_network()
    network.load_state_dict(folder.weights())
    return place(network, stage.device)
