"""timm backbones, cut in two."""

from functools import lru_cache
from typing import cast

import timm
import torch
import torch.nn.functional as F
from timm.models import VisionTransformer
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from cotea_core.errors import invalid_field
from cotea_core.networks.pretrained import (
    Normalise,
    create_backbone,
    require_pretrained,
    separable_blocks,
)
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.presets import TrainableBlocks
from cotea_core.tasks.segmentation.backbones import cut_dense_backbone

_CLASS_TOKENS = 2


class _LowerBlocks(nn.Module):
    """A vision transformer from pixels to the tokens that leave the blocks it still has."""

    def __init__(self, transformer: VisionTransformer) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, images: Tensor) -> Tensor:
        return self.transformer.forward_features(images)


class UpperBlocks(nn.Module):
    """A vision transformer from tokens to its last blocks' class tokens, side by side.

    The last block alone is more particular to the pretraining, and crosses domains less well.
    """

    def __init__(self, blocks: nn.Sequential, norm: nn.Module) -> None:
        super().__init__()
        self.blocks = blocks
        self.norm = norm

    def forward(self, tokens: Tensor) -> Tensor:
        class_tokens = []
        *lower, last = self.blocks
        for block in lower:
            tokens = block(tokens)
            class_tokens.append(tokens[:, 0])
        class_tokens.append(_class_token_after(last, tokens))
        features = self.norm(torch.stack(class_tokens[-_CLASS_TOKENS:], 1))
        return F.rms_norm(features, features.shape[-1:]).flatten(1)


def _class_token_after(block: nn.Module, tokens: Tensor) -> Tensor:
    """The MLP is two thirds of a block's work, and no other token's is read."""
    if type(block) is not Block:
        return cast(Tensor, block(tokens))[:, 0]
    token = tokens[:, 0] + block.drop_path1(block.ls1(block.attn(block.norm1(tokens))[:, 0]))
    return cast(Tensor, token + block.drop_path2(block.ls2(block.mlp(block.norm2(token)))))


def cut_backbone(architecture: Architecture, *, pretrained: bool) -> tuple[nn.Module, nn.Module]:
    """The frozen part below the cut and the trainable part above it."""
    if architecture.grid:
        return cut_dense_backbone(architecture, pretrained=pretrained)
    backbone = create_backbone(
        architecture.backbone, architecture.image_size, pretrained=pretrained
    )
    normalise = Normalise(backbone)
    blocks = architecture.trainable_blocks
    if blocks == "all":
        return nn.Identity(), nn.Sequential(normalise, backbone)
    if not separable_blocks(backbone):
        return nn.Sequential(normalise, backbone), nn.Identity()
    top = blocks or _CLASS_TOKENS
    upper = UpperBlocks(backbone.blocks[-top:], backbone.norm)
    backbone.blocks, backbone.norm = backbone.blocks[:-top], nn.Identity()
    lower = nn.Sequential(normalise, _LowerBlocks(backbone))
    return (lower, upper) if blocks else (lower.append(upper), nn.Identity())


@lru_cache(maxsize=64)
def fit_backbone(
    name: str, image_size: int, blocks: TrainableBlocks, field: str
) -> tuple[int, TrainableBlocks, int]:
    """The nearest image size and cut that the backbone can take, and its features' width.

    Loads no weights. Raises an error that names `field` if the backbone is unusable.
    """
    require_pretrained(name, field)
    try:
        with torch.device("meta"):
            backbone = create_backbone(name, image_size, pretrained=False).eval()
            if isinstance(backbone, VisionTransformer):
                # It would drop the pixels beyond the last whole patch.
                patch = int(backbone.patch_embed.feat_ratio())
                image_size = patch * max(1, round(image_size / patch))
                backbone.set_input_size((image_size, image_size))
                width = backbone.head_hidden_size
            else:
                _, width = backbone(torch.empty(2, 3, image_size, image_size)).shape
    except (AssertionError, RuntimeError, ValueError) as error:
        native = timm.get_pretrained_cfg(name).input_size[-1]  # type: ignore[union-attr]
        message = f"{name} cannot take {image_size}-pixel images. It was trained on {native}."
        raise invalid_field("training.image_size", message) from error
    separable = separable_blocks(backbone)
    if blocks == "all" or blocks >= max(separable, 1):
        return image_size, "all", width
    if separable:
        width *= min(blocks or separable, _CLASS_TOKENS)
    return image_size, blocks, width
