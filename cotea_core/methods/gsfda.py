"""GSFDA: neighbours in the target agree, while gates protect the channels that the source uses."""

from collections.abc import Iterator
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from cotea_core.evaluation.neighbours import nearest
from cotea_core.methods.common.adaptation import diversity
from cotea_core.methods.common.pseudo_labels import features_of
from cotea_core.methods.source_only import SourceWarmStart, smoothed_loss
from cotea_core.networks.network import Network, Output
from cotea_core.schemas.uda_params import GsfdaParams
from cotea_core.training.batches import Batch, TrainingData
from cotea_core.training.method import Clock, Losses, Method, Setup

_SOURCE, _TARGET = 0, 1
_STEEPEST = 100.0
_ANNEALING_CYCLES = 20


class GatedNetwork(Network):
    """A network with a gate per domain on the neck's channels. It predicts through the target's."""

    def __init__(self, plain: Network) -> None:
        super().__init__(plain.body, plain.neck, plain.head)
        self.gate_logits = nn.Parameter(torch.randn(2, self.width))

    def gates(self, steepness: float = _STEEPEST) -> Tensor:
        return (steepness * self.gate_logits).sigmoid()

    def forward(self, inputs: Tensor) -> Output:
        features = self.neck(self.embed(inputs)) * self.gates()[_TARGET]
        return Output(features, self.head(features))


def _steepness(clock: Clock) -> float:
    """The gates' steepness, which rises in each cycle so that they learn and yet end up binary."""
    cycle = max(2, clock.steps // _ANNEALING_CYCLES)
    return max(1 / _STEEPEST, _STEEPEST * (clock.step % cycle) / (cycle - 1))


class GatedSource(SourceWarmStart):
    network: GatedNetwork

    def __init__(self, setup: Setup, params: GsfdaParams) -> None:
        super().__init__(setup, params)
        self.params = params
        self.network = GatedNetwork(self.network)

    def source_losses(self, inputs: Tensor, labels: Tensor, clock: Clock) -> Losses:
        features = self.network.neck(self.network.embed(inputs))
        gates = self.network.gates(_steepness(clock))
        through_each = [smoothed_loss(self.network.head(features * g), labels) for g in gates]
        return {
            "source": torch.stack(through_each).sum(),
            "open_gates": self.params.sparsity * gates.mean(),
        }

    def gradients(self, batch: Batch, clock: Clock) -> Losses:
        losses = super().gradients(batch, clock)
        # Makes up for the slope that a steep sigmoid loses.
        logits, steepness = self.network.gate_logits, _steepness(clock)
        steep, plain = (steepness * logits.detach()).clamp(-10, 10), logits.detach()
        assert logits.grad is not None
        logits.grad *= _STEEPEST / steepness * (steep.cosh() + 1) / (plain.cosh() + 1)
        return losses


class Gsfda(Method):
    warm_start = GatedSource
    network: GatedNetwork
    feature_bank: Tensor
    prediction_bank: Tensor

    def __init__(self, setup: Setup, params: GsfdaParams) -> None:
        super().__init__(setup)
        self.params = params
        self.network = network = GatedNetwork(setup.new_network(bottleneck=True))
        network.requires_grad_(False)
        for layer in network.body.modules():
            if isinstance(layer, _BatchNorm | nn.LayerNorm | nn.GroupNorm):
                layer.requires_grad_(True)
        self.source_neck, self.source_head = deepcopy(network.neck), deepcopy(network.head)
        network.neck.requires_grad_(True)
        network.head.weight.requires_grad_(True)
        images = len(setup.data.target)
        self.register_buffer("feature_bank", torch.zeros(images, network.width))
        self.register_buffer("prediction_bank", torch.zeros(images, setup.classes))

    def start_from(self, trained: Method) -> None:
        super().start_from(trained)
        self.source_neck.load_state_dict(self.network.neck.state_dict())
        self.source_head.load_state_dict(self.network.head.state_dict())

    def begin_epoch(self, data: TrainingData, clock: Clock) -> None:
        if clock.step == 0:
            self.feature_bank.copy_(features_of(self.network, data.target))
            self.prediction_bank.copy_(self.network.head(self.feature_bank).softmax(1))

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        index = batch.target.index
        features, logits = self.network(batch.target.inputs)
        probabilities = logits.softmax(1)
        self.feature_bank[index] = features.detach()
        self.prediction_bank[index] = probabilities.detach()
        _, neighbours = nearest(features.detach(), self.feature_bank, self.params.neighbours, index)
        agreement = (self.prediction_bank[neighbours] * probabilities[:, None]).sum(2)
        return {
            "neighbours": -agreement.clamp(min=1e-12).log().sum(1).mean(),
            "diversity": -diversity(logits),
        }

    def gradients(self, batch: Batch, clock: Clock) -> Losses:
        # Weight decay moves even a weight with no gradient, so the last step's is undone.
        with torch.no_grad():
            for parameter, original, protected in self._protection():
                parameter.copy_(torch.where(protected, original, parameter))
        losses = super().gradients(batch, clock)
        for parameter, _, protected in self._protection():
            assert parameter.grad is not None
            parameter.grad.masked_fill_(protected, 0)
        return losses

    def _protection(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each parameter, its value after the warm start, and where it must keep that."""
        # Not 1 − gate: Adam would scale a nearly closed gradient back up.
        used = self.network.gates()[_SOURCE] > 0.5
        yield self.network.head.weight, self.source_head.weight, used
        necks = zip(self.network.neck.parameters(), self.source_neck.parameters(), strict=True)
        for parameter, original in necks:
            yield parameter, original, used if parameter.ndim == 1 else used[:, None]
