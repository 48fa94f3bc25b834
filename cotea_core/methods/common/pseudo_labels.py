"""What self-training methods share: an EMA teacher, strong augmentation and chosen batches."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms import v2  # type: ignore[import-untyped]

from cotea_core.networks.backbones import Normalise
from cotea_core.networks.network import Network
from cotea_core.training.batches import Inputs, TrainingData
from cotea_core.training.predict import adabn, scan

_DISTORT = v2.Compose(
    [
        v2.RandomApply([v2.ColorJitter(0.2, 0.2, 0.2, 0.2)], p=0.8),
        v2.RandomApply([v2.GaussianBlur(7, sigma=(0.15, 1.15))], p=0.5),
    ]
)


def follow(teacher: nn.Module, learner: nn.Module, step: int, decay: float) -> None:
    """Keeps `teacher` at a moving average of the weights: at first, their plain mean."""
    share = max(1 / (step + 1), 1 - decay)
    for own, learnt in zip(teacher.parameters(), learner.parameters(), strict=True):
        own.lerp_(learnt.detach(), share)


def strongly_augmented(pixels: Tensor) -> Tensor:
    images: Tensor = _DISTORT(pixels.permute(0, 3, 1, 2) / 255)
    return images.permute(0, 2, 3, 1) * 255


def visible_blocks(pixels: Tensor, grid: int | tuple[int, int], mask_ratio: float) -> Tensor:
    """N×H×W×1, true where a pixel is kept."""
    blocks = (grid, grid) if isinstance(grid, int) else grid
    chance = torch.rand(len(pixels), 1, *blocks, device=pixels.device)
    return F.interpolate(chance, pixels.shape[1:3]).permute(0, 2, 3, 1) >= mask_ratio


def hidden(pixels: Tensor, visible: Tensor, network: nn.Module) -> Tensor:
    """`pixels`, distorted and blanked with the colour that is zero once normalised."""
    blank = next(m.mean for m in network.modules() if isinstance(m, Normalise))
    return torch.where(visible, strongly_augmented(pixels), blank)


def choose(pool: np.ndarray, count: int) -> np.ndarray:
    """`count` entries of `pool`, at random and with replacement."""
    chosen: np.ndarray = pool[torch.randint(len(pool), (count,)).numpy()]
    return chosen


def read(inputs: Inputs, rows: np.ndarray) -> Tensor:
    """The rows' values at the cut, augmented as any batch is."""
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    return inputs.augmented(rows, rng)


def features_of(network: Network, inputs: Inputs) -> Tensor:
    return scan(lambda chunk: network(chunk).features, inputs)


def features_of_domains(network: Network, data: TrainingData) -> tuple[Tensor, Tensor]:
    """The source's and the target's, each under its own BatchNorm statistics, as in training."""
    source = features_of(adabn(data.source, network), data.source)
    return source, features_of(network, data.target)
