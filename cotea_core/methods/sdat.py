"""SDAT: CDAN and MCC with sharpness-aware steps. ELS adds smoothed domain labels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from cotea_core.methods.cdan import ConditionalDiscriminator
from cotea_core.methods.common.adversarial import domain_loss, with_neck_batch_norm
from cotea_core.methods.mcc import class_confusion
from cotea_core.networks.network import Network, Output, forward_per_domain, running_stats_frozen
from cotea_core.schemas.uda_params import ElsParams, SdatParams
from cotea_core.training.batches import Batch
from cotea_core.training.method import Clock, Losses, Method, Setup, backpropagate


@contextmanager
def sam_perturbation(module: nn.Module, radius: float) -> Iterator[None]:
    """Moves the weights by `radius` along their gradient, which it clears, and back on leaving."""
    gradients = {p: p.grad for p in module.parameters() if p.grad is not None}
    originals = {parameter: parameter.detach().clone() for parameter in gradients}
    scale = radius / nn.utils.get_total_norm(gradients.values()).clamp(min=1e-12)
    with torch.no_grad():
        for parameter, gradient in gradients.items():
            parameter.addcmul_(gradient, scale)
    module.zero_grad()
    try:
        yield
    finally:
        with torch.no_grad():
            for parameter, original in originals.items():
                parameter.copy_(original)


class Sdat(Method):
    network: Network

    def __init__(self, setup: Setup, params: SdatParams) -> None:
        super().__init__(setup)
        self.params = params
        self.network = with_neck_batch_norm(setup.new_network(bottleneck=True))
        self.discriminator = ConditionalDiscriminator(setup, self.network.width, batch_norm=True)

    def domain_loss(self, domain_logits: Tensor) -> Tensor:
        return domain_loss(domain_logits)

    def extra_losses(self, batch: Batch, clock: Clock) -> Callable[[], Losses]:
        """Returns a function that gives extra losses, for each of a step's two SAM passes."""
        return dict

    def gradients(self, batch: Batch, clock: Clock) -> Losses:
        extra = self.extra_losses(batch, clock)

        def task_losses() -> tuple[Losses, Output, Output]:
            source, target = forward_per_domain(
                self.network, batch.source.inputs, batch.target.inputs
            )
            confusion = class_confusion(target.logits, self.params.temperature)
            losses = {
                "source": self.task.loss(source.logits, batch.source_labels),
                "confusion": self.params.confusion_weight * confusion,
            }
            return losses | extra(), source, target

        backpropagate(task_losses()[0])
        with sam_perturbation(self.network, self.params.radius), running_stats_frozen(self.network):
            losses, source, target = task_losses()
            domain = self.domain_loss(self.discriminator(source, target, clock))
            return backpropagate({**losses, "domain": domain})


class Els(Sdat):
    params: ElsParams

    def domain_loss(self, domain_logits: Tensor) -> Tensor:
        return domain_loss(domain_logits, smoothing=self.params.smoothing)
