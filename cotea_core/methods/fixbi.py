"""FixBi: two networks learn fixed mixtures of the domains, then teach each other."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cotea_core.methods.common.adaptation import mean_where
from cotea_core.methods.common.adversarial import with_neck_batch_norm
from cotea_core.methods.dann import Dann
from cotea_core.networks.network import Network, Output, running_stats_frozen
from cotea_core.schemas.uda_params import FixBiParams, WeightParams
from cotea_core.training.batches import Batch
from cotea_core.training.method import Clock, Losses, Method, Setup

_FIRST_TEMPERATURE = 5.0


class NetworkPair(Network):
    """A network that predicts the mean of its own probabilities and its peer's.

    Its own layers keep their plain names, so that a student can start from them.
    """

    def __init__(self, own: Network, peer: Network) -> None:
        super().__init__(own.body, own.neck, own.head)
        self.peer = peer

    def members(self) -> tuple[Callable[[Tensor], Output], ...]:
        return super().forward, self.peer

    def forward(self, inputs: Tensor) -> Output:
        own, peer = (member(inputs) for member in self.members())
        summed = torch.stack([own.logits, peer.logits]).log_softmax(2).logsumexp(0)
        return Output(own.features, summed - math.log(2))


def margins(logits: Tensor) -> Tensor:
    """Each row's confidence less the batch's threshold, which is their mean − 2 deviations."""
    confidence = logits.detach().softmax(1).amax(1)
    return confidence - (confidence.mean() - 2 * confidence.std())


def self_penalty(logits: Tensor, temperature: Tensor) -> Tensor:
    """FixBi's self-penalty: −ln(1 − p) of the predicted class, on the rows below the threshold."""
    softened = logits / temperature
    others = softened.scatter(1, logits.argmax(1, keepdim=True), -torch.inf)
    return mean_where(margins(logits) < 0, softened.logsumexp(1) - others.logsumexp(1))


def bidirectional_matching(first: Tensor, second: Tensor) -> Tensor:
    """The loss by which each network learns the other's confident pseudo-labels, equally many."""
    confident = margins(first) > 0, margins(second) > 0
    count = torch.minimum(confident[0].sum(), confident[1].sum())

    def teach(teacher: Tensor, chosen: Tensor, student: Tensor) -> Tensor:
        losses = F.cross_entropy(student, teacher.argmax(1), reduction="none")
        return mean_where(chosen & (chosen.cumsum(0) <= count), losses)

    return teach(first, confident[0], second) + teach(second, confident[1], first)


class DannBaseline(Dann):
    def __init__(self, setup: Setup, params: FixBiParams) -> None:
        super().__init__(setup, WeightParams())


class FixBi(Method):
    warm_start = DannBaseline
    network: NetworkPair

    def __init__(self, setup: Setup, params: FixBiParams) -> None:
        super().__init__(setup)
        self.params = params
        own, peer = (with_neck_batch_norm(setup.new_network(bottleneck=True)) for _ in range(2))
        self.network = NetworkPair(own, peer)
        self.log_temperatures = nn.Parameter(torch.full((2,), math.log(_FIRST_TEMPERATURE)))

    def start_from(self, trained: Method) -> None:
        baseline = trained.network
        self.network.load_state_dict(baseline.state_dict() | baseline.state_dict(prefix="peer."))

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        source, target = batch.source.inputs, batch.target.inputs
        members = self.network.members()
        on_target = [member(target).logits for member in members]

        def on_mixture(member: int, source_share: float) -> Tensor:
            with running_stats_frozen(self.network):
                return members[member](target.lerp(source, source_share)).logits

        def mixup(member: int, source_share: float) -> Tensor:
            logits = on_mixture(member, source_share)
            as_source = self.task.loss(logits, batch.source_labels)
            return self.task.loss(logits, on_target[member].argmax(1)).lerp(as_source, source_share)

        share = self.params.source_share
        losses = {"mixup": mixup(0, 1 - share) + mixup(1, share)}
        if clock.progress < self.params.warm_up:
            penalties = map(self_penalty, on_target, self.log_temperatures.exp())
            return {**losses, "penalty": torch.stack([*penalties]).sum()}
        return {
            **losses,
            "matching": bidirectional_matching(*on_target),
            "consistency": F.mse_loss(on_mixture(0, 0.5), on_mixture(1, 0.5)),
        }
