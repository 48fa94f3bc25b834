"""A classifier's examples, with Grad-CAM (Selvaraju et al., 2017) to show where it looked."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cotea_core.data.images.draw import jpeg_text, with_heat
from cotea_core.data.images.load import Size
from cotea_core.networks.backbones import UpperBlocks
from cotea_core.networks.device import mixed_precision, place
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.report import Example, ExampleAnswer
from cotea_core.schemas.splits import Split
from cotea_core.tasks.base import TrainedModel
from cotea_core.tasks.examples import ExampleImage, Examples

_LEAST_MAP_SIDE = 3


class GradCamExamples(Examples):
    side, at_random, hardest = 176, {Split.SOURCE_TEST: 2, Split.TARGET_TEST: 4}, 8

    def prediction(self, image: ExampleImage, stored: np.ndarray) -> ExampleAnswer:
        confidence = round(100 * float(self.job.probabilities(stored[None]).max()), 2)
        return ExampleAnswer(label=self.data.classes[stored.argmax()], confidence=confidence)

    def ground_truth(self, image: ExampleImage, truth: np.ndarray) -> ExampleAnswer:
        return ExampleAnswer(label=self.data.classes[truth])

    def input_sizes(self) -> list[Size]:
        return list(dict.fromkeys(each.architecture.input_size for each in self.models.values()))

    def varied(self, split: Split, rows: np.ndarray) -> np.ndarray:
        classes = self.models["student"].outputs[split][rows].argmax(1)
        seen_before = np.tril(classes[:, None] == classes, -1).sum(1)
        return np.asarray(rows[seen_before.argsort(stable=True)])

    def explain(self, images: Sequence[ExampleImage], examples: Sequence[Example]) -> None:
        # Models of one architecture share a pass through its frozen layers.
        grad_cam = cache(partial(self._grad_cam, images))
        for done, (name, model) in enumerate(self.models.items() if images else []):
            self.progress.advance(done / len(self.models))
            maps = self._heat_maps(model, images, grad_cam)
            if isinstance(maps, str):
                self.notes.append(f"The {name.replace('_', ' ')} has no Grad-CAM: {maps}.")
                continue
            for image, example, heat in zip(images, examples, maps, strict=True):
                example.answers[name].jpeg = jpeg_text(with_heat(image.thumbnail, heat))

    def _heat_maps(
        self,
        model: TrainedModel,
        images: Sequence[ExampleImage],
        grad_cam: Callable[[Architecture], "GradCam"],
    ) -> np.ndarray | str:
        """Gives a map of the predicted class for each image, or the reason why there is none."""
        if model.method is None:
            return "it is a stored model, of which a job keeps only the outputs"
        classes = [model.outputs[image.split][image.row].argmax() for image in images]
        network, chosen = model.load_network(), torch.tensor(classes, device=self.job.device)
        backbone = model.architecture.backbone
        try:
            heat = grad_cam(model.architecture).heat(network, chosen)
        except (AttributeError, RuntimeError) as error:
            # A few of timm's backbones are laid out oddly, and a picture must not cost the job.
            return f"{backbone} could not be read ({type(error).__name__})"
        return f"no layer of {backbone} gives a map" if heat is None else heat.cpu().numpy()

    def _grad_cam(self, images: Sequence[ExampleImage], architecture: Architecture) -> "GradCam":
        frozen: nn.Module = nn.Identity()
        if not architecture.trains_all_layers:
            frozen, _ = self.job.task.networks.split_backbone(architecture, pretrained=True)
        pixels = np.stack([image.pixels[architecture.input_size] for image in images])
        return GradCam(
            place(frozen, self.job.device),
            torch.tensor(pixels, device=self.job.device),
            holds_backbone=architecture.trainable_blocks == 0,
        )


class _Reading(NamedTuple):
    activations: Tensor
    backbone: nn.Module

    def as_map(self, values: Tensor) -> Tensor:
        """Rearranges the backbone's activations as N×C×h×w."""
        if values.ndim == 3:
            side = math.isqrt(values.shape[1] - getattr(self.backbone, "num_prefix_tokens", 0))
            patches = values[:, -(side**2) :]
            return patches.reshape(len(values), side, side, -1).movedim(3, 1).float()
        channels_last = getattr(self.backbone, "output_fmt", None) == "NHWC"
        return (values.movedim(3, 1) if channels_last else values).float()


class GradCam:
    """Explains networks that share frozen layers, which run once. It alters their modules."""

    def __init__(self, frozen: nn.Module, pixels: Tensor, *, holds_backbone: bool) -> None:
        """With `holds_backbone`, the whole backbone is among the `frozen` layers."""
        self._side = max(pixels.shape[1:])
        self._in_frozen = _tap(
            frozen, _backbones(frozen)[-1:] if holds_backbone else [], self._side
        )
        with torch.enable_grad(), mixed_precision(pixels.device):
            self._inputs = frozen(pixels.float()).float()

    @torch.enable_grad()
    def heat(self, network: nn.Module, classes: Tensor) -> Tensor | None:
        """Gives N×h×w maps from 0 to 1, of one class an image, or None if no layer can."""
        in_network = _tap(network, _backbones(network), self._side)
        chosen = network(self._inputs).logits.gather(1, classes[:, None]).sum()
        # A network that is a pair has two backbones, and both count.
        readings = self._in_frozen + in_network
        if not readings:
            return None
        layers = [reading.activations for reading in readings]
        gradients = torch.autograd.grad(chosen, layers, retain_graph=True)
        parts = [
            each.as_map(gradient).mean((2, 3), keepdim=True)
            * each.as_map(each.activations.detach())
            for each, gradient in zip(readings, gradients, strict=True)
        ]
        heat = F.relu(torch.cat(parts, 1).sum(1))
        if heat[0].numel() == 1:
            return None
        return heat / heat.amax((1, 2), keepdim=True).clamp_min(1e-30)


def _tap(module: nn.Module, backbones: list[nn.Module], side: int) -> list[_Reading]:
    """The list fills as `module` runs. Autograd records nothing below the layers read."""
    module.eval().requires_grad_(False)
    readings: list[_Reading] = []
    for backbone in backbones:
        _tap_backbone(backbone, side, readings)
    return readings


def _backbones(module: nn.Module) -> list[nn.Module]:
    if isinstance(module, UpperBlocks) or hasattr(module, "forward_head"):
        return [module]
    return [found for child in module.children() for found in _backbones(child)]


def _tap_backbone(backbone: Any, side: int, readings: list[_Reading]) -> None:
    def read(activations: Tensor) -> Tensor:
        readings.append(_Reading(activations.detach().requires_grad_(), backbone))
        return readings[-1].activations.clone()

    def read_after(layer: nn.Module) -> None:
        layer.register_forward_hook(lambda _layer, _inputs, output: read(output))

    stages = list(getattr(backbone, "feature_info", []))
    wide = [stage for stage in stages if side / stage["reduction"] >= _LEAST_MAP_SIDE]
    if isinstance(backbone, UpperBlocks) or getattr(backbone, "global_pool", None) == "token":
        # Only the class token leaves the last block, so the patches are read as they enter it.
        norms = [layer for name, layer in backbone.named_modules() if name.endswith(".norm1")]
        for norm in norms[-1:]:
            read_after(norm)
    elif 0 < len(wide) < len(stages):
        # Of a thumbnail, the last stages hold a pixel or two.
        read_after(backbone.get_submodule(wide[-1]["module"]))
    else:
        pool = backbone.forward_head
        backbone.forward_head = lambda features, **options: pool(read(features), **options)
