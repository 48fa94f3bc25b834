"""The client, which has a method for each of the API's routes."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from cotea_client import following
from cotea_client.bodies import Body, FileBody, TarBody
from cotea_client.connection import NO_TIMEOUT, Connection, OnProgress, json_body
from cotea_client.files import files_under
from cotea_client.following import Event
from cotea_client.predicting import Image, PredictionStream, none_readable
from cotea_core.errors import CoteaError
from cotea_core.inference.bundle_zip import pack_bundle
from cotea_core.schemas.data_summary import Validation
from cotea_core.schemas.report import Report
from cotea_jobs.schemas.bodies import (
    DEFAULT_ALIAS,
    AliasView,
    DatasetView,
    EvaluationDetail,
    EvaluationView,
    Failure,
    FileView,
    Health,
    JobView,
    LogEntryView,
    Methods,
    ModelView,
    Page,
    Predictions,
    Status,
)

if TYPE_CHECKING:  # Building these schemas takes longer than most calls.
    from cotea_core.schemas.manifest import ManifestOptions
    from cotea_core.spec import JobSpec

DEFAULT_URL = "http://127.0.0.1:8000"

Job: TypeAlias = "JobSpec | Mapping[str, Any]"


class Client:
    """A connection to a server. A download leaves its `file` either whole or untouched."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        timeout: float = 120,
        patience: float = 120,
    ) -> None:
        """`url` and `api_key` default to COTEA_URL and COTEA_API_KEY.

        `patience` is how many seconds to wait for a server that answers 429, or that goes away
        while a job is followed.
        """
        url = url or os.environ.get("COTEA_URL") or DEFAULT_URL
        key = os.environ.get("COTEA_API_KEY", "") if api_key is None else api_key
        self._connection = Connection(url.strip(), key, timeout, patience)
        self._call, self._send = self._connection.call, self._connection.send
        self._download = self._connection.download
        self.url = self._connection.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    # The service

    def health(self) -> Health:
        return self._call(Health, "GET", "health")

    def ready(self) -> Health:
        return self._call(Health, "GET", "ready")

    def metrics(self) -> str:
        return self._send("GET", "metrics").text

    def methods(self) -> Methods:
        return self._call(Methods, "GET", "methods")

    # Data

    def upload(
        self, data: Path | str | Body, name: str | None = None, progress: OnProgress | None = None
    ) -> DatasetView:
        """Uploads a zip, a tar, or a folder, which is packed as it is sent."""
        body = _body_of(data) if isinstance(data, Path | str) else data
        return self._connection.upload(DatasetView, "datasets", body, progress, name=name)

    def dataset(self, dataset_id: str) -> DatasetView:
        return self._call(DatasetView, "GET", "datasets", dataset_id)

    def datasets(self, limit: int = 50, offset: int = 0) -> Page[DatasetView]:
        query = {"limit": limit, "offset": offset}
        return self._call(Page[DatasetView], "GET", "datasets", query=query)

    def delete_dataset(self, dataset_id: str) -> None:
        self._send("DELETE", "datasets", dataset_id)

    def files(
        self, path: str | None = None, dataset: str | None = None, limit: int = 50, offset: int = 0
    ) -> Page[FileView]:
        """Lists a folder of the data root, or of an upload."""
        query = {"path": path, "dataset": dataset, "limit": limit, "offset": offset}
        return self._call(Page[FileView], "GET", "files", query=query)

    # Jobs

    def validate(self, job: Job) -> Validation:
        return self._call(
            Validation, "POST", "jobs", "validate", timeout=NO_TIMEOUT, **json_body(job)
        )

    def submit(self, job: Job, idempotency_key: str | None = None) -> JobView:
        """Queues a job. With a key, a call that got no answer can be repeated safely."""
        headers = {}
        if idempotency_key is not None:
            if not idempotency_key.isprintable():
                raise CoteaError("invalid_name", "An idempotency key must be one line of text.")
            headers["Idempotency-Key"] = idempotency_key.strip().encode()
        return self._call(JobView, "POST", "jobs", timeout=NO_TIMEOUT, **json_body(job, headers))

    def job(self, job_id: str) -> JobView:
        return self._call(JobView, "GET", "jobs", job_id)

    def jobs(
        self, status: Status | str | None = None, limit: int = 50, offset: int = 0
    ) -> Page[JobView]:
        query = {"status": status, "limit": limit, "offset": offset}
        return self._call(Page[JobView], "GET", "jobs", query=query)

    def watch(self, job_id: str, interval: float = 0.5) -> Iterator[JobView]:
        """Polls the job, and yields each state of it until it has ended."""
        return following.poll(lambda: self.job(job_id), interval, self._connection.patience)

    def wait(self, job_id: str, timeout: float = math.inf) -> JobView:
        """Waits for the job to end, in whichever way, and returns it. Raises TimeoutError."""
        return following.last_of(self.watch(job_id), timeout)

    def events(self, job_id: str, after: str | None = None) -> Iterator[Event[JobView]]:
        """Yields the job's log, losses and states until it ends. A reconnection loses none."""
        return following.events(self._connection, JobView, ("jobs", job_id, "events"), after)

    def spec(self, job_id: str) -> "JobSpec":
        from cotea_core.spec import JobSpec

        return self._call(JobSpec, "GET", "jobs", job_id, "spec")

    def logs(self, job_id: str, limit: int = 500, offset: int = 0) -> Page[LogEntryView]:
        query = {"limit": limit, "offset": offset}
        return self._call(Page[LogEntryView], "GET", "jobs", job_id, "logs", query=query)

    def report(self, job_id: str) -> Report:
        return self._call(Report, "GET", "jobs", job_id, "report")

    def download_report(
        self, job_id: str, file: Path | str, progress: OnProgress | None = None
    ) -> Path:
        """Saves the job's report as one HTML page."""
        return self._download(file, progress, "jobs", job_id, "report.html")

    def download_sample(
        self,
        job_id: str,
        file: Path | str,
        images: int = 100,
        seed: int = 0,
        progress: OnProgress | None = None,
    ) -> Path:
        """Saves a zip of random target images to label."""
        return self._download(file, progress, "jobs", job_id, "sample", images=images, seed=seed)

    def retry(self, job_id: str) -> JobView:
        return self._call(JobView, "POST", "jobs", job_id, "retry")

    def cancel(self, job_id: str) -> JobView:
        return self._call(JobView, "POST", "jobs", job_id, "cancel")

    def delete_job(self, job_id: str) -> None:
        self._send("DELETE", "jobs", job_id)

    # Evaluations

    def evaluate(
        self, data: "str | ManifestOptions | Mapping[str, Any]", model: str = DEFAULT_ALIAS
    ) -> EvaluationView:
        """Queues predicting a whole manifest, and scoring whatever part of it has labels."""
        request = json_body({"model": model, "data": data})
        return self._call(EvaluationView, "POST", "evaluations", timeout=NO_TIMEOUT, **request)

    def evaluation(self, evaluation_id: str) -> EvaluationDetail:
        return self._call(EvaluationDetail, "GET", "evaluations", evaluation_id)

    def evaluations(
        self,
        status: Status | str | None = None,
        model: str | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> Page[EvaluationView]:
        query = {"status": status, "model": model, "limit": limit, "offset": offset}
        return self._call(Page[EvaluationView], "GET", "evaluations", query=query)

    def watch_evaluation(
        self, evaluation_id: str, interval: float = 0.5
    ) -> Iterator[EvaluationDetail]:
        patience = self._connection.patience
        return following.poll(lambda: self.evaluation(evaluation_id), interval, patience)

    def wait_for_evaluation(
        self, evaluation_id: str, timeout: float = math.inf
    ) -> EvaluationDetail:
        return following.last_of(self.watch_evaluation(evaluation_id), timeout)

    def evaluation_events(
        self, evaluation_id: str, after: str | None = None
    ) -> Iterator[Event[EvaluationView]]:
        path = ("evaluations", evaluation_id, "events")
        return following.events(self._connection, EvaluationView, path, after)

    def evaluation_logs(
        self, evaluation_id: str, limit: int = 500, offset: int = 0
    ) -> Page[LogEntryView]:
        path, query = ("evaluations", evaluation_id, "logs"), {"limit": limit, "offset": offset}
        return self._call(Page[LogEntryView], "GET", *path, query=query)

    def download_predictions(
        self,
        evaluation_id: str,
        file: Path | str,
        format: Literal["csv", "jsonl"] | None = None,
        progress: OnProgress | None = None,
    ) -> Path:
        """Saves the predictions as CSV, unless `format` or the file's suffix says JSON Lines."""
        is_json = Path(file).suffix.lower() in (".jsonl", ".ndjson")
        path = ("evaluations", evaluation_id, "predictions")
        return self._download(file, progress, *path, format=format or ("csv", "jsonl")[is_json])

    def download_masks(
        self, evaluation_id: str, file: Path | str, progress: OnProgress | None = None
    ) -> Path:
        """Saves the evaluation's predicted masks as a zip."""
        return self._download(file, progress, "evaluations", evaluation_id, "masks")

    def retry_evaluation(self, evaluation_id: str) -> EvaluationView:
        return self._call(EvaluationView, "POST", "evaluations", evaluation_id, "retry")

    def cancel_evaluation(self, evaluation_id: str) -> EvaluationView:
        return self._call(EvaluationView, "POST", "evaluations", evaluation_id, "cancel")

    def delete_evaluation(self, evaluation_id: str) -> None:
        self._send("DELETE", "evaluations", evaluation_id)

    # Models

    def predict(
        self, *images: Image, model: str = DEFAULT_ALIAS, overlay: bool = False
    ) -> Predictions:
        """Predicts images, given as paths or bytes. Raises if none of them can be read."""
        stream = self.predict_each(images, model, overlay)
        results = list(stream)
        failures = [result for result in results if isinstance(result, Failure)]
        if failures and len(failures) == len(results):
            raise none_readable(images, failures)
        return Predictions(model=stream.model, predictions=results)

    def predict_each(
        self, images: Iterable[Image], model: str = DEFAULT_ALIAS, overlay: bool = False
    ) -> PredictionStream:
        """Streams predictions, for any number of images. An unreadable one gives a `Failure`."""
        return PredictionStream(self._connection, images, model, overlay)

    def model(self, model: str = DEFAULT_ALIAS) -> ModelView:
        return self._call(ModelView, "GET", "models", model)

    def models(self, limit: int = 50, offset: int = 0) -> Page[ModelView]:
        query = {"limit": limit, "offset": offset}
        return self._call(Page[ModelView], "GET", "models", query=query)

    def download_bundle(
        self, model: str, file: Path | str, progress: OnProgress | None = None
    ) -> Path:
        """Saves the model as a zip, which `Predictor` opens and `import_model` takes."""
        return self._download(file, progress, "models", model, "bundle")

    def download_onnx(
        self, model: str, file: Path | str, progress: OnProgress | None = None
    ) -> Path:
        return self._download(file, progress, "models", model, "onnx")

    def import_model(
        self, bundle: Path | str, name: str | None = None, progress: OnProgress | None = None
    ) -> ModelView:
        """Adds a model to the server, from a bundle's zip or folder."""
        if not Path(bundle).is_dir():
            body = FileBody(bundle)
            return self._connection.upload(ModelView, "models", body, progress, name=name)
        with TemporaryDirectory(prefix="cotea-") as scratch:
            pack_bundle(Path(bundle), packed := Path(scratch, "bundle.zip"))
            return self.import_model(packed, name, progress)

    def delete_model(self, model: str, *, force: bool = False) -> None:
        """Deletes a model. One that an alias could be rolled back to needs `force`."""
        self._send("DELETE", "models", model, query={"force": force})

    def aliases(self, limit: int = 50, offset: int = 0) -> Page[AliasView]:
        query = {"limit": limit, "offset": offset}
        return self._call(Page[AliasView], "GET", "aliases", query=query)

    def set_alias(
        self, name: str, model: str, *, expected: str | None = None, force: bool = False
    ) -> AliasView:
        """Points an alias to a model. A rejected model needs `force`.

        `expected` is the id of the model that the alias must point to now, or "none" if it must
        not exist yet.
        """
        request = json_body({"model": model, "expected": expected, "force": force})
        return self._call(AliasView, "PUT", "aliases", name, **request)

    def roll_back_alias(
        self, name: str, *, expected: str | None = None, force: bool = False
    ) -> AliasView:
        """Points an alias to its previous model, on the same terms as `set_alias`."""
        request = json_body({"expected": expected, "force": force})
        return self._call(AliasView, "POST", "aliases", name, "rollback", **request)

    def delete_alias(self, name: str) -> None:
        self._send("DELETE", "aliases", name)


def _body_of(path: Path | str) -> Body:
    if not Path(path).is_dir():
        return FileBody(path)
    folder = str(Path(path).resolve())
    return TarBody((file[len(folder) :].lstrip(os.sep), file) for file in files_under(folder))
