"""Many tiny jobs on a few workers, while stages, workers and the API are killed at random.

It fails if a job is lost or stuck, a stage commits twice, two jobs with one seed get different
weights, or a process or file is left behind. With COTEA_DATABASE_URL and COTEA_BROKER_URL it uses
those servers, whose database must be empty. Otherwise it uses SQLite. Each job keeps 45 MB on disk
until the end.
"""

import argparse
import hashlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
from PIL import Image

from cotea_client import Client, ServerError
from cotea_core.schemas.bundle import WEIGHTS_FILE
from cotea_jobs.schemas.bodies import JobView, Status

SEEDS = 5
JOB = {
    "source": {"train": "source"},
    "target": {"train": "target"},
    "uda_method": "mcc",
    "backbone": "resnet18.tv_in1k",
    "training": {"steps": 30, "batch_size": 8, "image_size": 32},
}
# How often each is the victim. A stage is cheap to start again, and the others take seconds.
VICTIMS = {"stage": 7, "worker": 2, "api": 1}


class Service:
    """An API and workers with a home each, which share an artifact folder."""

    def __init__(self, folder: Path, workers: int) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.client = Client(f"http://127.0.0.1:{port}")
        self.artifacts = folder / "artifacts"
        self._folder = folder
        servers = {
            name: os.environ.get(name) for name in ("COTEA_DATABASE_URL", "COTEA_BROKER_URL")
        }
        # SQLite's database and broker are in the home, which must then be shared.
        self._shares_home = not all(servers.values())
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith("COTEA_")} | {
            **{name: url for name, url in servers.items() if url},
            "COTEA_ARTIFACT_STORE": str(self.artifacts),
            "COTEA_DATA_ROOT": str(folder / "data"),
            "COTEA_PORT": str(port),
            "COTEA_LEASE_SECONDS": "6",
            "COTEA_CHECKPOINT_SECONDS": "0.05",
            "COTEA_MAX_RETRIES": "10",  # Chance alone would take some stage past the default.
            "COTEA_NICENESS": "0",
            "CUDA_VISIBLE_DEVICES": "",
        }
        self._names = ["api", *(f"worker{number}" for number in range(workers))]
        self._commands: dict[str, psutil.Popen] = {}
        self._ever_seen: set[psutil.Process] = set()

    def revive(self) -> None:
        for name in self._names:
            if name not in self._commands or self._commands[name].poll() is not None:
                command = ["serve", "--no-worker"] if name == "api" else ["worker"]
                home = self._folder / ("home" if self._shares_home else name)
                with (self._folder / "log").open("a") as log:
                    self._commands[name] = psutil.Popen(
                        [sys.executable, "-m", "cotea_cli", *command, "--home", str(home)],
                        env=self._environment,
                        stdin=subprocess.DEVNULL,
                        stderr=log,
                    )

    def kill(self, kind: str, chance: random.Random) -> bool:
        """False if there was no such process at the moment."""
        self._look()
        victims = [process for name, process in self._commands.items() if name.startswith(kind)]
        with suppress(psutil.NoSuchProcess):
            if kind == "stage":
                helpers = [child for top in self._commands.values() for child in top.children()]
                victims = [stage for helper in helpers for stage in helper.children()]
            if victims:
                chance.choice(victims).kill()
                return True
        return False

    def stop(self) -> list[psutil.Process]:
        """Gives the processes that outlived it, having killed them."""
        self._look()
        for process in self._commands.values():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGTERM)
        _, remaining = psutil.wait_procs(list(self._ever_seen), timeout=30)
        orphans = []
        for process in remaining:
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    process.kill()
                    orphans.append(process)
        return orphans

    def _look(self) -> None:
        for top in self._commands.values():
            with suppress(psutil.NoSuchProcess):
                self._ever_seen.update([top, *top.children(recursive=True)])


