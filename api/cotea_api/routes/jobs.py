from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Depends, Response
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.sse import EventSourceResponse

from cotea_api.dashboard.routes import REPORT_POLICY, page_headers
from cotea_api.dependencies import PAGE_SIZE, BackendDep, LastEventId, Limit, Offset, StreamsDep
from cotea_api.events import Events
from cotea_core.report_page import render_html
from cotea_core.schemas.report import Report
from cotea_core.spec import JobSpec
from cotea_jobs.resources.garbage import deleting
from cotea_jobs.resources.job_log import list_entries
from cotea_jobs.resources.jobs import JOBS, find_report
from cotea_jobs.scheduling.dispatch import wake_workers
from cotea_jobs.schemas.bodies import JobView, LogEntryView, Page, Status

router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.get("")
def list_jobs(
    backend: BackendDep, status: Status | None = None, limit: Limit = PAGE_SIZE, offset: Offset = 0
) -> Page[JobView]:
    """Lists the jobs, newest first."""
    with backend.database.read() as session:
        return JOBS.page(session, status, limit, offset)


@router.get("/{job_id}")
def get_job(job_id: str, backend: BackendDep) -> JobView:
    with backend.database.read() as session:
        return JOBS.get(session, job_id)


async def _events(job_id: str, streams: StreamsDep, last_event_id: LastEventId = 0) -> Events:
    return await streams.open(JOBS, job_id, last_event_id)


@router.get("/{job_id}/events", response_class=EventSourceResponse)
async def follow_job(events: Annotated[Events, Depends(_events)]) -> Events:
    """Streams the job's `log`, `losses` and `status` events, from its start until it ends."""
    async for event in events:
        yield event


@router.get("/{job_id}/spec", response_model=JobSpec)
def get_spec(job_id: str, backend: BackendDep) -> Response:
    """The job as submitted, with its defaults filled in and its teachers' aliases resolved."""
    with backend.database.read() as session:
        return JSONResponse(JOBS.find(session, job_id).documents.spec)


@router.get("/{job_id}/report", response_model=Report)
def get_report(job_id: str, backend: BackendDep) -> Response:
    """The verdict, and the scores of both teachers and the student, in percent."""
    with backend.database.read() as session:
        return JSONResponse(find_report(session, job_id))


@router.get("/{job_id}/report.html", response_class=HTMLResponse)
def get_report_page(job_id: str, backend: BackendDep) -> Response:
    """The report as one page that needs no other file."""
    with backend.database.read() as session:
        report = find_report(session, job_id)
    page = render_html(Report.model_validate(report))
    return HTMLResponse(page, headers=page_headers(REPORT_POLICY))


@router.get("/{job_id}/logs")
def get_logs(
    job_id: str, backend: BackendDep, limit: Limit = 500, offset: Offset = 0
) -> Page[LogEntryView]:
    """What has happened to the job, oldest first."""
    with backend.database.read() as session:
        return list_entries(session, JOBS.find(session, job_id), limit, offset)


@router.post("/{job_id}/cancel")
def cancel_job(job_id: str, backend: BackendDep) -> JobView:
    with backend.database.write_even_if_full() as session:
        return JOBS.cancel(session, job_id)


@router.post("/{job_id}/retry", status_code=202)
def retry_job(job_id: str, backend: BackendDep, after: BackgroundTasks) -> JobView:
    """Continues a failed or cancelled job from its finished stages and last checkpoints."""
    after.add_task(wake_workers, backend)
    with backend.database.write() as session:
        return JOBS.retry(session, job_id)


@router.delete("/{job_id}", status_code=204)
def delete_job(job_id: str, backend: BackendDep) -> None:
    """Deletes a job that has ended, with its report, log and files. Its model stays."""
    with deleting(backend) as session:
        JOBS.delete(session, job_id)
