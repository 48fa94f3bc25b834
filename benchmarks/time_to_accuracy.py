"""How soon `finetune` reaches the expanded accuracy of a cut-down `paper` job.

    python -m benchmarks.time_to_accuracy SOURCE TARGET

SOURCE and TARGET hold `train/` and `test/`. Each figure is for a whole job, export included.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from cotea_core.pipeline import run_job
from cotea_core.spec import JobSpec


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--paper-steps", type=int, default=300)
    parser.add_argument("--finetune-steps", type=int, nargs="+", default=[60, 90, 120])
    options = parser.parse_args()
    domains = {
        role: {split: str(getattr(options, role) / split) for split in ("train", "test")}
        for role in ("source", "target")
    }

    def run(preset: str, steps: int, batch_size: int) -> tuple[float, float]:
        training = {"steps": steps, "batch_size": batch_size, "image_size": 112, "flip": True}
        network = {"backbone": "resnet18.tv_in1k", "uda_method": "mcc", "training": training}
        started = time.perf_counter()
        with TemporaryDirectory() as folder:
            scores = run_job(JobSpec(**domains, **network, preset=preset), folder).scores
        seconds = time.perf_counter() - started
        figures = " | ".join(" / ".join(f"{x:.1f}" for _, x in model) for _, model in scores)
        print(f"| {preset} | {steps} | {figures} | {seconds:.0f} s |", flush=True)
        return scores.student.expanded, seconds

    goal, paper_seconds = run("paper", options.paper_steps, 32)
    for steps in options.finetune_steps:
        accuracy, seconds = run("finetune", steps, 16)
        if accuracy >= goal:
            print(f"Reached in {seconds / paper_seconds:.2f} of the time")
            return
    print("Not reached")


if __name__ == "__main__":
    main()
