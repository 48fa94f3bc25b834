"""Source / target / expanded accuracy for each teacher and student: the paper's Table 2.

    python -m benchmarks.accuracy --data PACS --data Office31 --teachers auto mcc --students ct kdde

Each --data folder holds a folder per domain. Results are appended to --results as they come, so
an interrupted run continues where it stopped.
"""

import argparse
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks.accuracy_tables import PROBE, Row, print_tables
from benchmarks.domains import SHIFTS, find_tasks, manifests
from cotea_core.pipeline import run_stage
from cotea_core.pipeline.artifacts import PreparedFolder, Stage
from cotea_core.pipeline.check import check_networks
from cotea_core.pipeline.export import trained_job
from cotea_core.report.build import build_report
from cotea_core.schemas.splits import Split
from cotea_core.spec import JobSpec
from cotea_core.stages import StageContext
from cotea_core.tasks import TASKS

_KEY = ("settings", "task", "shift", "seed", "teacher", "student")


@dataclass
class SharedStages:
    """Runs the jobs of one task and seed, and each stage that they have in common once."""

    body: dict[str, Any]
    scratch: Path
    context: StageContext

    def rows(self, wanted: list[tuple[str, str]]) -> Iterator[Row]:
        folders: dict[str, Path] = {}
        for name in ("prepare", "source_teacher"):
            folders[name] = self._run(name, JobSpec(**self.body), folders)
        trained, seconds = None, 0.0
        for teacher, student in wanted:
            if teacher == PROBE:
                yield {"teacher": PROBE, "student": "", "scores": self._probe(folders["prepare"])}
                continue
            spec = JobSpec(**self.body, **_method("uda", teacher), **_method("student", student))
            if teacher != trained:
                check_networks(spec)
                started = time.process_time()
                folders["target_teacher"] = self._run("target_teacher", spec, folders)
                trained, seconds = teacher, time.process_time() - started
            folders["student"] = self._run("student", spec, folders)
            stage = Stage(spec, folders, self.scratch, self.context)
            report = build_report(trained_job(stage), stage.progress)
            result = report.model_dump(include={"scores", "verdict"})
            yield {"teacher": teacher, "student": student, "cpu_seconds": seconds, **result}

    def _run(self, name: str, spec: JobSpec, inputs: dict[str, Path]) -> Path:
        output = Path(mkdtemp(dir=self.scratch))
        run_stage(name, spec, inputs, output, self.context)
        return output

    def _probe(self, folder: Path) -> dict[str, dict[str, float]]:
        """Logistic regression on the frozen backbone's features of the source."""
        network = PreparedFolder(folder, TASKS["classification"]).plan.teachers.architecture
        if network.trainable_blocks != 0:
            training = {"image_size": network.image_size, "trainable_blocks": 0}
            frozen = self.body | {"backbone": network.backbone, "training": training}
            folder = self._run("prepare", JobSpec(**frozen), {})
        prepared = PreparedFolder(folder, TASKS["classification"])

        def labelled(split: Split) -> tuple[np.ndarray, np.ndarray]:
            rows = prepared.inputs("teachers", split, torch.device("cpu")).rows.astype(np.float32)
            return rows / np.sqrt(np.square(rows).mean(1, keepdims=True)), prepared.data.labels(
                split
            )

        probe = LogisticRegression(max_iter=1000).fit(*labelled(Split.SOURCE_TRAIN))
        source = 100 * probe.score(*labelled(Split.SOURCE_TEST))
        target = 100 * probe.score(*labelled(Split.TARGET_TEST))
        return {PROBE: {"source": source, "target": target, "expanded": (source + target) / 2}}


def _method(role: str, text: str) -> dict[str, Any]:
    """From `name` or `name:param=value,param=value`."""
    name, _, settings = text.partition(":")
    pairs = (setting.split("=") for setting in settings.split(",") if setting)
    return {f"{role}_method": name, f"{role}_params": {k: json.loads(v) for k, v in pairs}}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, action="append", required=True, metavar="DIR")
    parser.add_argument("--tasks", nargs="+", metavar="SOURCE:TARGET", help="default: every pair")
    parser.add_argument("--teachers", nargs="+", default=["auto"], metavar="NAME[:PARAM=VALUE,…]")
    parser.add_argument("--students", nargs="+", default=["ct"], metavar="NAME[:PARAM=VALUE,…]")
    parser.add_argument("--shifts", nargs="+", default=["none"], choices=SHIFTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--job", type=json.loads, default={}, help="more job fields, as JSON")
    parser.add_argument("--results", type=Path, default=Path("results/accuracy.jsonl"))
    parser.add_argument("--cache", type=Path, default=Path("results/cache"))
    parser.add_argument("--threads", type=int)
    return parser.parse_args()


def main() -> None:
    args = _arguments()
    context = StageContext(cache_folder=args.cache, threads=args.threads)
    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.touch()
    stored = map(json.loads, args.results.read_text().splitlines())
    done = {tuple(row[field] for field in _KEY): row for row in stored}
    tasks = {f"{s.name}:{t.name}": (s, t) for each in args.data for s, t in find_tasks(each)}
    models = [(PROBE, ""), *product(args.teachers, args.students)]
    settings, rows = json.dumps(args.job, sort_keys=True), []

    for seed, shift, task in product(range(args.seeds), args.shifts, args.tasks or tasks):
        run = (settings, task, shift, seed)
        if missing := [model for model in models if (*run, *model) not in done]:
            print(f"{task}, shift {shift}, seed {seed}", flush=True)
            body = {**args.job, **manifests(*tasks[task], shift, seed), "seed": seed}
            with TemporaryDirectory() as scratch:
                for row in SharedStages(body, Path(scratch), context).rows(missing):
                    key = (*run, row["teacher"], row["student"])
                    done[key] = dict(zip(_KEY, key, strict=True)) | row
                    with args.results.open("a") as results:
                        results.write(json.dumps(done[key]) + "\n")
        rows += [done[*run, *model] for model in models]
    print_tables(rows)


if __name__ == "__main__":
    main()
