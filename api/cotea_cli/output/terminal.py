"""Results go to stdout, and everything else to stderr. Whatever users wrote stays plain text."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from pydantic_core import to_jsonable_python
from rich.cells import cell_len
from rich.console import Console

from cotea_core.schemas.report import Decision
from cotea_jobs.errors import printable
from cotea_jobs.schemas.bodies import Headline

_DECISIONS: dict[Decision, str] = {
    "ship": "ship",
    "check": "check (label a few target images, and score it, first)",
    "reject": "reject (do not use this model)",
}


class Terminal:
    def __init__(self, options: Namespace) -> None:
        self.wants_json = bool(getattr(options, "json", False))
        self._stdout = sys.stdout
        plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
        self.results = Console(file=sys.stdout, soft_wrap=True, **plain)
        self.notes = Console(file=sys.stderr, soft_wrap=True, **plain)

    def json(self, value: object, indent: int | None = 2) -> None:
        """Prints the result as JSON, if `--json` was given."""
        if self.wants_json:
            text = json.dumps(value, default=to_jsonable_python, indent=indent)
            print(text, file=self._stdout, flush=True)

    def say(self, line: str = "", style: str | None = None) -> None:
        """Prints a line of the result, unless `--json` was given."""
        if self.wants_json:
            return
        if style and self.results.is_terminal:
            self.results.print(printable(line), style=style)
        else:
            print(printable(line), file=self._stdout)

    def columns(self, *cells: str) -> None:
        """Prints one line of a streamed result, with tabs for `cut` to split at."""
        if not self.wants_json:
            print(*map(printable, cells), sep="\t", file=self._stdout)

    def note(self, line: str, style: str | None = None) -> None:
        self._stdout.flush()  # Both may lead to one log.
        self.notes.print(printable(line), style=style)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Prints a table whose rows never wrap. A heading that starts with `>` aligns right."""
        if self.wants_json:
            return
        titles = [title.removeprefix(">") for title in header]
        lines = [[printable(cell) for cell in row] for row in (titles, *rows)]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        for number, line in enumerate(lines):
            cells = []
            for title, cell, width in zip(header, line, widths, strict=True):
                gap = " " * (width - cell_len(cell))
                cells.append(gap + cell if title.startswith(">") else cell + gap)
            self.say("  ".join(cells).rstrip(), None if number else "bold")

    def facts(self, facts: dict[str, str | None]) -> None:
        width = max(map(len, facts))
        for name, value in facts.items():
            if value:
                self.say(f"{name:<{width}}  {value}")


def figure(score: float | None) -> str:
    return "-" if score is None else f"{score:.1f}"


def scores_of(student: Headline) -> tuple[str, str]:
    """The source and target scores as text. An estimate is shown only where none was measured."""
    source, target = _measured(student, "source"), _measured(student, "target")
    if target is None and student.estimated_target is not None and student.decision != "reject":
        target = f"~{figure(student.estimated_target)} estimated"
    return source or "-", target or "-"


def _measured(student: Headline, domain: str) -> str | None:
    if (balanced := getattr(student.balanced, domain, None)) is not None:
        return f"{figure(balanced)} balanced"
    score = getattr(student.scores, domain, None)
    return None if score is None else figure(score)


def headline_facts(student: Headline) -> dict[str, str | None]:
    scores = "{} on the source, {} on the target".format(*scores_of(student))
    return {
        "decision": student.decision and _DECISIONS[student.decision],
        student.metric or "score": student.decision and scores,
    }


def moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
