"""DACS, which pastes source classes into pseudo-labelled target images, and its two variants."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from cotea_core.methods.common.pseudo_labels import (
    mask_patches,
    patch_mask,
    strongly_augmented,
    update_ema,
)
from cotea_core.networks.network import running_stats_frozen
from cotea_core.schemas.catalog import NoParams
from cotea_core.schemas.labels import IGNORE
from cotea_core.schemas.uda_params import DacsParams, DenseMicParams
from cotea_core.training.batches import Batch
from cotea_core.training.method import Clock, Losses, Method, Setup, TrainingTask


class WeightedLossTask(TrainingTask, Protocol):
    def loss(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Takes a weight for each pixel."""


class PseudoLabels(NamedTuple):
    labels: Tensor
    weight: Tensor
    """The share of the batch's pixels on which the EMA teacher is confident."""


def class_mix_mask(masks: Tensor) -> Tensor:
    """ClassMix's mask: true on a random half, rounded up, of the classes in each label mask."""
    labels = masks.flatten(1).long()
    present = torch.zeros(len(masks), IGNORE + 1, device=masks.device).scatter_(1, labels, 1)
    present[:, IGNORE] = 0
    ranks = (torch.rand_like(present) + 1 - present).argsort(1).argsort(1)
    return (ranks < present.sum(1, keepdim=True) / 2).gather(1, labels).view_as(masks)


class Dacs(Method):
    task: WeightedLossTask

    def __init__(self, setup: Setup, params: DacsParams) -> None:
        super().__init__(setup)
        self.params = params
        self.at_pixels = setup.architecture.trains_all_layers
        self.network = setup.new_network()
        self.teacher = deepcopy(self.network).requires_grad_(False)

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        return self.mixing_losses(batch, self.pseudo_label(batch, clock))

    def pseudo_label(self, batch: Batch, clock: Clock) -> PseudoLabels:
        update_ema(self.teacher, self.network, clock.step, self.params.teacher_decay)
        # BatchNorm goes on using each batch's statistics.
        for layer in self.teacher.modules():
            if isinstance(layer, torch.nn.Dropout2d):
                layer.eval()
        confidence, labels = self.teacher(batch.target.inputs).logits.softmax(1).max(1)
        return PseudoLabels(labels, (confidence >= self.params.threshold).float().mean())

    def mixing_losses(self, batch: Batch, pseudo: PseudoLabels) -> Losses:
        source, masks = batch.source.inputs, batch.source_labels
        # On frozen features, whole patches are pasted.
        pasted = F.interpolate(
            class_mix_mask(masks)[:, None].float(), source.shape[1:3], mode="nearest-exact"
        )
        mixed = torch.where(pasted[:, 0, ..., None] > 0, source, batch.target.inputs)
        by_pixel = F.interpolate(pasted, masks.shape[1:])[:, 0] > 0
        labels = torch.where(by_pixel, masks, pseudo.labels)
        weights = torch.where(by_pixel, 1, pseudo.weight)
        on_source = self.network(source)
        on_mixed = self.network(strongly_augmented(mixed) if self.at_pixels else mixed)
        return {
            "source": self.task.loss(on_source.logits, masks),
            "mixed": self.task.loss(on_mixed.logits, labels, weights),
        }


class DenseAuto(Dacs):
    """DACS after a source-only first half: earlier pseudo-labels would lack the small classes."""

    def __init__(self, setup: Setup, params: NoParams) -> None:
        super().__init__(setup, DacsParams())

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        source_steps = clock.steps // 2
        if clock.step >= source_steps:
            return super().losses(batch, replace(clock, step=clock.step - source_steps))
        logits = self.network(batch.source.inputs).logits
        return {"source": self.task.loss(logits, batch.source_labels)}


class DenseMic(Dacs):
    params: DenseMicParams

    def __init__(self, setup: Setup, params: DenseMicParams) -> None:
        super().__init__(setup, params)
        self.patch_size = setup.architecture.image_size / params.mask_grid

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        pseudo, pixels = self.pseudo_label(batch, clock), batch.target.inputs
        rows, columns = (max(2, round(side / self.patch_size)) for side in pixels.shape[1:3])
        visible = patch_mask(pixels, (rows, columns), self.params.mask_ratio)
        with running_stats_frozen(self.network):
            logits = self.network(mask_patches(pixels, visible, self.network)).logits
        masked = pseudo.weight * self.task.loss(logits, pseudo.labels)
        return {**self.mixing_losses(batch, pseudo), "masked": masked}
