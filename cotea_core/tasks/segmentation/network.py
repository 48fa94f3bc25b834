"""Segmenters: a backbone that gives a feature vector for each cell of a grid, and a decoder."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from timm.models import ResNet
from torch import Tensor, nn

from cotea_core.errors import invalid_field
from cotea_core.networks.backbones import (
    Normalise,
    create_backbone,
    require_pretrained,
    separable_blocks,
)
from cotea_core.networks.device import mixed_precision, place
from cotea_core.networks.network import Network, Output
from cotea_core.schemas.bundle import Architecture, Grid
from cotea_core.schemas.presets import NeckName, TrainableBlocks
from cotea_core.tasks.segmentation.decoders import Aspp, LightDecoder, pack_cells, unpack_cells

DEEPLAB_STRIDE = 8
# Where a transformer is read, as shares of its depth: texture lies lower than meaning.
_FEATURE_DEPTHS = (0.5, 0.75, 1)
_FEATURE_STAGES = 3
_NORMALISATION_IMAGES = 16


class _FeatureBlocks(nn.Module):
    def __init__(self, blocks: Sequence[nn.Module], selected: Sequence[bool], prefix: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.selected = selected
        self.prefix = prefix

    def forward(self, tokens: Tensor, rows: int) -> tuple[list[Tensor], Tensor]:
        """Returns the feature maps of the selected blocks, and the last block's tokens."""
        features = []
        for block, selected in zip(self.blocks, self.selected, strict=True):
            tokens = block(tokens)
            if selected:
                patches = F.layer_norm(tokens[:, self.prefix :], tokens.shape[-1:])
                features.append(patches.unflatten(1, (rows, -1)))
        return features, tokens


