"""What lies at a segmentation network's cut: each cell's features, then its own pixels.

They are one tensor, N×rows×columns×channels, so that cropping and mixing treat both alike.
"""

import torch
from torch import Tensor


def pack_cells(features: list[Tensor], pixels: Tensor) -> Tensor:
    _, rows, columns, _ = features[0].shape
    by_cell = pixels.unflatten(2, (columns, -1)).unflatten(1, (rows, -1)).transpose(2, 3)
    return torch.cat([*features, by_cell.flatten(3).to(features[0].dtype)], 3)


def unpack_cells(cells: Tensor, cell: int) -> tuple[Tensor, Tensor]:
    """The features, and the pixels as N×H×W×3."""
    features, by_cell = cells[..., : -3 * cell**2], cells[..., -3 * cell**2 :]
    return features, by_cell.unflatten(3, (cell, cell, 3)).transpose(2, 3).flatten(3, 4).flatten(
        1, 2
    )
