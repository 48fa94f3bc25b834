"""DAAN: a global discriminator and one per class, balanced by how well each tells the domains."""

import torch
from torch import Tensor

from cotea_core.methods.common.adaptation import Adaptation
from cotea_core.methods.common.adversarial import (
    ClassDiscriminators,
    discriminator,
    domain_loss,
    hidden_width,
    is_source,
    ramp,
    reverse_gradient,
    with_neck_batch_norm,
)
from cotea_core.networks.network import Output
from cotea_core.schemas.uda_params import DaanParams
from cotea_core.training.batches import TrainingData
from cotea_core.training.method import Clock, Losses, Setup


def class_share(error_rates: Tensor) -> Tensor:
    """The per-class loss's share μ, from the A-distances that the two error rates imply."""
    overall, per_class = (2 * (1 - 2 * error_rates)).clamp(min=0)
    return torch.where(overall + per_class > 0, per_class / (overall + per_class), 0.5)


def _error_rate(logits: Tensor) -> Tensor:
    return ((logits > 0) != is_source(logits)).float().mean()


class Daan(Adaptation):
    class_share: Tensor
    error_sums: Tensor
    """The sums over this epoch of the global, and the mean per-class, discriminator error rate."""

    def __init__(self, setup: Setup, params: DaanParams) -> None:
        super().__init__(setup)
        self.params = params
        self.network = with_neck_batch_norm(self.network)
        width, hidden = self.network.width, hidden_width(setup.architecture)
        self.discriminator = discriminator(width, hidden)
        self.class_discriminators = ClassDiscriminators(width, setup.classes, hidden)
        self.register_buffer("class_share", torch.tensor(0.5))
        self.register_buffer("error_sums", torch.zeros(2))

    def begin_epoch(self, data: TrainingData, clock: Clock) -> None:
        if clock.step > 0:
            self.class_share.copy_(class_share(self.error_sums / clock.epoch_steps))
            self.error_sums.zero_()

    def adapt(self, source: Output, target: Output, clock: Clock) -> Losses:
        features = torch.cat([source.features, target.features])
        features = reverse_gradient(features, ramp(clock.progress))
        # Their gradient is not reversed, so it would teach the classifier to set the domains apart.
        probabilities = torch.cat([source.logits, target.logits]).detach().softmax(1)
        overall = self.discriminator(features)
        per_class = self.class_discriminators(features, probabilities)
        self.error_sums += torch.stack([_error_rate(overall), _error_rate(per_class)])
        # The weights are of sums over the two domains and the classes; `domain_loss` is a mean.
        global_loss = 2 * domain_loss(overall)
        class_loss = 2 * per_class.shape[1] * domain_loss(per_class)
        return {
            "domain": (1 - self.class_share) * self.params.global_weight * global_loss,
            "class_domains": self.class_share * self.params.class_weight * class_loss,
        }
