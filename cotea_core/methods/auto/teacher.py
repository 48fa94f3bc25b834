"""Training the adapted teacher that suits how well the pretrained features cross the domains."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cotea_core.evaluation.prototypes import SAMPLE_SIZE, DomainEmbeddings
from cotea_core.methods.auto.consensus import consensus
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
from cotea_core.training.predict import evaluating, scan
from cotea_core.training.trainer import Trainer

_SOUND_AGREEMENT = 0.8
_BLOCK_ROWS = 2**14


class ConsensusTeacher(Method):
    """Learns the source's labels, and the consensus on the target."""

    def __init__(self, setup: Setup, beliefs: Tensor) -> None:
        super().__init__(setup)
        self.network = setup.new_network()
        self.beliefs = beliefs

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        source, target = forward_per_domain(self.network, batch.source.inputs, batch.target.inputs)
        return {
            "source": self.task.loss(source.logits, batch.source_labels),
            "consensus": self.task.loss(target.logits, self.beliefs[batch.target.index]),
        }


@dataclass(frozen=True)
class Adapted:
    name: str
    method: Method
    untrained: UntrainedView


def train_auto(setup: Setup, trainer: Trainer, progress: Progress) -> Adapted:
    frozen = setup.architecture.trainable_blocks == 0
    labelling, training = progress.split(1, 1 if frozen else 8)
    beliefs, agreement, view = _label_target(setup, trainer, labelling)
    # Labels from features that carry no classes across would only teach their errors.
    if not frozen and agreement < _SOUND_AGREEMENT:
        return Adapted("mcc", train_teacher("mcc", {}, setup, trainer, training), view)
    build = partial(ConsensusTeacher, setup, beliefs)
    return Adapted("consensus", trainer.train("consensus", build, setup.data, training), view)


def _label_target(
    setup: Setup, trainer: Trainer, progress: Progress
) -> tuple[Tensor, float, UntrainedView]:
    """The consensus, how far the class means agree with it, and the view that judges teachers.

    A large target is labelled block by block, each a fair sample, so that memory stays bounded.
    """
    data, untrained = setup.data, place(setup.new_network(), setup.data.source.device)
    blocks = np.array_split(np.arange(len(data.target)), math.ceil(len(data.target) / _BLOCK_ROWS))
    rows = data.source_sample(_BLOCK_ROWS)
    on_source, *on_blocks = progress.split(1, *[3] * len(blocks))
    with evaluating(untrained):
        source, labels = (
            scan(untrained.embed, data.source, on_source, rows),
            data.source_labels[rows],
        )
    voter, beliefs = None, []
    for block, span in zip(blocks, on_blocks, strict=True):
        embedding, voting = span.split(1, 2)
        with evaluating(untrained):
            target = scan(untrained.embed, data.target, embedding, block)
        domains = DomainEmbeddings(source, labels, target, setup.classes)
        voter = voter or _train_voter(source, labels, target, setup, trainer, voting)
        with evaluating(voter):
            beliefs.append(consensus(domains, voter.network(target).logits.softmax(1)))
        if len(beliefs) == 1:
            agreement = domains.agreement(beliefs[0].argmax(1))
            features = domains.target[:SAMPLE_SIZE].cpu()
            view = UntrainedView(features, torch.tensor(domains.is_unshifted()))
    return torch.cat(beliefs), agreement, view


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
