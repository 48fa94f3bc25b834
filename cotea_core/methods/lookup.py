"""From a method's name to its class, and to a trained teacher."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from cotea_core.methods.catalog import UDA_METHODS, MethodEntry
from cotea_core.schema import Schema
from cotea_core.training.loop import Trainer
from cotea_core.training.method import Method, Setup
from cotea_core.training.progress import Progress


def look_up(entry: MethodEntry, params: Mapping[str, Any]) -> tuple[Any, Schema]:
    """The method's class, and `params` with the defaults filled in."""
    return resolve_name(f"{__package__}.{entry.implementation}"), entry.params(**params)


def train_teacher(
    name: str, params: Mapping[str, Any], setup: Setup, trainer: Trainer, progress: Progress
) -> Method:
    """Trains the UDA method `name`, after its warm start if it has one."""
    method_class, typed = look_up(UDA_METHODS[name].for_task(setup.task.name), params)
    warm = None
    if method_class.warm_start:
        warming, progress = progress.split(1, 1)
        warm = trainer.train(
            f"{name} warm start", lambda: method_class.warm_start(setup, typed), setup.data, warming
        )

    def build() -> Method:
        method: Method = method_class(setup, typed)
        if warm:
            method.start_from(warm)
        return method

    return trainer.train(name, build, setup.data, progress)
