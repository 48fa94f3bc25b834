"""What most UDA methods share: the source's loss, plus terms on both domains' outputs."""

from typing import ClassVar

from torch import Tensor

from cotea_core.networks.network import Network, Output, forward_per_domain
from cotea_core.training.batches import Batch
from cotea_core.training.method import Clock, Losses, Method, Setup


class Adaptation(Method):
    network: Network
    bottleneck: ClassVar[bool] = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.network = setup.new_network(bottleneck=self.bottleneck)

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        source, target = forward_per_domain(self.network, batch.source.inputs, batch.target.inputs)
        supervised = self.task.loss(source.logits, batch.source_labels)
        return {"source": supervised, **self.adapt(source, target, clock)}

    def adapt(self, source: Output, target: Output, clock: Clock) -> Losses:
        raise NotImplementedError


def entropy(logits: Tensor) -> Tensor:
    """The entropy of each row's softmax, in nats."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def certainty_weights(logits: Tensor) -> Tensor:
    """Each row's weight, 1 + exp(−entropy), scaled to a mean of 1. It carries no gradient."""
    weights = 1 + (-entropy(logits.detach())).exp()
    return weights / weights.mean()


def diversity(logits: Tensor) -> Tensor:
    """The entropy of the rows' mean softmax."""
    return entropy(logits.log_softmax(1).logsumexp(0, keepdim=True))[0]


def mutual_information(logits: Tensor) -> Tensor:
    """The mutual information of rows and classes: ln K if rows are certain and classes balanced."""
    return diversity(logits) - entropy(logits).mean()


def mean_where(chosen: Tensor, values: Tensor) -> Tensor:
    """The mean of the chosen values, or 0 if none is. Unlike indexing, it needs no GPU sync."""
    return (values * chosen).sum() / chosen.sum().clamp(min=1)
