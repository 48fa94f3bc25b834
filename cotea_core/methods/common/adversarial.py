"""The parts of domain-adversarial training."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cotea_core.networks.network import NECK_WIDTH, Network
from cotea_core.schemas.bundle import Architecture

_PAPERS_HIDDEN = 1024
_MIN_CLASS_HIDDEN = 32


def ramp(progress: float) -> float:
    """DANN's schedule, from 0 to nearly 1, so that an untrained discriminator does no harm."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


def reverse_gradient(features: Tensor, strength: float) -> Tensor:
    """A gradient reversal layer: the same values, with their gradient times −`strength`."""
    return features.detach() - strength * (features - features.detach())


def with_neck_batch_norm(network: Network) -> Network:
    """`network`, with the papers' BatchNorm in its neck whatever the preset.

    Without it a discriminator wins outright, and its reversed gradient only inflates the features.
    """
    neck = network.neck
    assert isinstance(neck, nn.Sequential)
    if not any(isinstance(layer, nn.BatchNorm1d) for layer in neck):
        neck.insert(len(neck) - 1, nn.BatchNorm1d(network.width))
    return network


def hidden_width(architecture: Architecture) -> int:
    """A discriminator's width. Over frozen features, the papers' would take most of each step."""
    return NECK_WIDTH if architecture.trainable_blocks == 0 else _PAPERS_HIDDEN


def _activation(width: int, batch_norm: bool) -> nn.Sequential:
    if batch_norm:
        return nn.Sequential(nn.BatchNorm1d(width), nn.ReLU())
    return nn.Sequential(nn.ReLU(), nn.Dropout(0.5))


def discriminator(width: int, hidden: int, *, batch_norm: bool = False) -> nn.Sequential:
    """A domain discriminator, which gives one logit per row: high for the source.

    Pass it both domains at once: apart, BatchNorm would erase the shift that it is to detect.
    """
    return nn.Sequential(
        *(nn.Linear(width, hidden), _activation(hidden, batch_norm)),
        *(nn.Linear(hidden, hidden), _activation(hidden, batch_norm)),
        *(nn.Linear(hidden, 1), nn.Flatten(0)),
    )


class _LinearPerClass(nn.Module):
    """K linear layers side by side, from N×(K·inputs) to N×(K·outputs)."""

    def __init__(self, classes: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(classes, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(classes, 1, outputs).uniform_(-bound, bound))

    def forward(self, rows: Tensor) -> Tensor:
        by_class = rows.unflatten(1, (len(self.weight), -1)).transpose(0, 1)
        return torch.baddbmm(self.bias, by_class, self.weight).transpose(0, 1).flatten(1)


class ClassDiscriminators(nn.Module):
    """A `discriminator` per class, narrowed so that together they cost about as much as one."""

    def __init__(self, width: int, classes: int, hidden: int, *, batch_norm: bool = False) -> None:
        super().__init__()
        self.hidden = each = max(_MIN_CLASS_HIDDEN, round(hidden / math.sqrt(classes)))
        self.first = nn.Linear(width, classes * each)
        self.rest = nn.Sequential(
            _activation(classes * each, batch_norm),
            _LinearPerClass(classes, each, each),
            _activation(classes * each, batch_norm),
            _LinearPerClass(classes, each, 1),
        )

    def forward(self, features: Tensor, scales: Tensor | None = None) -> Tensor:
        """Gives N×K domain logits. Class k's discriminator reads each row times `scales[:, k]`."""
        hidden = F.linear(features, self.first.weight)
        if scales is not None:
            hidden = (hidden.unflatten(1, (-1, self.hidden)) * scales[:, :, None]).flatten(1)
        logits: Tensor = self.rest(hidden + self.first.bias)
        return logits


def is_source(logits: Tensor) -> Tensor:
    """The domain labels of a batch whose first half is the source: 1 there, and 0 after it."""
    domain_labels = torch.zeros_like(logits)
    domain_labels[: len(logits) // 2] = 1
    return domain_labels


def domain_loss(logits: Tensor, weights: Tensor | None = None, smoothing: float = 0) -> Tensor:
    """Binary cross-entropy, against 1 − `smoothing` for the source and `smoothing` otherwise."""
    domain_labels = smoothing + (1 - 2 * smoothing) * is_source(logits)
    return F.binary_cross_entropy_with_logits(logits, domain_labels, weights)
