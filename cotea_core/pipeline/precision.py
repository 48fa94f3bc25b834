"""Choosing the precision to serve, by agreement with fp32. It reads no label and no test set."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np
import torch

from cotea_core.data.dataset.feature_cache import FeatureCache
from cotea_core.errors import CoteaError
from cotea_core.inference.bundle import HalvesScales, Layers
from cotea_core.pipeline.artifacts import Stage
from cotea_core.pipeline.features import TrunkOrPixels, encoder_for
from cotea_core.progress import Progress
from cotea_core.runtime.compiled_model import Top, close_calls, safe_margin
from cotea_core.runtime.onnx_trace import Untraceable
from cotea_core.runtime.quantise import Scales, calibrate
from cotea_core.runtime.select import batch_size, fast_runtimes
from cotea_core.schemas.bundle import Architecture, Runtime, Served, Trial
from cotea_core.schemas.splits import TRAINING_SPLITS, SplitName
from cotea_core.tasks import TASKS

Sample = dict[SplitName, Sequence[int]]
"""Some rows of some splits."""

LEAST_AGREEMENT = 99

# The images of each domain that a trial takes at most, and the least of both that mean something.
_IMAGES, _LEAST_IMAGES = 100, 100
_MASKS, _LEAST_MASKS = 6, 4
# Of each domain: once to calibrate, and once to measure the logits' error.
_SET_ASIDE = 12
# With more close calls than this, in percent, the next precision is faster.
_MOST_CLOSE_CALLS = {"int8": 15, "bf16": 40}
# A class can vanish within 1% of the pixels. One with fewer than these is too small to judge.
_LEAST_CLASS_IOU, _LEAST_CLASS_PIXELS = 0.9, 500
_CHANGED = "training images were changed, moved or deleted during the job"


class ImageChanged(Exception):
    """A file is no longer the one that `prepare` read."""


@dataclass
class Candidate:
    """Takes the trunk's outputs from `prepare` wherever that ran the very same trunk."""

    stage: Stage
    layers: Layers
    runtime: Runtime
    cache: FeatureCache | None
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


def choose_precision(
    exact: Candidate, progress: Progress
) -> tuple[Candidate, Served, HalvesScales]:
    """Runs the gate. Files that changed since `prepare` may cost speed, but never the model."""
    first, second = progress.split(9, 1)
    with suppress(ImageChanged):
        return Gate(exact).choose(first)
    with suppress(ImageChanged):
        chosen, served, scales = Gate(exact, unchanged_only=True).choose(second)
        summary = f"{served.summary} Some {_CHANGED}, and were left out of this check."
        return chosen, served.model_copy(update={"summary": summary}), scales
    summary = f"Served in fp32: too many {_CHANGED} to vouch for a lower precision."
    return exact, Served(summary=summary), HalvesScales({}, {})


