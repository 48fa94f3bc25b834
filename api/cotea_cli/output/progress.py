"""Progress, on stderr: bars on a terminal, and a line now and then in a log."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.progress import (
    BarColumn,
    DownloadColumn,
    ProgressColumn,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)
from rich.progress import Progress as Bars

from cotea_cli.output.terminal import Terminal, duration
from cotea_client.connection import OnProgress
from cotea_core.progress import Monitor, Progress
from cotea_jobs.errors import printable
from cotea_jobs.schemas.bodies import StageView, Status

_LINES_PER_STAGE = 4


@contextmanager
def stage_bars(terminal: Terminal) -> Iterator[Callable[[Sequence[StageView]], None]]:
    """Gives a function that shows the stages as they are now."""
    bars: dict[str, TaskID] = {}
    logged: dict[str, tuple[Status, int]] = {}

    def show(stages: Sequence[StageView]) -> None:
        for stage in stages:
            if stage.name not in bars:
                bars[stage.name] = progress.add_task(printable(stage.name), total=1, note="")
            note = printable(stage_note(stage))
            progress.update(bars[stage.name], completed=stage.progress, note=note)
            state = (stage.status, int(stage.progress * _LINES_PER_STAGE))
            if progress.disable and stage.started_at and logged.get(stage.name) != state:
                logged[stage.name] = state
                terminal.note(f"{stage.name:<14} {stage.progress:4.0%}  {note}")

    columns = (TaskProgressColumn(), TextColumn("{task.fields[note]}", markup=False))
    with _bars(terminal, columns, transient=False) as progress:
        yield show


@contextmanager
def transfer_bar(terminal: Terminal, title: str) -> Iterator[OnProgress]:
    columns = (DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
    with _bars(terminal, columns) as progress:
        bar = progress.add_task(printable(title), total=None)
        yield lambda done, total: progress.update(bar, completed=done, total=total)


class _BarMonitor(Monitor):
    def __init__(self, bars: Bars, title: str) -> None:
        self._bars, self._bar = bars, bars.add_task(printable(title), total=None)

    def progress(self, fraction: float, losses: Mapping[str, float]) -> None:
        self._bars.update(self._bar, completed=fraction, total=1)


@contextmanager
def share_bar(terminal: Terminal, title: str) -> Iterator[Progress]:
    """Shows a bar, which pulses until the first report."""
    with _bars(terminal, (TaskProgressColumn(), TimeRemainingColumn())) as bars:
        yield Progress(_BarMonitor(bars, title))


def stage_note(stage: StageView) -> str:
    if stage.status == Status.SUCCEEDED and stage.started_at and stage.finished_at:
        return f"took {duration((stage.finished_at - stage.started_at).total_seconds())}"
    if stage.status != Status.RUNNING:
        return stage.status
    parts = [f"{duration(stage.eta_seconds)} left" if stage.eta_seconds is not None else "running"]
    if stage.losses:
        parts.append(f"loss {sum(stage.losses.values()):.3g}")
    if stage.attempts > 1:
        parts.append(f"attempt {stage.attempts}")
    return ", ".join(parts)


def _bars(terminal: Terminal, columns: Sequence[ProgressColumn], transient: bool = True) -> Bars:
    return Bars(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        *columns,
        console=terminal.notes,
        disable=not terminal.notes.is_interactive,
        transient=transient,
        redirect_stdout=False,
        refresh_per_second=4,
    )
