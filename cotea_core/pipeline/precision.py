"""Choosing the precision to serve, by agreement with fp32. It reads no label and no test set."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import islice

import numpy as np
import torch

from cotea_core.data.dataset.feature_cache import FeatureCache
from cotea_core.errors import CoteaError
from cotea_core.pipeline.artifacts import Stage
from cotea_core.pipeline.features import encoder_for
from cotea_core.progress import Progress
from cotea_core.runtime.compiled_model import (
    CompiledModel,
    ModelScales,
    replace_low_margins,
    safe_margin,
)
from cotea_core.runtime.onnx_trace import Untraceable
from cotea_core.runtime.quantise import calibrate
from cotea_core.runtime.select import fast_runtimes
from cotea_core.schemas.bundle import Runtime, Served, Trial
from cotea_core.schemas.splits import TRAINING_SPLITS, Split

Sample = dict[Split, Sequence[int]]
"""Some rows of some splits."""

LEAST_AGREEMENT = 99

# If more images than this fall back to fp32, in percent, the next precision is faster.
_MOST_FALLBACKS = {"int8": 15, "bf16": 40}
_CHANGED = "training images were changed, moved or deleted during the job"


class ImageChanged(Exception):
    """A file is no longer the one that `prepare` read."""


class JobImages:
    """Feeds a job's images to its student, from features that are stored or cached if they are."""

    def __init__(self, stage: Stage, features: FeatureCache | None) -> None:
        self.stage, self._architecture = stage, stage.prepared.plan.student.architecture
        self.encoder = cache(
            partial(encoder_for, self._architecture, cache=features, task=stage.prepared.task)
        )

    def outputs(self, model: CompiledModel, split: Split, rows: Sequence[int]) -> np.ndarray:
        return model.outputs(np.array(rows), partial(self.features, split))

    def features(self, split: Split, runtime: Runtime, rows: np.ndarray) -> np.ndarray:
        data, encoder = self.stage.prepared.data, self.encoder(runtime)
        if encoder.size(split) == self._architecture.input_size:
            with suppress(KeyError):
                return np.asarray(data.inputs(split, encoder.name)[rows])
        contents = [self.read(split, row) for row in rows.tolist()]
        return encoder.from_files(contents, data.summary.value_ranges)

    def read(self, split: Split, row: int) -> bytes:
        try:
            return self.stage.prepared.data.read_image(split, row, self.stage.context.access)
        except CoteaError as error:
            raise ImageChanged from error


def choose_precision(
    fp32: CompiledModel, images: JobImages, progress: Progress
) -> tuple[CompiledModel, Served, ModelScales]:
    """Runs the check. Files that changed since `prepare` may cost speed, but never the model."""
    first, second = progress.split(9, 1)
    with suppress(ImageChanged):
        return PrecisionCheck(fp32, images).choose(first)
    with suppress(ImageChanged):
        chosen, served, scales = PrecisionCheck(fp32, images, unchanged_only=True).choose(second)
        summary = f"{served.summary} Some {_CHANGED}, and were left out of this check."
        return chosen, served.model_copy(update={"summary": summary}), scales
    summary = f"Served in fp32: too many {_CHANGED} to vouch for a lower precision."
    return fp32, Served(summary=summary), fp32.scales


