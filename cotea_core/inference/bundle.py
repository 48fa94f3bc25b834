"""A model as one self-contained folder: its weights and their description."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from cotea_core.networks.backbones import cut_backbone
from cotea_core.networks.network import Network, add_head, save_weights
from cotea_core.runtime.compiled_model import Top, Trunk, close_calls
from cotea_core.runtime.onnx_trace import Untraceable
from cotea_core.runtime.quantise import Scales
from cotea_core.runtime.select import batch_size, exact_runtime, gated_trial
from cotea_core.schemas.bundle import (
    INFO_FILE,
    SCALES_FILE,
    WEIGHTS_FILE,
    Architecture,
    BundleInfo,
    Runtime,
    read_bundle_info,
)


class Layers(nn.Module):
    """A whole network in fp32, under the names that its weights have in a bundle."""

    def __init__(self, architecture: Architecture, classes: int, *, pretrained: bool) -> None:
        super().__init__()
        self.trunk, body = cut_backbone(architecture, pretrained=pretrained)
        self.top: Network = add_head(body, architecture, classes)
        self.eval().requires_grad_(False)


class HalvesScales(NamedTuple):
    trunk: Scales
    top: Scales


def write_bundle(folder: Path, layers: Layers, scales: HalvesScales, **info: Any) -> None:
    """`info` is the rest of the `BundleInfo`."""
    folder.mkdir()
    save_weights(layers.state_dict(), folder / WEIGHTS_FILE)
    halves = scales._asdict().items()
    if named := {f"{half}:{name}": each for half, some in halves for name, each in some.items()}:
        save_weights(named, folder / SCALES_FILE)
    description = BundleInfo(weights_sha256=weights_digest(folder), **info)
    (folder / INFO_FILE).write_text(description.model_dump_json(indent=2), encoding="utf-8")


def weights_digest(folder: Path) -> str:
    with (folder / WEIGHTS_FILE).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def load_layers(folder: Path, info: BundleInfo) -> Layers:
    layers = Layers(info.architecture, len(info.classes), pretrained=False)
    layers.load_state_dict(load_file(folder / WEIGHTS_FILE))
    return layers


class Bundle:
    """A loaded model, in the fastest precision that was gated and that this machine has.

    It needs nothing but its folder, and only while it loads. Threads may share it.
    """

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.info = info = read_bundle_info(folder)
        architecture, layers = info.architecture, load_layers(folder, info)
        trial = gated_trial(info.served, architecture, device)
        self._exact_runtime = exact = exact_runtime(architecture, device)
        self.runtime = trial.runtime if trial else exact
        self.batch_size = batch_size(architecture)
        scales = _read_scales(folder)

        def halves(runtime: Runtime) -> tuple[Trunk, Top]:
            trunk = Trunk(layers.trunk, architecture, runtime, scales.trunk)
            return trunk, Top(layers.top, info.task, architecture, runtime, scales.top)

        self._fast, self._exact = halves(self.runtime), halves(exact)
        self._close_call = trial.close_call if trial else 0

    def outputs(self, pixels: np.ndarray) -> np.ndarray:
        """What the task keeps of the logits, for N×H×W×3 bytes."""
        try:
            outputs = self._run(self._fast, pixels)
        except Untraceable:  # This machine's OpenVINO refuses what the exporter's took.
            self._fast, self._close_call, self.runtime = self._exact, 0, self._exact_runtime
            return self._run(self._exact, pixels)
        # One by one, since they are rare, and a second compiled form of fp32 is large.
        for row in close_calls(outputs, self._close_call):
            outputs[row] = self._run(self._exact, pixels[row : row + 1])[0]
        return outputs

    def warm_up(self) -> None:
        """Compiles all that a later call could need."""
        grey = np.full((torch.get_num_threads(), *self.info.architecture.input_size, 3), 128, "u1")
        self.outputs(grey)
        self.outputs(grey[:1])
        if self._close_call:
            self._run(self._exact, grey[:1])

    def _run(self, halves: tuple[Trunk, Top], pixels: np.ndarray) -> np.ndarray:
        (trunk, top), starts = halves, range(0, len(pixels), self.batch_size)
        return np.concatenate([top(trunk(pixels[at : at + self.batch_size])) for at in starts])


def _read_scales(folder: Path) -> HalvesScales:
    scales = HalvesScales({}, {})
    if (folder / SCALES_FILE).exists():
        for key, scale in load_file(folder / SCALES_FILE).items():
            half, _, name = key.partition(":")
            scales._asdict()[half][name] = scale.clone()
    return scales
