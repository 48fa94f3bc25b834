"""What self-training methods share: an EMA teacher, strong augmentation and patch masking."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms import v2  # type: ignore[import-untyped]

from cotea_core.networks.backbones import Normalise
from cotea_core.networks.network import Network
from cotea_core.training.batches import Inputs, TrainingData
from cotea_core.training.predict import adabn, predict_all

_STRONG_AUGMENTATION = v2.Compose(
    [
        v2.RandomApply([v2.ColorJitter(0.2, 0.2, 0.2, 0.2)], p=0.8),
        v2.RandomApply([v2.GaussianBlur(7, sigma=(0.15, 1.15))], p=0.5),
    ]
)


def update_ema(teacher: nn.Module, student: nn.Module, step: int, decay: float) -> None:
    """Moves `teacher` to the EMA of the student's weights, which at first is their plain mean."""
    share = max(1 / (step + 1), 1 - decay)
    for own, latest in zip(teacher.parameters(), student.parameters(), strict=True):
        own.lerp_(latest.detach(), share)


def strongly_augmented(pixels: Tensor) -> Tensor:
    images: Tensor = _STRONG_AUGMENTATION(pixels.permute(0, 3, 1, 2) / 255)
    return images.permute(0, 2, 3, 1) * 255


def patch_mask(pixels: Tensor, grid: int | tuple[int, int], mask_ratio: float) -> Tensor:
    """A random N×H×W×1 mask over a grid of patches, true where a pixel stays visible."""
    patches = (grid, grid) if isinstance(grid, int) else grid
    draws = torch.rand(len(pixels), 1, *patches, device=pixels.device)
    return F.interpolate(draws, pixels.shape[1:3]).permute(0, 2, 3, 1) >= mask_ratio


def mask_patches(pixels: Tensor, visible: Tensor, network: nn.Module) -> Tensor:
    """Strongly augments the images, and fills their masked patches with the mean colour."""
    blank = next(m.mean for m in network.modules() if isinstance(m, Normalise))
    return torch.where(visible, strongly_augmented(pixels), blank)


def sample_rows(pool: np.ndarray, count: int) -> np.ndarray:
    """`count` entries of `pool`, at random and with replacement."""
    chosen: np.ndarray = pool[torch.randint(len(pool), (count,)).numpy()]
    return chosen


def read_rows(inputs: Inputs, rows: np.ndarray) -> Tensor:
    """The network's inputs for these rows, augmented as any batch is."""
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    return inputs.augmented(rows, rng)


def features_of(network: Network, inputs: Inputs) -> Tensor:
    return predict_all(lambda chunk: network(chunk).features, inputs)


def features_of_domains(network: Network, data: TrainingData) -> tuple[Tensor, Tensor]:
    """Both domains' features, each under its own BatchNorm statistics (AdaBN), as in training."""
    source = features_of(adabn(data.source, network), data.source)
    return source, features_of(network, data.target)
