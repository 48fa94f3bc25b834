"""`auto`'s adapted teacher, which learns the pseudo-labels on which unlike classifiers agree."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cotea_core.evaluation.prototypes import SAMPLE_SIZE, DomainEmbeddings
from cotea_core.methods.auto.selection import UntrainedView
from cotea_core.methods.mcc import Mcc
from cotea_core.methods.registry import train_teacher
from cotea_core.networks.device import place
from cotea_core.networks.network import forward_per_domain
from cotea_core.progress import Progress
from cotea_core.schemas.presets import PRESETS
from cotea_core.schemas.uda_params import MccParams
from cotea_core.training.batches import Batch, Inputs, TrainingData
from cotea_core.training.method import Clock, Losses, Method, Setup
from cotea_core.training.predict import evaluating, predict_all
from cotea_core.training.trainer import Trainer

_SOUND_AGREEMENT = 0.8
_BLOCK_ROWS = 2**14
_ROUNDS = 20
_RIDGE = 0.5
_SOURCE_WEIGHT = 0.5
_PROTOTYPE_INVERSE_TEMPERATURE = 8
# These weigh the three votes, as logits.
_PEERS_VOTE, _PROTOTYPES_VOTE, _MCC_VOTE = 11, 0.3, 0.05
_LEAST_PROBABILITY = 1e-3


class PeerRegression:
    """Predicts each target image's label from every image but itself, by ridge regression.

    Leaving the image out is what lets a wrong label be outvoted instead of learnt.
    """

    def __init__(self, domains: DomainEmbeddings) -> None:
        target = domains.target - domains.target.mean(0)
        source = domains.source - domains.source.mean(0)
        weight = _SOURCE_WEIGHT * len(target) / len(source)
        scatter = target.T @ target
        ridge = _RIDGE * scatter.diagonal().mean().clamp(min=1e-6)
        scatter += weight * source.T @ source
        scatter.diagonal().add_(ridge)
        self._target = target
        self._solved = torch.linalg.solve(scatter, target.T).T
        self._source_moments = (
            weight * source.T @ F.one_hot(domains.labels, domains.classes).float()
        )
        self._leverage = (self._solved * target).sum(1, keepdim=True) + 1 / len(target)

    def __call__(self, pseudo_labels: Tensor) -> Tensor:
        moments = self._target.T @ pseudo_labels + self._source_moments
        fitted = self._solved @ moments + pseudo_labels.mean(0)
        left_out: Tensor = fitted - self._leverage * pseudo_labels
        return left_out.div((1 - self._leverage).clamp(min=1e-3))


def consensus(domains: DomainEmbeddings, mcc: Tensor) -> Tensor:
    """Soft pseudo-labels for the target, given the probabilities of an `mcc` head."""
    pseudo_labels = (_PROTOTYPE_INVERSE_TEMPERATURE * domains.similarity).softmax(1)
    standing_votes = (
        _PROTOTYPES_VOTE * (pseudo_labels + _LEAST_PROBABILITY).log()
        + _MCC_VOTE * (mcc + _LEAST_PROBABILITY).log()
    )
    # Regression favours large classes. The less sure the prototypes are, the more that is undone.
    levelling = 1 - pseudo_labels.amax(1).mean()
    peers = PeerRegression(domains)
    for _ in range(_ROUNDS):
        scores = peers(pseudo_labels) / (pseudo_labels.mean(0) + 1 / domains.classes) ** levelling
        scores = scores / scores.amax(1).mean().clamp(min=1e-6)
        pseudo_labels = (_PEERS_VOTE * scores + standing_votes).softmax(1)
    return pseudo_labels


class ConsensusTeacher(Method):
    """Learns the source's labels, and the consensus on the target."""

    def __init__(self, setup: Setup, pseudo_labels: Tensor) -> None:
        super().__init__(setup)
        self.network = setup.new_network()
        self.pseudo_labels = pseudo_labels

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        source, target = forward_per_domain(self.network, batch.source.inputs, batch.target.inputs)
        return {
            "source": self.task.loss(source.logits, batch.source_labels),
            "consensus": self.task.loss(target.logits, self.pseudo_labels[batch.target.index]),
        }


@dataclass(frozen=True)
class Adapted:
    name: str
    method: Method
    untrained: UntrainedView


def train_auto(setup: Setup, trainer: Trainer, progress: Progress) -> Adapted:
    frozen = setup.architecture.trainable_blocks == 0
    labelling, training = progress.split(1, 1 if frozen else 8)
    pseudo_labels, agreement, view = _label_target(setup, trainer, labelling)
    # Labels from features that carry no classes across would only teach their errors.
    if not frozen and agreement < _SOUND_AGREEMENT:
        return Adapted("mcc", train_teacher("mcc", {}, setup, trainer, training), view)
    build = partial(ConsensusTeacher, setup, pseudo_labels)
    return Adapted("consensus", trainer.train("consensus", build, setup.data, training), view)


def _label_target(
    setup: Setup, trainer: Trainer, progress: Progress
) -> tuple[Tensor, float, UntrainedView]:
    """The pseudo-labels, how far the prototypes agree, and the view that compares teachers.

    A large target is labelled block by block, each a fair sample, so that memory stays bounded.
    """
    data, untrained = setup.data, place(setup.new_network(), setup.data.source.device)
    blocks = np.array_split(np.arange(len(data.target)), math.ceil(len(data.target) / _BLOCK_ROWS))
    rows = data.source_sample(_BLOCK_ROWS)
    on_source, *on_blocks = progress.split(1, *[3] * len(blocks))
    with evaluating(untrained):
        source = predict_all(untrained.embed, data.source, on_source, rows)
    labels, voter, pseudo_labels = data.source_labels[rows], None, []
    for block, span in zip(blocks, on_blocks, strict=True):
        embedding, voting = span.split(1, 2)
        with evaluating(untrained):
            target = predict_all(untrained.embed, data.target, embedding, block)
        domains = DomainEmbeddings(source, labels, target, setup.classes)
        voter = voter or _train_voter(source, labels, target, setup, trainer, voting)
        with evaluating(voter):
            pseudo_labels.append(consensus(domains, voter.network(target).logits.softmax(1)))
        if len(pseudo_labels) == 1:
            agreement = domains.agreement(pseudo_labels[0].argmax(1))
            features = domains.target[:SAMPLE_SIZE].cpu()
            view = UntrainedView(features, torch.tensor(domains.is_unshifted()))
    return torch.cat(pseudo_labels), agreement, view


def _train_voter(
    source: Tensor,
    labels: Tensor,
    target: Tensor,
    setup: Setup,
    trainer: Trainer,
    progress: Progress,
) -> Mcc:
    """An MCC head on these embeddings, trained as under `fast`."""
    fast = PRESETS["classification"]["fast"]
    head = setup.architecture.model_copy(update={"trainable_blocks": 0, "neck": fast.neck})
    on_source, on_target = (Inputs(x.cpu().numpy(), head, x.device) for x in (source, target))
    data = TrainingData(on_source, labels, on_target)
    steps = fast.steps_for(max(len(source), len(target)), fast.recipe.batch_size)
    build = partial(Mcc, replace(setup, architecture=head, data=data), MccParams())
    trainer = replace(trainer, recipe=fast.recipe.model_copy(update={"steps": steps}))
    return trainer.train("mcc vote", build, data, progress)
