"""AdaptSegNet: makes the target's masks look like the source's, to a discriminator."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from cotea_core.networks.device import mixed_precision
from cotea_core.schemas.uda_params import AdaptSegNetParams
from cotea_core.training.batches import Batch
from cotea_core.training.method import Clock, Losses, Method, Setup

_WIDTHS = (64, 128, 256, 512, 1)


class MaskDiscriminator(nn.Sequential):
    """Maps probabilities to a domain logit for each 32×32 patch: high for the source."""

    def __init__(self, classes: int) -> None:
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((classes, *_WIDTHS)):
            layers += [nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), nn.LeakyReLU(0.2)]
        super().__init__(*layers[:-1])


class AdaptSegNet(Method):
    def __init__(self, setup: Setup, params: AdaptSegNetParams) -> None:
        super().__init__(setup)
        self.params = params
        self.network = setup.new_network()
        self.adversary = MaskDiscriminator(setup.classes)

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        source, target = self.network(batch.source.inputs), self.network(batch.target.inputs)
        on_source, on_target = source.logits.softmax(1), target.logits.softmax(1)
        frozen = {name: value.detach() for name, value in self.adversary.named_parameters()}
        with mixed_precision(on_target.device):
            adversarial_logits = functional_call(self.adversary, frozen, on_target)
            domain_logits = [self.adversary(x.detach()) for x in (on_source, on_target)]
        source_loss, target_loss = map(_domain_loss, domain_logits, (True, False))
        return {
            "source": self.task.loss(source.logits, batch.source_labels),
            "adversarial": self.params.weight * _domain_loss(adversarial_logits, is_source=True),
            "discriminator": (source_loss + target_loss) / 2,
        }


def _domain_loss(logits: Tensor, is_source: bool) -> Tensor:
    logits = logits.float()
    return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, is_source))
