"""timm's pretrained models."""

from functools import partial
from typing import Any

import timm
import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from cotea_core.errors import invalid_field
from cotea_core.networks.hub import download_patiently, require_on_hub


class Normalise(nn.Module):
    """From N×H×W×3 values in 0 to 255 to what `backbone` was trained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(backbone.pretrained_cfg["mean"]) * 255)
        self.register_buffer("std", torch.tensor(backbone.pretrained_cfg["std"]) * 255)

    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)


def separable_blocks(backbone: nn.Module) -> int:
    """Convolutional networks are not cut inside: BatchNorm must adapt from the first layer."""
    if type(backbone) is VisionTransformer and backbone.global_pool == "token":
        return len(backbone.blocks)
    return 0


def require_pretrained(name: str, field: str) -> None:
    known = timm.list_pretrained(f"{name.partition('.')[0]}.*")
    if name not in known and (not known or "." in name):
        examples = ", ".join(known[:5] or ["resnet50.tv_in1k", "mobilenetv3_large_100.ra_in1k"])
        raise invalid_field(field, f"timm has no pretrained {name!r}. It has, say, {examples}.")
    require_on_hub(name, field)


def create_backbone(
    name: str, size: int | tuple[int, int] | None, *, pretrained: bool, **options: Any
) -> Any:
    config = timm.get_pretrained_cfg(name)
    if size and config and config.fixed_input_size:
        options["img_size"] = size
    create = partial(timm.create_model, name, pretrained=pretrained, num_classes=0, **options)
    return download_patiently(name, create) if pretrained else create()
