"""The commands that take a job or an evaluation alike."""

from collections.abc import Iterator
from functools import partial

from cotea_cli.arguments import Exit
from cotea_cli.errors import show_error
from cotea_cli.output.display import show_evaluation, show_report
from cotea_cli.output.progress import stage_bars, stage_note
from cotea_cli.output.terminal import Terminal, headline_facts, moment
from cotea_cli.remote import Call, kind_of, pages, remote
from cotea_client.following import Run
from cotea_jobs.schemas.bodies import (
    EvaluationDetail,
    EvaluationView,
    JobView,
    LogEntryView,
    RunView,
    Status,
)

_EXITS = {Status.FAILED: Exit.FAILED, Status.CANCELLED: Exit.CANCELLED}


@remote
def status(call: Call) -> Exit:
    run_id, client, terminal = call.options.id or call.newest_job(), call.client, call.terminal
    if call.options.wait:
        return conclude(call, wait_for(call, run_id))
    run = client.evaluation(run_id) if _is_evaluation(run_id) else client.job(run_id)
    terminal.json(run)
    facts = {"id": run.id, "status": run.status, "task": run.task, "model": run.model}
    if isinstance(run, JobView):
        facts |= headline_facts(run)
        facts |= {"source": run.source, "target": run.target, "preset": run.preset}
    else:
        facts |= {"data": run.data}
    terminal.facts(facts | {"submitted": moment(run.created_at)})
    terminal.say()
    terminal.table(
        ("stage", ">done", ""),
        ((stage.name, f"{stage.progress:.0%}", stage_note(stage)) for stage in run.stages),
    )
    if isinstance(run, EvaluationDetail) and run.status == Status.SUCCEEDED:
        terminal.say()
        show_evaluation(terminal, run)
    if run.notice:
        terminal.note(run.notice.message, "yellow")
    if run.error:
        show_error(terminal, run.error)
    return exit_for(run)


@remote
def logs(call: Call) -> Exit:
    run_id, client, terminal = call.options.id or call.newest_job(), call.client, call.terminal
    if not call.options.follow:
        fetch = partial(client.evaluation_logs if _is_evaluation(run_id) else client.logs, run_id)
        entries = [entry for page in pages(fetch) for entry in page.items]
        terminal.json({"items": entries, "total": len(entries)})
        for entry in entries:
            _show_entry(terminal, entry)
        return Exit.OK
    outcome = Exit.OK
    events = client.evaluation_events(run_id) if _is_evaluation(run_id) else client.events(run_id)
    for _, data in events:
        if isinstance(data, LogEntryView):
            terminal.json(data, indent=None)
            _show_entry(terminal, data)
            terminal.results.file.flush()
        elif isinstance(data, RunView):
            outcome = exit_for(data)
    return outcome


@remote
def cancel(call: Call) -> None:
    run_id, client = call.options.id, call.client
    run = client.cancel_evaluation(run_id) if _is_evaluation(run_id) else client.cancel(run_id)
    call.terminal.json(run)
    call.terminal.say(f"{run.id} is cancelled. `cotea retry {run.id}` continues it.")


@remote
def retry(call: Call) -> Exit:
    run_id, client = call.options.id, call.client
    return follow_unless_no_wait(
        call, client.retry_evaluation(run_id) if _is_evaluation(run_id) else client.retry(run_id)
    )


def follow_unless_no_wait(call: Call, queued: JobView | EvaluationView) -> Exit:
    """Follows what was just queued, unless told not to."""
    if not call.options.no_wait:
        return conclude(call, wait_for(call, queued.id))
    call.terminal.json(queued)
    call.terminal.say(queued.id)
    return Exit.OK


def wait_for(call: Call, run_id: str) -> JobView | EvaluationDetail:
    client, terminal = call.client, call.terminal
    try:
        terminal.note(f"Following {run_id}. Ctrl-C leaves it running.", "dim")
        if _is_evaluation(run_id):
            return follow(terminal, client.watch_evaluation(run_id))
        return follow(terminal, client.watch(run_id))
    except KeyboardInterrupt:
        terminal.json({"id": run_id})
        terminal.note(f"{run_id} is still running on the server.", "yellow")
        terminal.note(f"  cotea status {run_id} --wait    follows it again")
        terminal.note(f"  cotea cancel {run_id}           stops it")
        raise


def follow(terminal: Terminal, updates: Iterator[Run]) -> Run:
    """Draws a bar per stage until the updates end, and returns the last."""
    notice = None
    with stage_bars(terminal) as show:
        for run in updates:
            if run.notice and run.notice != notice:
                terminal.note(run.notice.message, "yellow")
            notice = run.notice
            show(run.stages)
    return run


def conclude(call: Call, run: JobView | EvaluationDetail) -> Exit:
    terminal = call.terminal
    terminal.json(run)
    if run.status != Status.SUCCEEDED:
        if run.error:
            show_error(terminal, run.error)
        terminal.note(f"{run.id}: {run.status}. `cotea retry {run.id}` continues it.")
        return exit_for(run)
    terminal.say()
    if isinstance(run, EvaluationDetail):
        show_evaluation(terminal, run)
    elif not terminal.wants_json:
        show_report(terminal, call.client.report(run.id))
        terminal.say()
        terminal.say(f"Report:   cotea report {run.id} --html report.html")
        terminal.say(f"Predict:  cotea predict --model {run.model} IMAGES")
    if exit_for(run) == Exit.REJECTED:
        terminal.note(
            f"{run.model} is rejected. It is kept, but gets no alias unless forced.", "red"
        )
    return exit_for(run)


def exit_for(run: RunView) -> Exit:
    if isinstance(run, JobView) and run.decision == "reject":
        return Exit.REJECTED
    return _EXITS.get(run.status, Exit.OK)


def _is_evaluation(run_id: str) -> bool:
    return kind_of(run_id) == "evaluation"


def _show_entry(terminal: Terminal, entry: LogEntryView) -> None:
    style = {"warning": "yellow", "error": "red"}.get(entry.level.lower())
    terminal.say(f"{moment(entry.time)}  {entry.stage or '-':<14}  {entry.message}", style)
