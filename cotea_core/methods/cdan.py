"""CDAN: a discriminator on the outer product of features and predictions."""

import math

import torch
from torch import Tensor, nn

from cotea_core.methods.common.adaptation import Adaptation, certainty_weights
from cotea_core.methods.common.adversarial import (
    discriminator,
    domain_loss,
    hidden_width,
    ramp,
    reverse_gradient,
    with_neck_batch_norm,
)
from cotea_core.networks.network import Output
from cotea_core.schemas.uda_params import CdanParams
from cotea_core.training.method import Clock, Losses, Setup

_MAX_EXACT_WIDTH = 4096
_RANDOM_WIDTH = 1024


class MultilinearMap(nn.Module):
    """The outer product p ⊗ f or, if too wide, a random map with its expected inner products."""

    feature_matrix: Tensor
    class_matrix: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.exact = features * classes <= _MAX_EXACT_WIDTH
        self.width = features * classes if self.exact else _RANDOM_WIDTH
        if not self.exact:
            self.register_buffer("feature_matrix", torch.randn(features, self.width))
            self.register_buffer("class_matrix", torch.randn(classes, self.width))

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        probabilities = logits.detach().softmax(1)
        if self.exact:
            return (probabilities[:, :, None] * features[:, None, :]).flatten(1)
        product = (features @ self.feature_matrix) * (probabilities @ self.class_matrix)
        return product / math.sqrt(self.width)


class ConditionalDiscriminator(nn.Module):
    """CDAN's discriminator behind a gradient reversal. Gives source, then target, domain logits."""

    def __init__(self, setup: Setup, features: int, *, batch_norm: bool = False) -> None:
        super().__init__()
        self.condition = MultilinearMap(features, setup.classes)
        hidden = hidden_width(setup.architecture)
        self.layers = discriminator(self.condition.width, hidden, batch_norm=batch_norm)

    def forward(self, source: Output, target: Output, clock: Clock) -> Tensor:
        features = torch.cat([source.features, target.features])
        joint = self.condition(
            reverse_gradient(features, ramp(clock.progress)),
            torch.cat([source.logits, target.logits]),
        )
        logits: Tensor = self.layers(joint)
        return logits


class Cdan(Adaptation):
    def __init__(self, setup: Setup, params: CdanParams) -> None:
        super().__init__(setup)
        self.params = params
        self.network = with_neck_batch_norm(self.network)
        self.discriminator = ConditionalDiscriminator(setup, self.network.width)

    def adapt(self, source: Output, target: Output, clock: Clock) -> Losses:
        weights = None
        if self.params.entropy_conditioning:
            weights = torch.cat([certainty_weights(side.logits) for side in (source, target)])
        domain_logits = self.discriminator(source, target, clock)
        return {"domain": self.params.weight * domain_loss(domain_logits, weights)}
