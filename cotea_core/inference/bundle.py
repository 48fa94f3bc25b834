"""A model as one self-contained folder: its weights and their description."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from cotea_core.networks.network import Network, NetworkBuilder, save_weights
from cotea_core.runtime.compiled_model import CompiledModel, ModelScales
from cotea_core.runtime.select import fp32_runtime, passed_trial
from cotea_core.schemas.bundle import (
    INFO_FILE,
    SCALES_FILE,
    WEIGHTS_FILE,
    Architecture,
    BundleInfo,
)
from cotea_core.tasks import TASKS
from cotea_core.tasks.base import Task


class Layers(nn.Module):
    """A whole network in fp32, under the names that its weights have in a bundle."""

    def __init__(
        self,
        networks: NetworkBuilder,
        architecture: Architecture,
        classes: int,
        *,
        pretrained: bool,
    ) -> None:
        super().__init__()
        self.trunk, body = networks.split_backbone(architecture, pretrained=pretrained)
        self.top: Network = networks.add_head(body, architecture, classes)
        self.eval().requires_grad_(False)


def write_bundle(folder: Path, layers: Layers, scales: ModelScales, **info: Any) -> None:
    """Creates the folder. `info` has the fields of `BundleInfo`, except the checksum."""
    folder.mkdir()
    save_weights(layers.state_dict(), folder / WEIGHTS_FILE)
    parts = scales._asdict().items()
    if named := {f"{part}:{name}": each for part, some in parts for name, each in some.items()}:
        save_weights(named, folder / SCALES_FILE)
    description = BundleInfo(weights_sha256=weights_digest(folder), **info)
    (folder / INFO_FILE).write_text(description.model_dump_json(indent=2), encoding="utf-8")


def weights_digest(folder: Path) -> str:
    with (folder / WEIGHTS_FILE).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def load_layers(folder: Path, info: BundleInfo) -> Layers:
    layers = Layers(
        TASKS[info.task].networks, info.architecture, len(info.classes), pretrained=False
    )
    layers.load_state_dict(load_file(folder / WEIGHTS_FILE))
    return layers


def load_model(folder: Path, info: BundleInfo, device: torch.device) -> CompiledModel:
    """Loads a bundle in the fastest precision that passed its check and that this machine has."""
    fp32 = compile_in_fp32(load_layers(folder, info), TASKS[info.task], info.architecture, device)
    if not (trial := passed_trial(info.served, info.architecture, device)):
        return fp32
    fast = replace(fp32, runtime=trial.runtime, scales=_read_scales(folder))
    fast.fallback, fast.margin_threshold = fp32, trial.close_call
    return fast


def compile_in_fp32(
    layers: Layers, task: Task, architecture: Architecture, device: torch.device
) -> CompiledModel:
    runtime, scales = fp32_runtime(architecture, device), ModelScales({}, {})
    return CompiledModel(
        layers.trunk, layers.top, architecture, task.postprocessor, runtime, scales
    )


def _read_scales(folder: Path) -> ModelScales:
    scales = ModelScales({}, {})
    if (folder / SCALES_FILE).exists():
        for key, scale in load_file(folder / SCALES_FILE).items():
            part, _, name = key.partition(":")
            scales._asdict()[part][name] = scale.clone()
    return scales
