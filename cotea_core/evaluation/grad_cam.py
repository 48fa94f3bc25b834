"""Grad-CAM (Selvaraju et al., 2017): where in an image a classifier found its answer."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cotea_core.networks.backbones import UpperBlocks
from cotea_core.networks.device import mixed_precision

_LEAST_MAP_SIDE = 3


class _Reading(NamedTuple):
    activations: Tensor
    backbone: nn.Module

    def as_grid(self, values: Tensor) -> Tensor:
        """N×C×h×w, from however the backbone lays out its activations."""
        if values.ndim == 3:
            side = math.isqrt(values.shape[1] - getattr(self.backbone, "num_prefix_tokens", 0))
            patches = values[:, -(side**2) :]
            return patches.reshape(len(values), side, side, -1).movedim(3, 1).float()
        channels_last = getattr(self.backbone, "output_fmt", None) == "NHWC"
        return (values.movedim(3, 1) if channels_last else values).float()


class GradCam:
    """For networks over one frozen trunk, which runs once. It alters the modules it is given."""

    def __init__(self, trunk: nn.Module, pixels: Tensor, *, holds_backbone: bool) -> None:
        """With `holds_backbone`, the backbone ends in the trunk."""
        self._side = max(pixels.shape[1:])
        self._in_trunk = _tap(trunk, _backbones(trunk)[-1:] if holds_backbone else [], self._side)
        with torch.enable_grad(), mixed_precision(pixels.device):
            self._inputs = trunk(pixels.float()).float()

    @torch.enable_grad()
    def heat(self, network: nn.Module, classes: Tensor) -> Tensor | None:
        """N×h×w from 0 to 1, for one class in each image. None if there is no layer to read."""
        in_network = _tap(network, _backbones(network), self._side)
        chosen = network(self._inputs).logits.gather(1, classes[:, None]).sum()
        # A network that is a pair has two backbones, and both count.
        readings = self._in_trunk + in_network
        if not readings:
            return None
        layers = [reading.activations for reading in readings]
        slopes = torch.autograd.grad(chosen, layers, retain_graph=True)
        parts = [
            each.as_grid(slope).mean((2, 3), keepdim=True) * each.as_grid(each.activations.detach())
            for each, slope in zip(readings, slopes, strict=True)
        ]
        heat = F.relu(torch.cat(parts, 1).sum(1))
        if heat[0].numel() == 1:
            return None
        return heat / heat.amax((1, 2), keepdim=True).clamp_min(1e-30)


def _tap(module: nn.Module, backbones: list[nn.Module], side: int) -> list[_Reading]:
    """A list that fills as `module` runs. Autograd records nothing below the layers read."""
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
