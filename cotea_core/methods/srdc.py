"""SRDC: deep clustering of the target, regularised by the source's classes.

It clusters at two levels, the backbone's embedding and the neck's features, around learnt centres.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cotea_core.evaluation.neighbours import class_means, k_means, squared_distances
from cotea_core.methods.common.adversarial import ramp
from cotea_core.networks.network import Network, running_stats_frozen
from cotea_core.schemas.uda_params import SrdcParams
from cotea_core.training.batches import Batch, Inputs, TrainingData
from cotea_core.training.method import Clock, Losses, Method, Setup
from cotea_core.training.predict import adabn, predict_all

_K_MEANS_ROUNDS = 5


def auxiliary_distribution(logits: Tensor) -> Tensor:
    """The soft targets Q ∝ p / √(the batch's sum of p), which favour clusters of equal size."""
    log_p = logits.log_softmax(1)
    return (log_p - log_p.logsumexp(0) / 2).softmax(1)


def source_weights(embeddings: Tensor, target_centres: Tensor) -> Tensor:
    return (1 + F.cosine_similarity(embeddings, target_centres)) / 2


def _levels(network: Network, inputs: Inputs) -> tuple[Tensor, Tensor]:
    embeddings = predict_all(network.embed, inputs)
    return embeddings, network.neck(embeddings)


class Srdc(Method):
    network: Network
    cluster_labels: Tensor
    weights: Tensor

    def __init__(self, setup: Setup, params: SrdcParams) -> None:
        super().__init__(setup)
        self.params = params
        self.network = setup.new_network(bottleneck=True)
        widths = setup.architecture.width, self.network.width
        self.centres = nn.ParameterList(torch.zeros(setup.classes, width) for width in widths)
        labels = torch.zeros(len(setup.data.target), dtype=torch.long)
        self.register_buffer("cluster_labels", labels)
        self.register_buffer("weights", torch.ones(len(setup.data.source)))

    def begin_epoch(self, data: TrainingData, clock: Clock) -> None:
        sources = _levels(adabn(data.source, self.network), data.source)
        targets = _levels(self.network, data.target)
        predicted = self.network.head(targets[1]).argmax(1)
        for level, centres in enumerate(self.centres):
            in_source = class_means(sources[level], data.source_labels, centres)
            seeds = class_means(targets[level], predicted, in_source) if clock.step else in_source
            in_target, labels = k_means(targets[level], seeds, _K_MEANS_ROUNDS)
            centres.copy_((in_source + in_target) / 2)
            if level == 0:
                self.cluster_labels.copy_(labels)
                if clock.step and self.params.weigh_source:
                    self.weights.copy_(source_weights(sources[0], in_target[data.source_labels]))

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        with running_stats_frozen(self.network):
            on_source = self._predictions(batch.source.inputs)
        weights = self.weights[batch.source.index]
        classifier, *clusters = (
            (weights * F.cross_entropy(logits, batch.source_labels, reduction="none")).mean()
            for logits in on_source
        )
        on_target = self._predictions(batch.target.inputs)
        labels = F.one_hot(self.cluster_labels[batch.target.index], on_target[0].shape[1]).float()
        target = [
            self.task.loss(z, labels.lerp(auxiliary_distribution(z), self.params.sharpening))
            for z in on_target
        ]
        strength = ramp(clock.progress)
        return {
            "source": classifier,
            "source_clusters": strength * torch.stack(clusters).sum(),
            "target_clusters": strength * torch.stack(target).sum(),
        }

    def _predictions(self, inputs: Tensor) -> list[Tensor]:
        """The classifier's logits, then each level's: a Student's t kernel around its centres."""
        embeddings = self.network.embed(inputs)
        features = self.network.neck(embeddings)
        levels = zip((embeddings, features), self.centres, strict=True)
        kernels = [1 / (1 + squared_distances(points, centres)) for points, centres in levels]
        return [self.network.head(features), *kernels]
