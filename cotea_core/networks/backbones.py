"""Parts for splitting a timm backbone into frozen and trainable layers."""

from typing import Any, cast

import torch
import torch.nn.functional as F
from timm.models import VisionTransformer
from timm.models.vision_transformer import Block
from torch import Tensor, nn

CLASS_TOKENS = 2


class UpperBlocks(nn.Module):
    """A vision transformer's top blocks, which give their last class tokens, concatenated.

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
        features = self.norm(torch.stack(class_tokens[-CLASS_TOKENS:], 1))
        return F.rms_norm(features, features.shape[-1:]).flatten(1)


def _class_token_after(block: nn.Module, tokens: Tensor) -> Tensor:
    """Runs the block's MLP, two thirds of its work, on the class token alone."""
    if type(block) is not Block:
        return cast(Tensor, block(tokens))[:, 0]
    token = tokens[:, 0] + block.drop_path1(block.ls1(block.attn(block.norm1(tokens))[:, 0]))
    return cast(Tensor, token + block.drop_path2(block.ls2(block.mlp(block.norm2(token)))))


class Normalise(nn.Module):
    """Turns N×H×W×3 values in 0 to 255 into the input that `backbone` was trained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(backbone.pretrained_cfg["mean"]) * 255)
        self.register_buffer("std", torch.tensor(backbone.pretrained_cfg["std"]) * 255)

    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)


def separable_blocks(backbone: nn.Module) -> int:
    """Counts the blocks between which the backbone can be split.

    A convolutional network has none, since its BatchNorm must adapt from the first layer.
    """
    if type(backbone) is VisionTransformer and backbone.global_pool == "token":
        return len(backbone.blocks)
    return 0


def cut_backbone(architecture: Any, *, pretrained: bool) -> tuple[nn.Module, nn.Module]:
    """Being replaced by `task.networks.split_backbone`."""
    from cotea_core.tasks import TASKS

    task = TASKS["segmentation" if architecture.grid else "classification"]
    return task.networks.split_backbone(architecture, pretrained=pretrained)