class _TransformerFromPixels(nn.Module):
    """Scales the image so that a cell is a patch. `stem` is a transformer with no blocks left."""

    def __init__(
        self, stem: Any, blocks: _FeatureBlocks, cell: int, *, passes_tokens: bool
    ) -> None:
        super().__init__()
        self.normalise = Normalise(stem)
        self.stem = stem
        self.blocks = blocks
        self.cell = cell
        self.passes_tokens = passes_tokens

    def forward(self, pixels: Tensor) -> Tensor:
        rows, columns = (side // self.cell for side in pixels.shape[1:3])
        patch = self.stem.patch_embed.feat_ratio()
        images = F.interpolate(
            self.normalise(pixels), (rows * patch, columns * patch), mode="bilinear"
        )
        features, tokens = self.blocks(self.stem.forward_features(images), rows)
        if self.passes_tokens:
            # Every cell carries the class token, so that any crop has it.
            prefix = tokens[:, None, None, : self.blocks.prefix].flatten(3)
            patches = tokens[:, self.blocks.prefix :].unflatten(1, (rows, columns))
            features += [prefix.expand(-1, rows, columns, -1), patches]
        return pack_cells(features, pixels)


class _TransformerFromCells(nn.Module):
    def __init__(self, blocks: _FeatureBlocks, width: int, cell: int) -> None:
        super().__init__()
        self.blocks = blocks
        self.width = width
        self.cell = cell

    def forward(self, cells: Tensor) -> Tensor:
        values, pixels = unpack_cells(cells, self.cell)
        parts = values.split(self.width, 3)
        *lower, patches = parts
        first_prefix = len(lower) - self.blocks.prefix
        prefix = [token.mean((1, 2))[:, None] for token in lower[first_prefix:]]
        upper, _ = self.blocks(torch.cat([*prefix, patches.flatten(1, 2)], 1), cells.shape[1])
        return pack_cells([*lower[:first_prefix], *upper], pixels)


class _StagesFromPixels(nn.Module):
    """Gives any backbone's last feature maps, each scaled to the grid."""

    def __init__(self, backbone: Any, cell: int) -> None:
        super().__init__()
        self.normalise = Normalise(backbone)
        self.backbone = backbone
        self.cell = cell

    def forward(self, pixels: Tensor) -> Tensor:
        cells = [side // self.cell for side in pixels.shape[1:3]]
        maps = self.backbone.forward_intermediates(
            self.normalise(pixels), indices=_FEATURE_STAGES, intermediates_only=True
        )
        scaled = [F.interpolate(each, cells, mode="bilinear").permute(0, 2, 3, 1) for each in maps]
        return pack_cells([F.layer_norm(each, each.shape[-1:]) for each in scaled], pixels)


def _dilated(resnet: Any) -> nn.Module:
    """Makes DeepLabv2's backbone, whose last two stages dilate and keep their resolution."""
    for stage, dilation in ((resnet.layer3, 2), (resnet.layer4, 4)):
        for layer in stage.modules():
            if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
                layer.dilation = layer.padding = (dilation, dilation)
    for layer in resnet.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.requires_grad_(False)
    return nn.Sequential(Normalise(resnet), resnet)


class Segmenter(Network):
    """Gives logits N×K×H×W, for as many pixels as its inputs cover."""

    def __init__(self, body: nn.Module, head: Aspp | LightDecoder, classes: int) -> None:
        super().__init__(body, nn.Identity(), head)
        self.classes = classes

    def forward(self, inputs: Tensor) -> Output:
        with mixed_precision(inputs.device):
            features = self.body(inputs)
            return Output(features, self.head(features))

    @torch.no_grad()
    def fit_normalisation(self, source: Iterator[Tensor]) -> None:
        if isinstance(self.head, LightDecoder):
            images = list(islice(source, _NORMALISATION_IMAGES))
            place(self, images[0].device).eval()
            self.head.standardise_for(torch.cat([self.embed(each) for each in images]))
            self.train()


class SegmenterBuilder:
    def split_backbone(
        self, architecture: Architecture, *, pretrained: bool
    ) -> tuple[nn.Module, nn.Module]:
        name, grid, blocks = architecture.backbone, architecture.grid, architecture.trainable_blocks
        assert grid
        create = partial(create_backbone, name, pretrained=pretrained)
        if architecture.neck == "aspp":
            whole = _dilated(create(grid.size, output_stride=DEEPLAB_STRIDE, global_pool=""))
        elif patch := _patch_side(name):
            # Crops are smaller than the grid, and only a trained transformer sees them.
            vit = create(
                (grid.rows * patch, grid.columns * patch), dynamic_img_size=blocks == "all"
            )
            whole, upper = _split_transformer(vit, 0 if blocks == "all" else blocks, grid.cell)
            if upper:
                return whole, upper
        else:
            whole = _StagesFromPixels(create(grid.size), grid.cell)
        return (nn.Identity(), whole) if blocks == "all" else (whole, nn.Identity())

    def add_head(
        self, body: nn.Module, architecture: Architecture, classes: int, *, bottleneck: bool = False
    ) -> Network:
        assert architecture.grid
        head = Aspp if architecture.neck == "aspp" else LightDecoder
        return Segmenter(body, head(architecture.width, architecture.grid.cell, classes), classes)


def _split_transformer(vit: Any, top: int, cell: int) -> tuple[nn.Module, nn.Module | None]:
    blocks, prefix = list(vit.blocks), vit.num_prefix_tokens
    depths = {round(share * len(blocks)) for share in _FEATURE_DEPTHS}
    selected = [number + 1 in depths for number in range(len(blocks))]
    vit.blocks, vit.norm = nn.Sequential(), nn.Identity()
    cut = len(blocks) - top
    below, above = (
        _FeatureBlocks(blocks[part], selected[part], prefix)
        for part in (slice(cut), slice(cut, None))
    )
    lower = _TransformerFromPixels(vit, below, cell, passes_tokens=top > 0)
    return lower, _TransformerFromCells(above, vit.embed_dim, cell) if top else None


@lru_cache(maxsize=64)
def _weightless(name: str) -> Any:
    with torch.device("meta"):
        return create_backbone(name, None, pretrained=False)


def _patch_side(name: str) -> int:
    """Returns a plain transformer's patch size in pixels, and 0 for any other backbone."""
    return (
        int(_weightless(name).patch_embed.feat_ratio())
        if separable_blocks(_weightless(name))
        else 0
    )


@lru_cache(maxsize=64)
def fit_segmenter(
    name: str, size: tuple[int, int], blocks: TrainableBlocks, neck: NeckName, field: str
) -> Architecture:
    """Returns the nearest architecture that the backbone allows, without loading weights."""
    require_pretrained(name, field)
    if neck == "aspp" and not isinstance(_weightless(name), ResNet):
        message = f"The paper's DeepLabv2 needs a ResNet, such as resnet50.tv_in1k, and not {name}."
        raise invalid_field(field, f"{message} The preset finetune takes other backbones.")
    if neck == "aspp" and blocks == 0:
        message = "DeepLabv2 trains its whole backbone. For a frozen one, use the preset fast."
        raise invalid_field("training.trainable_blocks", message)
    if blocks == "all" or blocks >= max(separable_blocks(_weightless(name)), 1):
        blocks = "all"
    grid = Grid.over(size, DEEPLAB_STRIDE if neck == "aspp" else None)
    architecture = Architecture(
        backbone=name,
        image_size=max(grid.size),
        trainable_blocks=blocks,
        width=_weightless(name).num_features,
        neck=neck,
        grid=grid,
    )
    if neck == "aspp":
        return architecture
    if _patch_side(name):
        return architecture.model_copy(update={"width": architecture.width * len(_FEATURE_DEPTHS)})
    try:
        with torch.device("meta"):
            # A trained backbone is given crops too.
            stages = _StagesFromPixels(
                create_backbone(name, grid.size, pretrained=False), grid.cell
            ).eval()
            stages(torch.empty(1, grid.size[0] + grid.cell, grid.size[1], 3))
            features, _ = unpack_cells(stages(torch.empty(1, *grid.size, 3)), grid.cell)
    except (AssertionError, AttributeError, RuntimeError, ValueError) as error:
        message = f"{name} gives no feature maps at this size. Use a ViT or a CNN such as resnet18."
        raise invalid_field(field, message) from error
    return architecture.model_copy(update={"width": features.shape[3]})
