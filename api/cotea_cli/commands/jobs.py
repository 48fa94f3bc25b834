"""`cotea submit`, `jobs`, `report` and `methods`."""

from functools import partial
from pathlib import Path

from pydantic import ValidationError

from cotea_cli.arguments import Exit
from cotea_cli.commands.runs import follow_unless_no_wait
from cotea_cli.output.display import show_report
from cotea_cli.output.terminal import moment, scores_of
from cotea_cli.remote import Call, kind_of, refuse_to_replace, remote
from cotea_client.files import cannot_read, whole_file
from cotea_core.errors import CoteaError
from cotea_core.schemas.report import Report
from cotea_core.stages import REPORT_FILE
from cotea_jobs.schemas.bodies import JobView, Status

REPORT_PAGE = "report.html"


@remote
def submit(call: Call) -> Exit:
    from cotea_cli.inputs.upload import job_for_server

    spec = job_for_server(call)
    try:
        job = call.client.submit(spec, call.options.idempotency_key)
    except KeyboardInterrupt:
        call.terminal.note("The server may have taken the job. `cotea jobs` tells.", "yellow")
        raise
    return follow_unless_no_wait(call, job)


@remote
def jobs(call: Call) -> None:
    call.terminal.table(
        ("id", "status", "decision", "submitted", "preset", ">source", ">target", "data"),
        map(_row, call.listed(partial(call.client.jobs, call.options.status))),
    )


@remote
def report(call: Call) -> None:
    job, page = call.options.job or call.newest_job(Status.SUCCEEDED), call.options.html
    if page:
        refuse_to_replace(page, call.options)
    if kind_of(job) is None and Path(job).exists():
        found = _read_report(Path(job), page)
    else:
        found = call.client.report(job)
        if page:
            call.client.download_report(job, page)
    call.terminal.json(found)
    show_report(call.terminal, found)
    if page:
        call.terminal.note(f"Saved {page}.")


@remote
def methods(call: Call) -> None:
    found = call.client.methods()
    call.terminal.json(found)
    for flag, table in (("--uda-method", found.uda), ("--student-method", found.student)):
        rows = ((method.name, ", ".join(method.tasks), method.summary) for method in table)
        call.terminal.table((flag, "tasks", ""), rows)
        call.terminal.say()


def _row(job: JobView) -> tuple[str, ...]:
    running = [stage for stage in job.stages if stage.status == Status.RUNNING]
    return (
        job.id,
        f"running {running[0].name} {running[0].progress:.0%}" if running else job.status,
        job.decision or "-",
        moment(job.created_at),
        job.preset,
        *scores_of(job),
        f"{job.source} → {job.target}",
    )


def _read_report(path: Path, page: Path | None) -> Report:
    file = path / REPORT_FILE if path.is_dir() else path
    try:
        found = Report.model_validate_json(file.read_bytes())
        if page:
            content = file.with_name(REPORT_PAGE).read_bytes()
            with whole_file(page) as draft:
                draft.write_bytes(content)
    except OSError as error:
        raise cannot_read(error.filename, error) from None
    except ValidationError:
        raise CoteaError("cannot_read", f"{file} is not a report of cotea's.") from None
    return found
