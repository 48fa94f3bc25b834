"""`auto` for segmentation: learns the source, and only then its own masks on the target."""

from dataclasses import replace

from cotea_core.methods.catalog import NoParams
from cotea_core.methods.dense.dacs import Dacs
from cotea_core.methods.uda_params import DacsParams
from cotea_core.training.batches import Batch
from cotea_core.training.method import Clock, Losses, Setup


class DenseAuto(Dacs):
    """Small classes are learnt last. Labelling the target before then would teach their absence."""

    def __init__(self, setup: Setup, params: NoParams) -> None:
        super().__init__(setup, DacsParams())

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        source_steps = clock.steps // 2
        if clock.step >= source_steps:
            return super().losses(batch, replace(clock, step=clock.step - source_steps))
        logits = self.network(batch.source.inputs).logits
        return {"source": self.task.loss(logits, batch.source_labels)}
