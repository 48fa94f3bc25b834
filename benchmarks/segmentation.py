"""Segmentation scores for several methods, each stage trained once and shared among them.

    python -m benchmarks.segmentation SOURCE TARGET --uda adaptsegnet fda --students kdde ct \\
        --job '{"preset": "paper"}'

SOURCE and TARGET hold `train/` and `test/`. Scores are scikit-learn's: source / target / pooled.
"""

import argparse
import json
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix

from cotea_core.data.dataset.prepared import PreparedData
from cotea_core.pipeline import run_stage
from cotea_core.pipeline.artifacts import ModelFolder
from cotea_core.schemas.splits import Split
from cotea_core.spec import JobSpec
from cotea_core.stages import StageContext
from cotea_core.tasks import TASKS


def confusion(pairs: Iterable[tuple[np.ndarray, np.ndarray]], classes: int) -> np.ndarray:
    return sum(confusion_matrix(a.ravel(), b.ravel(), labels=range(classes)) for a, b in pairs)


def miou(counts: np.ndarray) -> float:
    union = counts.sum(0) + counts.sum(1) - counts.diagonal()
    return 100 * np.mean(counts.diagonal()[union > 0] / union[union > 0])


def scores(data: PreparedData, model: ModelFolder) -> str:
    predicted, counts = TASKS["segmentation"].postprocessor.class_indices, []
    for split in (Split.SOURCE_TEST, Split.TARGET_TEST):
        rows = zip(data.masks(split), model.outputs(split), strict=True)
        pairs = ((mask, predicted(kept, mask.shape)) for mask, kept in rows)
        counts.append(confusion(pairs, len(data.classes)))
    return " / ".join(f"{miou(each):.1f}" for each in (*counts, sum(counts)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--uda", nargs="*", default=["auto"])
    parser.add_argument("--students", nargs="*", default=["ct"])
    parser.add_argument("--job", type=json.loads, default={})
    parser.add_argument("--threads", type=int)
    parser.add_argument("--work", type=Path, help="Keeps the stages, so that a run can go on.")
    options = parser.parse_args()
    domains = {
        role: {split: str(getattr(options, role) / split) for split in ("train", "test")}
        for role in ("source", "target")
    }
    context, inputs = StageContext(threads=options.threads), {}

    def run(stage: str, title: str, **fields: Any) -> None:
        spec = JobSpec.model_validate({"task": "segmentation"} | domains | options.job | fields)
        folder, started = work / title, time.process_time()
        if not folder.exists():
            with TemporaryDirectory(dir=work) as scratch:
                Path(scratch, stage).mkdir()
                run_stage(stage, spec, inputs, Path(scratch, stage), context)
                Path(scratch, stage).rename(folder)
        inputs[stage], seconds = folder, time.process_time() - started
        if stage != "prepare":
            figures = scores(PreparedData(inputs["prepare"]), ModelFolder(folder))
            print(f"| {title} | {figures} | {seconds:.0f} CPU s |", flush=True)

    with TemporaryDirectory() as temporary:
        work = options.work or Path(temporary)
        work.mkdir(exist_ok=True)
        run("prepare", "prepare")
        run("source_teacher", "source only")
        for uda in options.uda:
            run("target_teacher", uda, uda_method=uda)
            for student in options.students:
                run("student", f"{student} on {uda}", uda_method=uda, student_method=student)


if __name__ == "__main__":
    main()
