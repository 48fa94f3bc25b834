"""`cotea train`: the server's pipeline, in this process."""

import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from datetime import UTC, datetime

from cotea_cli.arguments import Exit
from cotea_cli.commands.jobs import REPORT_PAGE
from cotea_cli.inputs.local import local_job
from cotea_cli.inputs.settings import read_settings
from cotea_cli.output.display import show_report
from cotea_cli.output.progress import stage_bars
from cotea_cli.output.terminal import Terminal
from cotea_client.files import whole_file
from cotea_core.errors import CoteaError
from cotea_core.progress import Eta, Monitor
from cotea_core.stages import BUNDLE_FOLDER, REPORT_FILE, StageContext, stage_graph
from cotea_jobs.schemas.bodies import StageView, Status
from cotea_jobs.settings import make_private_home


def train(options: Namespace) -> Exit:
    terminal, settings, output = Terminal(options), read_settings(options), options.output
    bundle, report_file, page = (output / n for n in (BUNDLE_FOLDER, REPORT_FILE, REPORT_PAGE))
    if any(path.exists() for path in (bundle, report_file, page)):
        raise CoteaError("output_exists", f"{output} already holds a model. Name another with -o.")
    with local_job(options) as job, stage_bars(terminal) as show, redirect_stdout(sys.stderr):
        bars = _Bars(stage_graph(job.spec), show, terminal)
        context = StageContext(
            access=job.access,
            monitor=bars,
            models=job.models,
            cache_folder=make_private_home(settings.home) / "cache",
            cache_bytes=settings.cache_size,
            threads=options.threads,
        )
        # Imported late, so that a mistyped field is refused without waiting for torch.
        from cotea_core.pipeline import run_job
        from cotea_core.report_page import render_html

        report = run_job(job.spec, output, context)
        bars.stage_ended()
    with whole_file(page) as draft:
        draft.write_text(render_html(report), encoding="utf-8")

    terminal.json(
        {
            "bundle": bundle,
            "report": report_file,
            "page": page,
            "decision": report.verdict.decision,
            **report.model_dump(mode="json", include={"metric", "verdict", "scores", "balanced"}),
            "data": {"warnings": report.data.warnings},
        }
    )
    terminal.say()
    show_report(terminal, report)
    terminal.say()
    terminal.say(f"Report:   {page}")
    terminal.say(f"Predict:  cotea predict --bundle {shlex.quote(str(output))} IMAGES")
    if report.verdict.decision == "reject":
        terminal.note(f"The model is rejected. It is kept in {output}, but do not use it.", "red")
        return Exit.REJECTED
    return Exit.OK


class _Bars(Monitor):
    def __init__(
        self, names: Iterable[str], show: Callable[[Sequence[StageView]], None], terminal: Terminal
    ) -> None:
        self._terminal, self._device = terminal, ""
        self._stages = {name: _queued(name) for name in names}
        self._running: StageView | None = None
        self._eta, self._show = Eta(), show
        show(list(self._stages.values()))

    def stage_started(self, name: str) -> None:
        self.stage_ended()
        self._running, self._eta = self._stages[name], Eta()
        self._update(status=Status.RUNNING, started_at=datetime.now(UTC))

    def device_chosen(self, device: str) -> None:
        if device != self._device:
            self._device = device
            self._terminal.note(f"Training on the {'CPU' if device == 'cpu' else 'GPU'}.")

    def stage_ended(self) -> None:
        self._update(status=Status.SUCCEEDED, progress=1, finished_at=datetime.now(UTC))

    def progress(self, fraction: float, losses: Mapping[str, float]) -> None:
        left = self._eta.seconds_left(time.monotonic(), fraction)
        self._update(progress=fraction, eta_seconds=left, losses=dict(losses))

    def _update(self, **changes: object) -> None:
        if self._running:
            self._running = self._running.model_copy(update=changes)
            self._show([self._running])


def _queued(name: str) -> StageView:
    return StageView(
        name=name,
        status=Status.QUEUED,
        progress=0,
        attempts=0,
        eta_seconds=None,
        losses={},
        started_at=None,
        finished_at=None,
    )
