"""MIC: SDAT that also predicts an EMA teacher's pseudo-labels from patch-masked target images."""

from collections.abc import Callable
from copy import deepcopy

import torch.nn.functional as F

from cotea_core.methods.common.pseudo_labels import mask_patches, patch_mask, update_ema
from cotea_core.methods.sdat import Sdat
from cotea_core.networks.network import running_stats_frozen
from cotea_core.schemas.uda_params import MicParams
from cotea_core.training.batches import Batch
from cotea_core.training.method import Clock, Losses, Setup


class Mic(Sdat):
    params: MicParams

    def __init__(self, setup: Setup, params: MicParams) -> None:
        super().__init__(setup, params)
        self.teacher = deepcopy(self.network).requires_grad_(False)

    def extra_losses(self, batch: Batch, clock: Clock) -> Callable[[], Losses]:
        update_ema(self.teacher, self.network, clock.step, self.params.teacher_decay)
        confidence, pseudo_labels = self.teacher(batch.target.inputs).logits.softmax(1).max(1)
        visible = patch_mask(batch.target.inputs, self.params.mask_grid, self.params.mask_ratio)
        masked = mask_patches(batch.target.inputs, visible, self.network)

        def losses() -> Losses:
            with running_stats_frozen(self.network):
                logits = self.network(masked).logits
            errors = F.cross_entropy(logits, pseudo_labels, reduction="none")
            return {"masked": (confidence * errors).mean()}

        return losses
