"""Each feature through plain HTTP, the Python client and the command, on small and large inputs.

python -m benchmarks.interfaces

The models are tiny, so that what shows is the cost of everything around them. A command's time
includes starting Python.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import httpx

from benchmarks.interface_inputs import CLASSIFIER, FEW, SEGMENTER, add_job_rows, write_inputs
from benchmarks.servers import cotea, train
from cotea_client import Client

_PAGE = 500
_REPEATS = 3
_WORTH_REPEATING_SECONDS = 1


class Row(NamedTuple):
    title: str
    http: Callable[[], object] | None
    client: Callable[[], object] | None
    command: str | None


class Bench:
    def __init__(self, http: httpx.Client, client: Client, many: int) -> None:
        self.http, self.client, self.many = http, client, many
        self.job, self.segmenter = train(client, CLASSIFIER), train(client, SEGMENTER)

    def get(self, path: str, **params: Any) -> httpx.Response:
        return self.http.get(path, params=params).raise_for_status()

    def post(self, path: str, **options: Any) -> Any:
        return self.http.post(path, **options).raise_for_status().json()

    def jobs(self) -> Iterator[Row]:
        job, client = self.job.id, self.client
        yield Row("`--help`", None, None, "--help")
        for title, route, call, command in (
            ("Status", "", partial(client.job, job), f"status {job}"),
            ("Report", "/report", partial(client.report, job), f"report {job}"),
            (
                "Report as HTML",
                "/report.html",
                partial(client.download_report, job, "out"),
                f"report {job} --html out --force",
            ),
            ("All of a job's events", "/events", lambda: [*client.events(job)], f"logs {job} -f"),
            (
                f"Sample of {FEW} images",
                "/sample",
                partial(client.download_sample, job, "out"),
                f"sample {job} -o out --force",
            ),
        ):
            yield Row(title, partial(self.get, f"/jobs/{job}{route}"), call, command)

    def predictions(self) -> Iterator[Row]:
        def over_http(files: list[Path], model: str, overlay: bool) -> None:
            for start in range(0, len(files), _PAGE):
                parts = [("file", file.read_bytes()) for file in files[start : start + _PAGE]]
                self.post("/predict", params={"model": model, "overlay": overlay}, files=parts)

        scene = "scenes/images/0.jpg"
        for title, path, job, flags in (
            ("Predict a 224×224 image", "small.jpg", self.job, ""),
            ("Predict a 12-megapixel photo", "photo.jpg", self.job, ""),
            (f"Predict {FEW} images", "few", self.job, ""),
            ("A 2048×1024 mask", scene, self.segmenter, "--masks masks"),
            ("The same, with its overlay", scene, self.segmenter, "--overlays overlays"),
            ("A 12-megapixel mask", "photo.jpg", self.segmenter, "--masks masks"),
        ):
            files, overlay = sorted(Path(path).glob("*/*")) or [Path(path)], "overlays" in flags
            self.client.predict(files[0], model=job.model)  # Loads the model.
            yield Row(
                title,
                partial(over_http, files, job.model, overlay),
                partial(self.client.predict, *files, model=job.model, overlay=overlay),
                f"predict {path} --model {job.model} {flags} --force",
            )

    def data(self) -> Iterator[Row]:
        def upload(archive: str) -> None:
            with Path(archive).open("rb") as file:
                self.post("/datasets", content=file)

        def score_over_http(path: str) -> None:
            route = f"/evaluations/{self.post('/evaluations', json={'data': path})['id']}"
            self.get(f"{route}/events")
            self.get(f"{route}/predictions")

        def score(path: str) -> None:
            ended = self.client.wait_for_evaluation(self.client.evaluate(path).id)
            self.client.download_predictions(ended.id, "out")

        for path, count in (("few", FEW), ("many", self.many)):
            job = CLASSIFIER | {"target": {"train": path}}
            Path("job.json").write_text(json.dumps(job))
            yield Row(
                f"Upload {count:,} images (HTTP: already packed)",
                partial(upload, f"{path}.tar"),
                partial(self.client.upload, path),
                f"upload {path}",
            )
            yield Row(
                "Validate them",
                partial(self.post, "/jobs/validate", json=job),
                partial(self.client.validate, job),
                "validate job.json --no-upload",
            )
            yield Row(
                "Score them, into a CSV",
                partial(score_over_http, path),
                partial(score, path),
                f"score {path} --no-upload -o out --force",
            )

    def models(self) -> Iterator[Row]:
        model, client = self.segmenter.model, self.client
        size = client.download_bundle(model, "bundle.zip").stat().st_size
        convert = partial(self.get, f"/models/{model}/onnx")
        yield Row("Convert a model to ONNX, which the server does once", convert, None, None)
        for title, kind, download in (
            (f"Export a bundle of {size / 1e6:.0f} MB", "bundle", client.download_bundle),
            ("Export it as ONNX", "onnx", client.download_onnx),
        ):
            yield Row(
                title,
                partial(self.get, f"/models/{model}/{kind}"),
                partial(download, model, "out"),
                f"export {model} --format {kind} -o out --force",
            )
        yield Row(
            "Import it",
            partial(self.post, "/models", content=Path("bundle.zip").read_bytes()),
            partial(client.import_model, "bundle.zip"),
            "import bundle.zip",
        )

    def lists(self, rows: int) -> Iterator[Row]:
        offsets = range(0, rows, _PAGE)
        yield Row(
            f"List the newest 20 of {rows:,} jobs",
            partial(self.get, "/jobs", limit=20),
            partial(self.client.jobs, limit=20),
            "jobs",
        )
        yield Row(
            "List them all",
            lambda: [self.get("/jobs", limit=_PAGE, offset=at).json() for at in offsets],
            lambda: [self.client.jobs(limit=_PAGE, offset=at) for at in offsets],
            f"jobs --limit {rows}",
        )
        # Last, since these jobs keep the worker busy.
        Path("job.json").write_text(json.dumps(CLASSIFIER))
        yield Row(
            "Submit",
            partial(self.post, "/jobs", json=CLASSIFIER),
            partial(self.client.submit, CLASSIFIER),
            "submit job.json --no-upload --no-wait",
        )


def milliseconds(work: Callable[[], object] | None) -> str:
    """The median of a few runs, unless the first is slow."""
    if work is None:
        return ""
    times: list[float] = []
    while len(times) < _REPEATS and min(times, default=0) < _WORTH_REPEATING_SECONDS:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return f"{1000 * median(times):,.0f}"


def print_rows(rows: Iterator[Row], url: str) -> None:
    def run(command: str) -> None:
        arguments = [sys.executable, "-m", "cotea_cli", *command.split(), f"--url={url}"]
        ran = subprocess.run(arguments, capture_output=True, text=True)
        if ran.returncode:
            raise SystemExit(f"cotea {command}: {ran.stderr}")

    for row in rows:
        times = map(
            milliseconds, (row.http, row.client, partial(run, row.command) if row.command else None)
        )
        print(f"| {row.title} | {' | '.join(times)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--jobs", type=int, default=10_000)
    args = parser.parse_args()

    with TemporaryDirectory() as data, TemporaryDirectory() as home, chdir(data):
        write_inputs(Path(data), args.images)
        with (
            cotea(Path(data), Path(home)) as server,
            server.client() as client,
            httpx.Client(base_url=client.url, timeout=None, trust_env=False) as http,
        ):
            bench = Bench(http, client, args.images)
            print("| Milliseconds | HTTP | Client | Command |\n|---|--:|--:|--:|")
            for rows in (bench.jobs(), bench.predictions(), bench.data(), bench.models()):
                print_rows(rows, client.url)
            add_job_rows(Path(home), args.jobs)
            print_rows(bench.lists(args.jobs), client.url)


if __name__ == "__main__":
    main()
