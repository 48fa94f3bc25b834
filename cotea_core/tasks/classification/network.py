"""Classifiers: a backbone that gives one feature vector per image, a neck and a linear head."""

from collections.abc import Iterator
from functools import lru_cache

import timm
import torch
import torch.nn.functional as F
from timm.models import VisionTransformer
from torch import Tensor, nn

from cotea_core.errors import invalid_field
from cotea_core.networks.backbones import (
    CLASS_TOKENS,
    Normalise,
    UpperBlocks,
    create_backbone,
    require_pretrained,
    separable_blocks,
)
from cotea_core.networks.network import NECK_WIDTH, Network
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.presets import NeckName, TrainableBlocks


class _LowerBlocks(nn.Module):
    """A vision transformer without its top blocks, which turns pixels into tokens."""

    def __init__(self, transformer: VisionTransformer) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, images: Tensor) -> Tensor:
        return self.transformer.forward_features(images)


class _Standardise(nn.Module):
    """Subtracts the source's mean, and scales each feature vector to the length √width.

    In a narrow domain, such as scans or digits, the shared part would drown the differences.
    """

    centre: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))

    def forward(self, features: Tensor) -> Tensor:
        return F.rms_norm(features - self.centre, features.shape[-1:], eps=1e-12)


class Classifier(Network):
    def fit_normalisation(self, source: Iterator[Tensor]) -> None:
        for layer in self.neck.modules():
            if isinstance(layer, _Standardise) and isinstance(self.body, nn.Identity):
                layer.centre.copy_(next(source).mean(0))


class ClassifierBuilder:
    def split_backbone(
        self, architecture: Architecture, *, pretrained: bool
    ) -> tuple[nn.Module, nn.Module]:
        name, blocks = architecture.backbone, architecture.trainable_blocks
        backbone = create_backbone(name, architecture.image_size, pretrained=pretrained)
        normalise = Normalise(backbone)
        if blocks == "all":
            return nn.Identity(), nn.Sequential(normalise, backbone)
        if not separable_blocks(backbone):
            return nn.Sequential(normalise, backbone), nn.Identity()
        top = blocks or CLASS_TOKENS
        upper = UpperBlocks(backbone.blocks[-top:], backbone.norm)
        backbone.blocks, backbone.norm = backbone.blocks[:-top], nn.Identity()
        lower = nn.Sequential(normalise, _LowerBlocks(backbone))
        return (lower, upper) if blocks else (lower.append(upper), nn.Identity())

    def add_head(
        self, body: nn.Module, architecture: Architecture, classes: int, *, bottleneck: bool = False
    ) -> Network:
        if architecture.neck == "none" and not bottleneck:
            return Classifier(body, nn.Identity(), nn.Linear(architecture.width, classes))
        projection = nn.Linear(architecture.width, NECK_WIDTH)
        if architecture.neck == "mlp":
            neck = nn.Sequential(_Standardise(architecture.width), projection, nn.ReLU())
        else:
            neck = nn.Sequential(projection, nn.BatchNorm1d(NECK_WIDTH), nn.ReLU())
        return Classifier(body, neck, nn.Linear(NECK_WIDTH, classes))


@lru_cache(maxsize=64)
def fit_classifier(
    name: str, side: int, blocks: TrainableBlocks, neck: NeckName, field: str
) -> Architecture:
    """Returns the nearest architecture that the backbone allows, without loading weights."""
    require_pretrained(name, field)
    try:
        with torch.device("meta"):
            backbone = create_backbone(name, side, pretrained=False).eval()
            if isinstance(backbone, VisionTransformer):
                # It would drop the pixels beyond the last whole patch.
                patch = int(backbone.patch_embed.feat_ratio())
                side = patch * max(1, round(side / patch))
                backbone.set_input_size((side, side))
                width = backbone.head_hidden_size
            else:
                _, width = backbone(torch.empty(2, 3, side, side)).shape
    except (AssertionError, RuntimeError, ValueError) as error:
        native = timm.get_pretrained_cfg(name).input_size[-1]  # type: ignore[union-attr]
        message = f"{name} cannot take {side}-pixel images. It was trained on {native}."
        raise invalid_field("training.image_size", message) from error
    separable = separable_blocks(backbone)
    if blocks == "all" or blocks >= max(separable, 1):
        blocks = "all"
    elif separable:
        width *= min(blocks or separable, CLASS_TOKENS)
    return Architecture(
        backbone=name, image_size=side, trainable_blocks=blocks, width=width, neck=neck
    )
