"""MIC for segmentation: DACS that also predicts all of a target image from parts of it."""

from cotea_core.methods.dense.dacs import Dacs
from cotea_core.methods.self_training import hidden, visible_blocks
from cotea_core.methods.uda_params import DenseMicParams
from cotea_core.networks.network import statistics_not_kept
from cotea_core.training.batches import Batch
from cotea_core.training.method import Clock, Losses, Setup


class DenseMic(Dacs):
    params: DenseMicParams

    def __init__(self, setup: Setup, params: DenseMicParams) -> None:
        super().__init__(setup, params)
        self.block = setup.architecture.image_size / params.mask_grid

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        guess, pixels = self.label(batch, clock), batch.target.inputs
        rows, columns = (max(2, round(side / self.block)) for side in pixels.shape[1:3])
        visible = visible_blocks(pixels, (rows, columns), self.params.mask_ratio)
        with statistics_not_kept(self.network):
            logits = self.network(hidden(pixels, visible, self.network)).logits
        masked = guess.weight * self.task.loss(logits, guess.labels)
        return {**self.mixing_losses(batch, guess), "masked": masked}
