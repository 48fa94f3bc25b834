"""Supervised learning on the source alone: the source teacher, and some methods' warm start."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cotea_core.networks.network import Network, running_stats_frozen
from cotea_core.schemas.base import Schema
from cotea_core.training.batches import Batch
from cotea_core.training.method import Clock, Losses, Method, Setup

# BatchNorm forgets a tenth at each step, so these leave under 1% of what went before.
_STATISTICS_STEPS = 50


class SourceOnly(Method):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.network = setup.new_network()

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        logits = self.network(batch.source.inputs).logits
        return {"source": self.task.loss(logits, batch.source_labels)}


def smoothed_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, label_smoothing=0.1)


class SourceWarmStart(Method):
    """A warm start on the source alone, which ends with the target's BatchNorm statistics.

    The method's first pseudo-labels would be spoilt by the source's statistics.
    """

    network: Network

    def __init__(self, setup: Setup, params: Schema) -> None:
        super().__init__(setup)
        self.network = self.new_network(setup, params)

    def new_network(self, setup: Setup, params: Any) -> Network:
        """Builds the network, in the shape that the method goes on to train."""
        return setup.new_network(bottleneck=True)

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        if clock.steps - clock.step <= _STATISTICS_STEPS:
            with torch.no_grad():
                self.network(batch.target.inputs)
        with running_stats_frozen(self.network):
            return self.source_losses(batch.source.inputs, batch.source_labels, clock)

    def source_losses(self, inputs: Tensor, labels: Tensor, clock: Clock) -> Losses:
        return {"source": smoothed_loss(self.network(inputs).logits, labels)}
