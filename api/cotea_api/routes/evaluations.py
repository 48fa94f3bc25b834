from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, BackgroundTasks, Depends, Query, Response
from fastapi.sse import EventSourceResponse

from cotea_api.dependencies import (
    PAGE_SIZE,
    BackendDep,
    LastEventId,
    Limit,
    LimitersDep,
    Offset,
    StreamsDep,
)
from cotea_api.events import Events
from cotea_api.files.transfers import ZIP, Download, DownloadDep, answers_with
from cotea_core.scoring.prediction_files import CSV_FILE, JSON_LINES_FILE, MASKS_FILE
from cotea_jobs.backend import Backend
from cotea_jobs.errors import Conflict
from cotea_jobs.resources import evaluations
from cotea_jobs.resources.evaluations import EVALUATIONS
from cotea_jobs.resources.garbage import deleting
from cotea_jobs.resources.job_log import list_entries
from cotea_jobs.scheduling.dispatch import wake_workers
from cotea_jobs.schemas.bodies import (
    EvaluationDetail,
    EvaluationSpec,
    EvaluationView,
    LogEntryView,
    Page,
    Status,
)

router = APIRouter(prefix="/evaluations", tags=["evaluations"])

_FILES = {"csv": CSV_FILE, "jsonl": JSON_LINES_FILE}
_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}


@router.post("", status_code=202)
async def submit_evaluation(
    spec: EvaluationSpec,
    backend: BackendDep,
    limiters: LimitersDep,
    after: BackgroundTasks,
    response: Response,
) -> EvaluationView:
    """Has a worker predict every image with a stored model, and score those that have labels."""
    with limiters.submits.admit():
        view = await limiters.submits.run(partial(evaluations.submit_evaluation, backend, spec))
    after.add_task(wake_workers, backend)
    response.headers["Location"] = f"/evaluations/{view.id}"
    return view


@router.get("")
def list_evaluations(
    backend: BackendDep,
    status: Status | None = None,
    model: Annotated[str | None, Query(description="A model's id or alias.")] = None,
    limit: Limit = PAGE_SIZE,
    offset: Offset = 0,
) -> Page[EvaluationView]:
    """Lists the evaluations, newest first."""
    with backend.database.read() as session:
        return evaluations.list_evaluations(session, status, model, limit, offset)


@router.get("/{evaluation_id}")
def get_evaluation(evaluation_id: str, backend: BackendDep) -> EvaluationDetail:
    with backend.database.read() as session:
        return evaluations.detail_evaluation(session, evaluation_id)


async def _events(
    evaluation_id: str, streams: StreamsDep, last_event_id: LastEventId = 0
) -> Events:
    return await streams.open(EVALUATIONS, evaluation_id, last_event_id)


@router.get("/{evaluation_id}/events", response_class=EventSourceResponse)
async def follow_evaluation(events: Annotated[Events, Depends(_events)]) -> Events:
    """Streams the evaluation's `log` and `status` events, from its start until it ends."""
    async for event in events:
        yield event


@router.get("/{evaluation_id}/logs")
def get_evaluation_logs(
    evaluation_id: str, backend: BackendDep, limit: Limit = 500, offset: Offset = 0
) -> Page[LogEntryView]:
    with backend.database.read() as session:
        return list_entries(session, EVALUATIONS.find(session, evaluation_id), limit, offset)


@router.get("/{evaluation_id}/predictions", **answers_with(*_MEDIA_TYPES.values()))
async def download_predictions(
    evaluation_id: str,
    backend: BackendDep,
    download: DownloadDep,
    format: Literal["csv", "jsonl"] = "csv",
) -> Response:
    """The predictions, in the manifest's order. CSV is for spreadsheets; JSON Lines is exact."""
    fetch = partial(_fetch, backend, download, evaluation_id, _FILES[format])
    return await download.send(fetch, _MEDIA_TYPES[format])


@router.get("/{evaluation_id}/masks", **answers_with(ZIP))
async def download_masks(
    evaluation_id: str, backend: BackendDep, download: DownloadDep
) -> Response:
    """A segmentation's predicted masks, under the names in the predictions' `mask` column."""
    return await download.send(partial(_fetch, backend, download, evaluation_id, MASKS_FILE), ZIP)


@router.post("/{evaluation_id}/cancel")
def cancel_evaluation(evaluation_id: str, backend: BackendDep) -> EvaluationView:
    with backend.database.write_even_if_full() as session:
        return EVALUATIONS.cancel(session, evaluation_id)


@router.post("/{evaluation_id}/retry", status_code=202)
def retry_evaluation(
    evaluation_id: str, backend: BackendDep, after: BackgroundTasks
) -> EvaluationView:
    """Runs a failed or cancelled evaluation again."""
    after.add_task(wake_workers, backend)
    with backend.database.write() as session:
        return EVALUATIONS.retry(session, evaluation_id)


@router.delete("/{evaluation_id}", status_code=204)
def delete_evaluation(evaluation_id: str, backend: BackendDep) -> None:
    """Deletes an evaluation that has ended, with its predictions."""
    with deleting(backend) as session:
        EVALUATIONS.delete(session, evaluation_id)


def _fetch(backend: Backend, download: Download, evaluation_id: str, name: str) -> tuple[Path, str]:
    with backend.database.read() as session:
        key = evaluations.predictions_key(session, evaluation_id)
    if not (file := download.artifact(key) / name).exists():
        raise Conflict("no_masks", "Only a segmentation model predicts masks.")
    return file, f"{evaluation_id}-{name}"