def write_images(root: Path) -> None:
    noise = np.random.default_rng(0)
    for domain in ("source", "target"):
        for channel, label in enumerate(["red", "green"]):
            (root / domain / label).mkdir(parents=True)
            for number in range(6):
                pixels = noise.integers(0, 128, (32, 32, 3), np.uint8)
                pixels[..., channel] += 100
                Image.fromarray(pixels).save(root / domain / label / f"{number}.png")


def run_jobs(service: Service, options: argparse.Namespace) -> tuple[list[str], Counter[str]]:
    """Submits as it goes, so that a kill of the API can meet a submit."""
    chance, client = random.Random(options.seed), service.client
    ids: list[str] = []
    kills: Counter[str] = Counter()
    deadline = time.monotonic() + options.minutes * 60
    kill_at, victim = time.monotonic() + options.kill_every, "stage"
    while time.monotonic() < deadline:
        service.revive()
        if time.monotonic() > kill_at and service.kill(victim, chance):
            kills[victim] += 1
            kill_at = time.monotonic() + chance.uniform(0, 2 * options.kill_every)
            [victim] = chance.choices(list(VICTIMS), list(VICTIMS.values()))
        with suppress(ServerError):
            live = sum(client.jobs(s, limit=1).total for s in (Status.QUEUED, Status.RUNNING))
            if len(ids) == options.jobs and not live:
                break
            if len(ids) < options.jobs and live < 10:
                body = JOB | {"seed": len(ids) % SEEDS}
                ids.append(client.submit(body, idempotency_key=f"soak-{len(ids)}").id)
        time.sleep(0.3)
    return ids, kills


def audit(service: Service, ids: list[str], expected: int) -> dict[str, Any]:
    client = service.client
    service.revive()
    wait_until(client.ready)
    jobs = [client.job(job_id) for job_id in ids]
    done = [job for job in jobs if job.status == Status.SUCCEEDED]
    logs = {job.id: client.logs(job.id).items for job in jobs}
    commits = Counter(
        (job_id, entry.stage)
        for job_id, entries in logs.items()
        for entry in entries
        if entry.event == "stage_succeeded"
    )
    seeds_and_weights = {(client.spec(job.id).seed, weights_of(service, job)) for job in done}
    wait_until(lambda: "cotea_garbage 0.0" in client.metrics())
    return {
        "succeeded": len(done),
        "events": Counter(entry.event for entries in logs.values() for entry in entries),
        "faults": {
            "lost, stuck or failed": expected - len(done),
            "extra jobs": client.jobs().total - len(ids),
            "extra models": client.models().total - len(done),
            "committed twice": sum(count > 1 for count in commits.values()),
            "different weights": len(seeds_and_weights) - len(dict(seeds_and_weights)),
            "leftover artifacts": len(list(service.artifacts.glob("*/*"))) - len(done),
        },
    }


def weights_of(service: Service, job: JobView) -> str:
    bundle = service.artifacts / f"models/{job.id}.export.{job.stages[-1].attempts}"
    return hashlib.sha256((bundle / WEIGHTS_FILE).read_bytes()).hexdigest()


def wait_until(check: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(ServerError):
            if check():
                return
        time.sleep(0.3)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--kill-every", type=float, default=5, help="seconds, on average")
    parser.add_argument("--minutes", type=float, default=20, help="before jobs count as stuck")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    started = time.monotonic()
    with TemporaryDirectory(prefix="cotea-soak-") as folder:
        write_images(Path(folder, "data"))
        service = Service(Path(folder), options.workers)
        try:
            ids, kills = run_jobs(service, options)
            result = audit(service, ids, options.jobs)
        finally:
            orphans = service.stop()
        result["faults"]["orphans"] = len(orphans)
        if has_faults := any(result["faults"].values()):
            print(Path(folder, "log").read_text(), file=sys.stderr)
    seconds = round(time.monotonic() - started)
    print(json.dumps({"seconds": seconds, "kills": kills, **result}, indent=2))
    return int(has_faults)


if __name__ == "__main__":
    raise SystemExit(main())
