"""From a method's name to its class, and which networks it can train."""

from collections.abc import Mapping
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any

import torch

from cotea_core.errors import invalid_field
from cotea_core.methods.cdtrans import attention_projections
from cotea_core.networks.network import NetworkBuilder
from cotea_core.progress import Progress
from cotea_core.schemas.base import Schema
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.catalog import UDA_METHODS, MethodEntry
from cotea_core.schemas.presets import PresetName
from cotea_core.training.method import Method, Setup
from cotea_core.training.trainer import Trainer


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


def check_method(
    name: str, preset: PresetName, architecture: Architecture, networks: NetworkBuilder
) -> None:
    """Raises if the UDA method `name` cannot train teachers of this `architecture`."""
    entry = UDA_METHODS[name]
    frozen = architecture.trainable_blocks == 0
    fault, remedies = f"does not run under the {preset} preset", []
    if preset not in entry.presets:
        remedies.append(f"preset to {' or '.join(entry.presets)}")
    if entry.needs == "pixels" and not architecture.trains_all_layers:
        fault = "changes the images, so it trains the whole backbone"
        remedies.append('training.trainable_blocks to "all"')
    if entry.needs == "attention" and not _trains_attention(architecture, networks):
        fault = "trains the attention blocks of a vision transformer"
        unfrozen = architecture.model_copy(update={"trainable_blocks": "all"})
        if not _trains_attention(unfrozen, networks):
            remedies.append("backbone to one such as deit_small_patch16_224.fb_in1k")
        if frozen:
            remedies.append("training.trainable_blocks to 1 or more")
    if entry.needs == "features" and frozen and architecture.neck == "none":
        fault = "moves the features that the classifier reads, and here they are frozen"
        remedies.append("preset to fast, or training.trainable_blocks to 1 or more")
    if remedies:
        message = f"{name} {fault}. Set {' and '.join(remedies)}, or choose another method."
        raise invalid_field("uda_method", message)


@lru_cache(maxsize=64)
def _trains_attention(architecture: Architecture, networks: NetworkBuilder) -> bool:
    with torch.device("meta"):
        _, body = networks.split_backbone(architecture, pretrained=False)
    return bool(attention_projections(body))
