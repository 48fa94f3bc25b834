"""SHOT: the source's classifier is frozen, and the target's features are fitted to it."""

import torch
from torch import Tensor

from cotea_core.evaluation.neighbours import centroid_labels
from cotea_core.methods.common.adaptation import mutual_information
from cotea_core.methods.common.pseudo_labels import features_of
from cotea_core.methods.source_only import SourceWarmStart
from cotea_core.networks.network import Network
from cotea_core.schemas.uda_params import ShotParams
from cotea_core.training.batches import Batch, TrainingData
from cotea_core.training.method import Clock, Losses, Method, Setup


class Shot(Method):
    warm_start = SourceWarmStart
    network: Network
    labels: Tensor

    def __init__(self, setup: Setup, params: ShotParams) -> None:
        super().__init__(setup)
        self.params = params
        self.network = setup.new_network(bottleneck=True)
        self.network.head.requires_grad_(False)
        self.register_buffer("labels", torch.zeros(len(setup.data.target), dtype=torch.long))

    def begin_epoch(self, data: TrainingData, clock: Clock) -> None:
        features = features_of(self.network, data.target)
        self.labels.copy_(centroid_labels(features, self.network.head(features)))

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        logits = self.network(batch.target.inputs).logits
        on_pseudo_labels = self.task.loss(logits, self.labels[batch.target.index])
        return {
            "information": -mutual_information(logits),
            "clusters": self.params.label_weight * on_pseudo_labels,
        }
