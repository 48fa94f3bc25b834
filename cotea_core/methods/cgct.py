"""CGCT: a linear head and a graph head, each of which labels the target for the other."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cotea_core.methods.cdan import ConditionalDiscriminator
from cotea_core.methods.common.adaptation import mean_where
from cotea_core.methods.common.adversarial import domain_loss, hidden_width, with_neck_batch_norm
from cotea_core.methods.common.pseudo_labels import features_of_domains
from cotea_core.networks.network import Network, Output, forward_per_domain
from cotea_core.schemas.uda_params import CgctParams
from cotea_core.training.batches import Batch, TrainingData
from cotea_core.training.method import Clock, Losses, Method, Setup

# The paper's batch. A graph's cost grows with the square of its nodes.
_NODES_PER_DOMAIN = 32
_UNKNOWN = -1


def _layer(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.LeakyReLU()
    )


class GraphHead(nn.Module):
    def __init__(self, width: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.edges = nn.Sequential(
            _layer(width, hidden), _layer(hidden, hidden // 2), nn.Linear(hidden // 2, 1)
        )
        self.nodes = nn.Sequential(
            _layer(2 * width, 2 * classes), _layer(2 * classes, classes)[:-1]
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of each row's class (N×K), and of each pair sharing one (N×N)."""
        count, device = len(features), features.device
        first, second = torch.triu_indices(count, count, device=device)
        gaps = (features.index_select(0, first) - features.index_select(0, second)).abs()
        upper = features.new_zeros(count, count).index_put((first, second), self.edges(gaps)[:, 0])
        edge_logits = upper + upper.triu(1).T
        own = torch.eye(count, device=device)
        affinity = F.normalize(edge_logits.sigmoid() + own, p=1, dim=0)
        adjacency = F.normalize(affinity * (1 - own), p=1, dim=1)
        return self.nodes(torch.cat([features, adjacency @ features], 1)), edge_logits


def _labelled_loss(logits: Tensor, labels: Tensor) -> Tensor:
    losses = F.cross_entropy(logits, labels, ignore_index=_UNKNOWN, reduction="none")
    return mean_where(labels != _UNKNOWN, losses)


def edge_loss(edge_logits: Tensor, labels: Tensor) -> Tensor:
    """The binary cross-entropy of the edges, over the pairs whose labels are both known."""
    known, same = labels != _UNKNOWN, labels[:, None] == labels
    losses = F.binary_cross_entropy_with_logits(edge_logits, same.float(), reduction="none")
    return mean_where(known[:, None] & known, losses)


def _nodes(source: Tensor, target: Tensor) -> Tensor:
    return torch.cat([source[:_NODES_PER_DOMAIN], target[:_NODES_PER_DOMAIN]])


class _TwoHeads(Method):
    network: Network

    def __init__(self, setup: Setup, params: CgctParams) -> None:
        super().__init__(setup)
        self.params = params
        self.network = with_neck_batch_norm(setup.new_network(bottleneck=True))
        hidden = hidden_width(setup.architecture) // 4
        self.graph = GraphHead(self.network.width, hidden, setup.classes)

    def pseudo_labels(self, logits: Tensor) -> Tensor:
        confidence, labels = logits.detach().softmax(1).max(1)
        return labels.where(confidence > self.params.threshold, _UNKNOWN)

    def head_losses(
        self, source: Output, target: Output, source_labels: Tensor, target_labels: Tensor
    ) -> Losses:
        logits = torch.cat([source.logits, target.logits])
        node_logits, edge_logits = self.graph(_nodes(source.features, target.features))
        nodes = _labelled_loss(node_logits, _nodes(source_labels, target_labels))
        known = target_labels != _UNKNOWN
        edge_labels = target_labels.where(known, self.pseudo_labels(target.logits))
        edges = edge_loss(edge_logits, _nodes(source_labels, edge_labels))
        return {
            "labels": _labelled_loss(logits, torch.cat([source_labels, target_labels])),
            "nodes": self.params.node_weight * nodes,
            "edges": self.params.edge_weight * edges,
        }


class AdversarialRound(_TwoHeads):
    """Both heads learn the source's labels while CDAN aligns the domains."""

    def __init__(self, setup: Setup, params: CgctParams) -> None:
        super().__init__(setup, params)
        self.discriminator = ConditionalDiscriminator(setup, self.network.width)

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        source, target = forward_per_domain(self.network, batch.source.inputs, batch.target.inputs)
        labels = batch.source_labels
        return {
            **self.head_losses(source, target, labels, torch.full_like(labels, _UNKNOWN)),
            "domain": domain_loss(self.discriminator(source, target, clock)),
        }


class Cgct(_TwoHeads):
    """Both heads learn the source's labels and the graph head's pseudo-labels of the target."""

    warm_start = AdversarialRound
    labels: Tensor

    def __init__(self, setup: Setup, params: CgctParams) -> None:
        super().__init__(setup, params)
        self.register_buffer("labels", torch.full((len(setup.data.target),), _UNKNOWN))

    def start_from(self, trained: Method) -> None:
        super().start_from(trained)
        self.graph.load_state_dict(trained.get_submodule("graph").state_dict())

    def begin_epoch(self, data: TrainingData, clock: Clock) -> None:
        if clock.step > 0:
            return
        source, target = features_of_domains(self.network, data)
        # The graph is asked as it was trained: about a random draw from each domain.
        for rows in torch.randperm(len(target)).split(_NODES_PER_DOMAIN):
            mates = source[torch.randint(len(source), (_NODES_PER_DOMAIN,))]
            logits, _ = self.graph(_nodes(mates, target[rows]))
            self.labels[rows] = self.pseudo_labels(logits[len(mates) :])

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        source, target = forward_per_domain(self.network, batch.source.inputs, batch.target.inputs)
        target_labels = self.labels[batch.target.index]
        return self.head_losses(source, target, batch.source_labels, target_labels)
