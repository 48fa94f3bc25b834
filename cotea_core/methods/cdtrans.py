"""CDTrans: a transformer reads pairs of like images, and their cross-attention teaches it."""

from contextlib import ExitStack

import numpy as np
import torch
from timm.layers.attention import Attention
from torch import Tensor, nn

from cotea_core.evaluation.neighbours import centroid_labels, nearest
from cotea_core.methods.common.pseudo_labels import features_of_domains, read_rows, sample_rows
from cotea_core.methods.source_only import SourceWarmStart
from cotea_core.networks.device import to_device
from cotea_core.networks.network import Network, running_stats_frozen
from cotea_core.schemas.uda_params import CdTransParams
from cotea_core.training.batches import Batch, TrainingData
from cotea_core.training.method import Clock, Losses, Method, Setup

# The paper pairs the images every 10 of 40 epochs.
_PAIRINGS = 4


def attention_projections(body: nn.Module) -> list[nn.Linear]:
    """The layers that give each block's queries, keys and values."""
    return [module.qkv for module in body.modules() if isinstance(module, Attention)]


def _cross(projection: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    """Gives the third stream the source's queries and the target's keys and values."""
    source, target, _ = output.chunk(3)
    queries = output.shape[-1] // 3
    crossed = torch.cat([source[..., :queries], target[..., queries:]], -1)
    return torch.cat([source, target, crossed])


def three_streams(network: Network, source: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    """The embeddings of the source, target and cross streams, which share all their weights."""
    with ExitStack() as hooks:
        for projection in attention_projections(network.body):
            hooks.enter_context(projection.register_forward_hook(_cross))
        return network.embed(torch.cat([source, target, target])).chunk(3)


def nearest_pairs(source: Tensor, target: Tensor) -> Tensor:
    """Rows of (source row, target row): every image with its nearest in the other domain."""

    def with_nearest(queries: Tensor, keys: Tensor) -> Tensor:
        rows = torch.arange(len(queries), device=queries.device)
        return torch.stack([rows, nearest(queries, keys, 1)[1][:, 0]], 1)

    return torch.cat([with_nearest(source, target), with_nearest(target, source).flip(1)])


class CdTrans(Method):
    warm_start = SourceWarmStart
    network: Network
    pairs: Tensor
    labels: Tensor

    def __init__(self, setup: Setup, params: CdTransParams) -> None:
        super().__init__(setup)
        self.params = params
        self.network = setup.new_network(bottleneck=True)
        self._data = data = setup.data
        images = len(data.source) + len(data.target)
        self.register_buffer("pairs", torch.zeros(images, 2, dtype=torch.long))
        self.register_buffer("labels", torch.zeros(len(data.target), dtype=torch.long))
        self._agreeing: np.ndarray | None = None

    def begin_epoch(self, data: TrainingData, clock: Clock) -> None:
        if clock.epoch % max(1, clock.steps // clock.epoch_steps // _PAIRINGS):
            return
        source, target = features_of_domains(self.network, data)
        self.labels.copy_(centroid_labels(target, self.network.head(target)))
        self.pairs.copy_(nearest_pairs(source, target))
        self._agreeing = None

    def agreeing_pairs(self) -> np.ndarray:
        """The pairs whose label and pseudo-label agree, or all if none do. Cached on the CPU."""
        if self._agreeing is None:
            agree = self._data.source_labels[self.pairs[:, 0]] == self.labels[self.pairs[:, 1]]
            self._agreeing = (self.pairs[agree] if agree.any() else self.pairs).cpu().numpy()
        return self._agreeing

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        data, network = self._data, self.network
        pairs = sample_rows(self.agreeing_pairs(), len(batch.source.index))
        source_rows, target_rows = to_device(pairs, data.source.device).T
        source, target, cross = three_streams(
            network, read_rows(data.source, pairs[:, 0]), read_rows(data.target, pairs[:, 1])
        )
        with running_stats_frozen(network):
            on_source, on_cross = (network.head(network.neck(e)) for e in (source, cross))
        on_target = network.head(network.neck(target))
        distillation = self.task.loss(on_target, on_cross.softmax(1))
        return {
            "source": self.task.loss(on_source, data.source_labels[source_rows]),
            "target": self.task.loss(on_target, self.labels[target_rows]),
            "distillation": self.params.distillation_weight * distillation,
        }
