"""Decoders, which turn a backbone's feature map into logits for every pixel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_ASPP_RATES = (6, 12, 18, 24)
_CELL_WIDTH = 128
_DETAIL_WIDTH = 32


def pack_cells(features: list[Tensor], pixels: Tensor) -> Tensor:
    """Joins each cell's features and pixels in one vector, so that a crop takes both."""
    _, rows, columns, _ = features[0].shape
    by_cell = pixels.unflatten(2, (columns, -1)).unflatten(1, (rows, -1)).transpose(2, 3)
    return torch.cat([*features, by_cell.flatten(3).to(features[0].dtype)], 3)


def unpack_cells(cells: Tensor, cell: int) -> tuple[Tensor, Tensor]:
    """Undoes `pack_cells`: returns the features, and the pixels as N×H×W×3."""
    features, by_cell = cells[..., : -3 * cell**2], cells[..., -3 * cell**2 :]
    return features, by_cell.unflatten(3, (cell, cell, 3)).transpose(2, 3).flatten(3, 4).flatten(
        1, 2
    )


class Aspp(nn.Module):
    """DeepLabv2's head: the sum of four dilated convolutions."""

    def __init__(self, width: int, cell: int, classes: int) -> None:
        super().__init__()
        self.cell = cell
        branches = [nn.Conv2d(width, classes, 3, padding=r, dilation=r) for r in _ASPP_RATES]
        for branch in branches:
            # Taps that reach beyond the training crops never learn, and must add no noise later.
            nn.init.zeros_(branch.weight)
            nn.init.normal_(branch.weight[:, :, 1, 1], std=0.01)
        self.branches = nn.ModuleList(branches)

    def forward(self, features: Tensor) -> Tensor:
        logits = torch.stack([branch(features) for branch in self.branches]).float().sum(0)
        # A ResNet centres each feature on its cell's first pixel, not on the cell's middle.
        size = [side * self.cell + 1 for side in logits.shape[2:]]
        corners = F.pad(logits.contiguous(), (0, 1, 0, 1), mode="replicate")
        return F.interpolate(corners, size, mode="bilinear", align_corners=True)[..., :-1, :-1]


def local_contrast(pixels: Tensor, cell: int) -> Tensor:
    """Returns, as N×3×H×W, how each pixel differs from its surroundings, in their own units.

    It keeps edges and thin lines, and drops the exposure and tint in which domains differ most.
    """
    images = pixels.permute(0, 3, 1, 2).float()

    def surroundings(planes: Tensor) -> Tensor:
        by_cell = F.avg_pool2d(F.avg_pool2d(planes, cell), 3, 1, 1, count_include_pad=False)
        return F.interpolate(by_cell, scale_factor=cell, mode="bilinear")

    detail = images - surroundings(images)
    # The floor keeps flat areas' noise small.
    return detail / (surroundings(detail.abs()) + 2)


class LightDecoder(nn.Module):
    """A decoder that takes coarse classes from the features, and exact outlines from the pixels.

    The pixels are worked on in blocks of 2×2, which loses none and is a quarter of the work.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, cell: int, classes: int) -> None:
        super().__init__()
        self.cell = cell
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.meaning = nn.Sequential(
            nn.Dropout2d(0.1),
            nn.Conv2d(width, _CELL_WIDTH, 1),
            nn.GELU(),
        )
        self.context = nn.Sequential(nn.Conv2d(_CELL_WIDTH, _CELL_WIDTH, 3, padding=1), nn.GELU())
        self.guide = nn.Conv2d(_CELL_WIDTH, _DETAIL_WIDTH, 1)
        self.edges = nn.Sequential(
            nn.Conv2d(3, _DETAIL_WIDTH, 6, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv2d(_DETAIL_WIDTH, _DETAIL_WIDTH, 3, padding=1),
        )
        self.refine = nn.ModuleList(
            nn.Conv2d(_DETAIL_WIDTH, _DETAIL_WIDTH, 3, padding=rate, dilation=rate)
            for rate in (2, 1)
        )
        self.classify = nn.Conv2d(_DETAIL_WIDTH, 4 * classes, 1)

    def standardise_for(self, cells: Tensor) -> None:
        """Fixes the source's statistics. A domain's own would take a new class mix for a shift."""
        spread, mean = torch.std_mean(unpack_cells(cells, self.cell)[0].flatten(0, 2), 0)
        self.mean.copy_(mean)
        self.scale.copy_(1 / (spread + spread.mean() / 10 + 1e-6))

    def forward(self, cells: Tensor) -> Tensor:
        features, pixels = unpack_cells(cells, self.cell)
        meaning = self.meaning(((features - self.mean) * self.scale).permute(0, 3, 1, 2))
        guide = self.guide(meaning + self.context(meaning))
        guide = F.interpolate(guide, scale_factor=self.cell // 2, mode="bilinear")
        detail = guide + self.edges(local_contrast(pixels, self.cell))
        for layer in self.refine:
            detail = detail + layer(detail.relu())
        return F.pixel_shuffle(self.classify(detail).contiguous(), 2).float()
