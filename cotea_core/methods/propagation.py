"""Label propagation: predictions, spread among the target's neighbours, become pseudo-labels."""

import torch
from torch import Tensor

from cotea_core.evaluation.neighbours import NeighbourGraph
from cotea_core.methods.source_only import SourceWarmStart
from cotea_core.networks.network import Network
from cotea_core.schemas.uda_params import PropagationParams
from cotea_core.training.batches import Batch, TrainingData
from cotea_core.training.method import Clock, Losses, Method, Setup
from cotea_core.training.predict import adabn, predict_all

_ROUNDS = 30


class PlainSource(SourceWarmStart):
    """A warm start with no BatchNorm in its neck, which would recentre the target a second time."""

    def new_network(self, setup: Setup, params: PropagationParams) -> Network:
        return setup.new_network()


class Propagation(Method):
    warm_start = PlainSource
    network: Network
    labels: Tensor

    def __init__(self, setup: Setup, params: PropagationParams) -> None:
        super().__init__(setup)
        self.params = params
        self.network = setup.new_network()
        self.register_buffer("labels", torch.zeros(len(setup.data.target), setup.classes))

    def begin_epoch(self, data: TrainingData, clock: Clock) -> None:
        if clock.step > 0:
            return
        source = predict_all(adabn(data.source, self.network).embed, data.source)
        target = predict_all(self.network.embed, data.target)
        # Much of what sets a domain apart is common to all its images.
        recentred = target - target.mean(0) + source.mean(0)
        probabilities = self.network.head(self.network.neck(recentred)).softmax(1)
        graph = NeighbourGraph(target, self.params.neighbours)
        self.labels.copy_(graph.propagate(probabilities, _ROUNDS, self.params.spread))

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        logits = self.network(batch.target.inputs).logits
        return {"target": self.task.loss(logits, self.labels[batch.target.index])}