class Gate:
    def __init__(self, exact: Candidate, *, unchanged_only: bool = False) -> None:
        self._exact, stage = exact, exact.stage
        self._architecture = stage.prepared.plan.student.architecture
        self._of_masks = self._architecture.grid is not None
        self._calibration, self._tuning, self._sample = Sample(), Sample(), Sample()
        for split in TRAINING_SPLITS:
            # Rows are in the order of their content's hash, which is as good as random.
            rows: Sequence[int] = range(stage.prepared.data.summary.splits[split].images)
            most = _MASKS if self._of_masks else _IMAGES
            if unchanged_only:
                wanted = min(len(rows), most + (0 if self._of_masks else 2 * _SET_ASIDE))
                rows = list(islice(self._unchanged(split, rows), wanted))
                if 2 * len(rows) < wanted:
                    raise ImageChanged
            aside = 0 if self._of_masks else min(_SET_ASIDE, len(rows) // 6)
            self._tuning[split], self._calibration[split] = rows[:aside], rows[aside : 2 * aside]
            self._sample[split] = rows[2 * aside :][:most]
        self._images = sum(map(len, self._sample.values()))

    def choose(self, progress: Progress) -> tuple[Candidate, Served, HalvesScales]:
        """What this machine serves. A GPU machine gates for CPUs too, which may serve later."""
        here = self._exact.stage.device
        devices = dict.fromkeys([here, torch.device("cpu")])
        runtimes = [each for one in devices for each in fast_runtimes(self._architecture, one)]
        chosen, scales = self._exact, HalvesScales({}, {})
        if not runtimes:
            return chosen, Served(), scales
        if self._images < (_LEAST_MASKS if self._of_masks else _LEAST_IMAGES):
            summary = "Served in fp32: too few training images to vouch for a lower precision."
            return chosen, Served(summary=summary), scales

        self._referring, *trying = progress.split(2 * len(runtimes), *[1] * len(runtimes))
        trials: list[Trial] = []
        for runtime, part in zip(runtimes, trying, strict=True):
            if any(each.passed and each.runtime.device == runtime.device for each in trials):
                continue
            try:
                candidate, trial = self._try(runtime, part)
            except Untraceable:
                continue
            trials.append(trial)
            if trial.passed and runtime.precision == "int8":
                scales = candidate.scales
            if trial.passed and runtime.device == here.type:
                chosen = candidate
        return chosen, self._describe(chosen.runtime, trials), scales

    def _unchanged(self, split: SplitName, rows: Sequence[int]) -> Iterator[int]:
        for row in rows:
            with suppress(ImageChanged):
                self._exact.read_image(split, row)
                yield row

    def _try(self, runtime: Runtime, progress: Progress) -> tuple[Candidate, Trial]:
        expected, (tuning, trying) = self._expected, progress.split(1, 4)
        candidate = replace(self._exact, runtime=runtime)
        candidate.calibrate(self._calibration)
        lead = 0.0
        if not self._of_masks:
            first, second = tuning.split(1, 1)
            rounded = _outputs(candidate, self._tuning, first)
            lead = safe_margin(rounded, _outputs(self._exact, self._tuning, second))
        outputs = _outputs(candidate, self._sample, trying)
        close = close_calls(outputs, lead)
        outputs[close] = expected[close]
        found, right = self._predicted(outputs), self._predicted(expected)
        by_domain = np.split(found == right, [len(self._sample["source_train"])])
        agreement = min(100 * each.sum() / each.size for each in by_domain)
        share = 100 * len(close) / self._images
        sound = not self._of_masks or _keeps_every_class(found, right)
        candidate.exact, candidate.close_call = self._exact, lead
        return candidate, Trial(
            runtime=runtime,
            images=self._images,
            agreement=agreement,
            close_call=np.nan_to_num(lead),
            close_calls=share,
            passed=sound
            and agreement >= LEAST_AGREEMENT
            and share <= _MOST_CLOSE_CALLS[runtime.precision],
        )

    @cached_property
    def _expected(self) -> np.ndarray:
        return _outputs(self._exact, self._sample, self._referring)

    def _predicted(self, outputs: np.ndarray) -> np.ndarray:
        answers, size = (
            TASKS[self._exact.stage.spec.task].postprocessor,
            self._architecture.input_size,
        )
        return np.stack([answers.predicted(row, size) for row in outputs])

    def _describe(self, runtime: Runtime, trials: Sequence[Trial]) -> Served:
        images = f"{'the pixels of ' * self._of_masks}{self._images} training images"
        images += ", going by the worse domain"
        sentences, agreement = [f"Served in {runtime.precision}."], None
        for trial in trials:
            agrees = f"agreed with fp32 on {np.floor(trial.agreement * 10) / 10:g}% of {images}"
            name = trial.runtime.precision
            if trial.runtime == runtime:
                agreement = trial.agreement
                ties = ", with near ties answered in fp32" if trial.close_call else ""
                sentences.insert(1, f"It {agrees}{ties}.")
            elif trial.runtime.device != runtime.device:
                continue
            elif trial.agreement < LEAST_AGREEMENT:
                sentences.append(f"{name} {agrees}, short of {LEAST_AGREEMENT}%.")
            elif self._of_masks:
                sentences.append(f"{name} changed too much of a small class.")
            else:
                sentences.append(f"{name} left too many near ties to be faster.")
        summary = " ".join(sentences)
        return Served(
            precision=runtime.precision, agreement=agreement, summary=summary, trials=list(trials)
        )


def _keeps_every_class(masks: np.ndarray, exact: np.ndarray) -> bool:
    ours, theirs, shared = (
        np.bincount(each.ravel(), minlength=256) for each in (masks, exact, exact[masks == exact])
    )
    union = ours + theirs - shared
    return bool((shared >= _LEAST_CLASS_IOU * union)[union >= _LEAST_CLASS_PIXELS].all())


def _outputs(candidate: Candidate, sample: Sample, progress: Progress) -> np.ndarray:
    return np.concatenate(list(candidate.outputs(sample, progress)))