class PrecisionCheck:
    """Compares each lower precision with fp32, on a sample of both domains' training images."""

    def __init__(
        self, fp32: CompiledModel, images: JobImages, *, unchanged_only: bool = False
    ) -> None:
        self._fp32, self._images, prepared = fp32, images, images.stage.prepared
        self._postprocessor = prepared.task.postprocessor
        self._rule = rule = self._postprocessor.precision_rule
        self._calibration, self._for_margin, self._sample = Sample(), Sample(), Sample()
        for split in TRAINING_SPLITS:
            # Rows are in the order of their content's hash, which is as good as random.
            rows: Sequence[int] = range(prepared.data.summary.splits[split].images)
            if unchanged_only:
                wanted = min(len(rows), rule.images + 2 * rule.calibration_images)
                rows = list(islice(self._unchanged(split, rows), wanted))
                if 2 * len(rows) < wanted:
                    raise ImageChanged
            held = min(rule.calibration_images, len(rows) // 6)
            self._for_margin[split], self._calibration[split] = rows[:held], rows[held : 2 * held]
            self._sample[split] = rows[2 * held :][: rule.images]
        self._count = sum(map(len, self._sample.values()))

    def choose(self, progress: Progress) -> tuple[CompiledModel, Served, ModelScales]:
        """Gives what this machine serves. A GPU machine checks for CPUs too, which may serve."""
        here, chosen, scales = self._images.stage.device, self._fp32, self._fp32.scales
        runtimes = [
            runtime
            for device in dict.fromkeys([here, torch.device("cpu")])
            for runtime in fast_runtimes(chosen.architecture, device, int8=self._rule.allows_int8)
        ]
        if not runtimes:
            return chosen, Served(), scales
        if self._count < self._rule.least_images:
            summary = "Served in fp32: too few training images to vouch for a lower precision."
            return chosen, Served(summary=summary), scales

        self._fp32_progress, *parts = progress.split(2 * len(runtimes), *[1] * len(runtimes))
        trials: list[Trial] = []
        for runtime, part in zip(runtimes, parts, strict=True):
            if any(each.passed and each.runtime.device == runtime.device for each in trials):
                continue
            try:
                model, trial = self._try(runtime, part)
            except Untraceable:
                continue
            trials.append(trial)
            if trial.passed and runtime.precision == "int8":
                scales = model.scales
            if trial.passed and runtime.device == here.type:
                chosen = model
        return chosen, self._describe(chosen.runtime, trials), scales

    def _unchanged(self, split: Split, rows: Sequence[int]) -> Iterator[int]:
        for row in rows:
            with suppress(ImageChanged):
                self._images.read(split, row)
                yield row

    def _try(self, runtime: Runtime, progress: Progress) -> tuple[CompiledModel, Trial]:
        in_fp32, (first, second, third) = self._fp32_outputs, progress.split(1, 1, 8)
        model, threshold = replace(self._fp32, runtime=runtime, scales=self._scales(runtime)), 0.0
        if self._rule.calibration_images:
            approximate = self._outputs(model, self._for_margin, first)
            threshold = safe_margin(
                approximate, self._outputs(self._fp32, self._for_margin, second)
            )
        outputs = self._outputs(model, self._sample, third)
        # The sample's fp32 outputs are at hand, so the model gets its fallback only afterwards.
        fallbacks = replace_low_margins(outputs, threshold, in_fp32.__getitem__)
        model.fallback, model.margin_threshold = self._fp32, threshold
        found, expected = self._class_indices(outputs), self._class_indices(in_fp32)
        by_domain = np.split(found == expected, [len(self._sample[Split.SOURCE_TRAIN])])
        agreement = min(100 * each.sum() / each.size for each in by_domain)
        share = 100 * len(fallbacks) / self._count
        return model, Trial(
            runtime=runtime,
            images=self._count,
            agreement=agreement,
            close_call=np.nan_to_num(threshold),
            close_calls=share,
            passed=self._rule.preserves_classes(found, expected)
            and agreement >= LEAST_AGREEMENT
            and share <= _MOST_FALLBACKS[runtime.precision],
        )

    def _scales(self, runtime: Runtime) -> ModelScales:
        """Calibrates the trainable layers. The frozen ones have scales that suit every job."""
        frozen = self._images.encoder(runtime).scales
        if runtime.precision != "int8" or not self._fp32.architecture.trainable_blocks:
            return ModelScales(frozen, {})
        inputs = (
            torch.tensor(self._images.features(split, runtime, np.array([row]))).float()
            for split, rows in self._calibration.items()
            for row in rows
        )
        return ModelScales(frozen, calibrate(self._fp32.trainable.body, inputs))

    @cached_property
    def _fp32_outputs(self) -> np.ndarray:
        return self._outputs(self._fp32, self._sample, self._fp32_progress)

    def _outputs(self, model: CompiledModel, sample: Sample, progress: Progress) -> np.ndarray:
        outputs, total = list[np.ndarray](), sum(map(len, sample.values()))
        for split, rows in sample.items():
            for start in range(0, len(rows), model.batch_size):
                progress.advance(len(outputs) / total)
                outputs.extend(self._images.outputs(model, split, rows[start:][: model.batch_size]))
        return np.stack(outputs)

    def _class_indices(self, outputs: np.ndarray) -> np.ndarray:
        size = self._fp32.architecture.input_size
        return np.stack([self._postprocessor.class_indices(row, size) for row in outputs])

    def _describe(self, runtime: Runtime, trials: Sequence[Trial]) -> Served:
        images = f"{self._rule.compared.format(self._count)}, going by the worse domain"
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
            else:
                sentences.append(f"{name} {self._rule.other_failure}.")
        summary = " ".join(sentences)
        return Served(
            precision=runtime.precision, agreement=agreement, summary=summary, trials=list(trials)
        )
