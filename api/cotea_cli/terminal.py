"""Results go to stdout, and everything else to stderr. Whatever users wrote stays text."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import to_jsonable_python
from rich.cells import cell_len
from rich.console import Console

from cotea_jobs.text import printable


class Terminal:
    def __init__(self, options: Namespace) -> None:
        self.wants_json = bool(getattr(options, "json", False))
        self._stdout = sys.stdout
        plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
        self.results = Console(file=sys.stdout, soft_wrap=True, **plain)
        self.notes = Console(file=sys.stderr, soft_wrap=True, **plain)

    def json(self, value: object, indent: int | None = 2) -> None:
        """The result under `--json`."""
        if self.wants_json:
            text = json.dumps(value, default=to_jsonable_python, indent=indent)
            print(text, file=self._stdout, flush=True)

    def say(self, line: str = "", style: str | None = None) -> None:
        """The result without `--json`."""
        if self.wants_json:
            return
        if style and self.results.is_terminal:
            self.results.print(printable(line), style=style)
        else:
            print(printable(line), file=self._stdout)

    def columns(self, *cells: str) -> None:
        """One line of a result that streams, with tabs for `cut` to split at."""
        if not self.wants_json:
            print(*map(printable, cells), sep="\t", file=self._stdout)

    def note(self, line: str, style: str | None = None) -> None:
        self._stdout.flush()  # Both may lead to one log.
        self.notes.print(printable(line), style=style)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """A row is one line, however narrow the terminal. `>` starts a right-aligned heading."""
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
