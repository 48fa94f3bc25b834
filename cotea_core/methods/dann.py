"""DANN: features that a discriminator cannot assign to a domain."""

import torch

from cotea_core.methods.common.adaptation import Adaptation
from cotea_core.methods.common.adversarial import (
    discriminator,
    domain_loss,
    hidden_width,
    ramp,
    reverse_gradient,
    with_neck_batch_norm,
)
from cotea_core.networks.network import Output
from cotea_core.schemas.uda_params import WeightParams
from cotea_core.training.method import Clock, Losses, Setup


class Dann(Adaptation):
    def __init__(self, setup: Setup, params: WeightParams) -> None:
        super().__init__(setup)
        self.params = params
        self.network = with_neck_batch_norm(self.network)
        self.discriminator = discriminator(self.network.width, hidden_width(setup.architecture))

    def adapt(self, source: Output, target: Output, clock: Clock) -> Losses:
        features = torch.cat([source.features, target.features])
        domain_logits = self.discriminator(reverse_gradient(features, ramp(clock.progress)))
        return {"domain": self.params.weight * domain_loss(domain_logits)}
