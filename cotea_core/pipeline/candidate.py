"""The student as it would be served in some runtime."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from cotea_core.data.cache import TrunkCache
from cotea_core.data.splits import SplitName
from cotea_core.errors import CoteaError
from cotea_core.inference.bundle import HalvesScales, Layers
from cotea_core.inference.bundle_info import Runtime
from cotea_core.inference.close_calls import close_calls
from cotea_core.inference.halves import Top
from cotea_core.inference.int8 import Scales, calibrate
from cotea_core.inference.runtimes import batch_size
from cotea_core.networks.architecture import Architecture
from cotea_core.pipeline.encoders import TrunkOrPixels, encoder_for
from cotea_core.pipeline.stage import Stage
from cotea_core.training.progress import Progress

Sample = dict[SplitName, Sequence[int]]
"""Some rows of some splits."""


class ImageChanged(Exception):
    """A file is no longer the one that `prepare` read."""


@dataclass
class Candidate:
    """Takes the trunk's outputs from `prepare` wherever that ran the very same trunk."""

    stage: Stage
    layers: Layers
    runtime: Runtime
    cache: TrunkCache | None
    exact: "Candidate | None" = None
    """Answers the close calls."""
    close_call: float = 0
    _top_scales: Scales = field(default_factory=dict)

    @property
    def scales(self) -> HalvesScales:
        return HalvesScales(self._trunk.scales, self._top_scales)

    def calibrate(self, sample: Sample) -> None:
        """Call before any output. Only trained blocks need it: a trunk has its scales."""
        if self.runtime.precision == "int8" and self._architecture.trainable_blocks:
            rows = (self._at_cut(split, [row]) for split, some in sample.items() for row in some)
            inputs = (torch.tensor(row).float() for row in rows)
            self._top_scales = calibrate(self.layers.top.body, inputs)

    def outputs(self, sample: Sample, progress: Progress) -> Iterator[np.ndarray]:
        """Batch by batch, what the task keeps of the logits."""
        step, done, total = batch_size(self._architecture), 0, sum(map(len, sample.values()))
        for split, some in sample.items():
            for start in range(0, len(some), step):
                progress.advance(done / total)
                rows = np.array(some[start : start + step])
                yield self.answer(split, rows)
                done += len(rows)

    def answer(self, split: SplitName, rows: np.ndarray) -> np.ndarray:
        outputs = self._top(self._at_cut(split, rows.tolist()))
        if self.exact and len(close := close_calls(outputs, self.close_call)):
            outputs[close] = self.exact.answer(split, rows[close])
        return outputs

    def read_image(self, split: SplitName, row: int) -> bytes:
        try:
            return self.stage.prepared.data.read_image(split, row, self.stage.context.access)
        except CoteaError as error:
            raise ImageChanged from error

    def _at_cut(self, split: SplitName, rows: list[int]) -> np.ndarray:
        data = self.stage.prepared.data
        if self._trunk.size(split) == self._architecture.input_size:
            with suppress(KeyError):
                return np.asarray(data.inputs(split, self._trunk.name)[rows])
        contents = [self.read_image(split, row) for row in rows]
        return self._trunk.from_files(contents, data.summary.value_ranges)

    @property
    def _architecture(self) -> Architecture:
        return self.stage.prepared.plan.student.architecture

    @cached_property
    def _trunk(self) -> TrunkOrPixels:
        return encoder_for(self._architecture, self.runtime, self.cache)

    @cached_property
    def _top(self) -> Top:
        task = self.stage.spec.task
        return Top(self.layers.top, task, self._architecture, self.runtime, self._top_scales)
