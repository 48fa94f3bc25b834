"""What the commands that ask a server share."""

import functools
import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cotea_cli.arguments import Exit
from cotea_cli.output.terminal import Terminal
from cotea_client import Client
from cotea_core.errors import CoteaError
from cotea_jobs.schemas.bodies import DEFAULT_ALIAS, Page, Status

Item = TypeVar("Item")

_PAGE_SIZE = 500
_ID = re.compile(r"([a-z]+)_[0-9a-f]{16}")


@dataclass(frozen=True)
class Call:
    """One run of a command."""

    options: Namespace
    client: Client
    terminal: Terminal

    def newest_job(self, status: Status | None = None) -> str:
        if newest := self.client.jobs(status, limit=1).items:
            self.terminal.note(
                f"The newest job {'that succeeded ' * bool(status)}is {newest[0].id}."
            )
            return newest[0].id
        state = f" that has {status}" if status else ""
        raise CoteaError("job_not_found", f"The server has no job{state}. See `cotea submit`.")

    def model(self, name: str | None) -> str:
        """The id or alias of the model that `name` stands for, which may also be a job's id."""
        if name is None or kind_of(name) != "job":
            return DEFAULT_ALIAS if name is None else name
        job = self.client.job(name)
        if job.model is None:
            raise CoteaError("model_not_found", f"{job.id} has no model. Its status: {job.status}.")
        return job.model

    def listed(self, fetch: Callable[..., Page[Item]]) -> list[Item]:
        """Fetches up to `--limit` items, and prints them if JSON is wanted."""
        items: list[Item] = []
        for page in pages(fetch, self.options.limit):
            items += page.items
        self.terminal.json({"items": items, "total": page.total})
        if page.total > len(items):
            self.terminal.note(f"The newest {len(items):,} of {page.total:,}. --limit shows more.")
        return items


def remote(command: Callable[[Call], Exit | None]) -> Callable[[Namespace], Exit]:
    @functools.wraps(command)
    def run(options: Namespace) -> Exit:
        with Client(options.url) as client:
            return command(Call(options, client, Terminal(options))) or Exit.OK

    return run


def pages(fetch: Callable[..., Page[Item]], limit: int | None = None) -> Iterator[Page[Item]]:
    offset = 0
    while True:
        page = fetch(limit=min(limit - offset, _PAGE_SIZE) if limit else _PAGE_SIZE, offset=offset)
        yield page
        offset += len(page.items)
        if not page.items or offset >= min(page.total, limit or page.total):
            return


def kind_of(name: str) -> str | None:
    """What an id is of: `job`, `evaluation`, `model` or `dataset`."""
    match = _ID.fullmatch(name)
    return match[1] if match else None


def refuse_to_replace(file: Path, options: Namespace) -> None:
    if file.exists() and not options.force:
        raise CoteaError("output_exists", f"{file} exists. Name another, or give --force.")
