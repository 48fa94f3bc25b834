"""Gathering faults, so that one answer names them all."""

from collections.abc import Callable, Collection, Iterable
from itertools import islice

from cotea_core.errors import CoteaError, Problem
from cotea_core.schemas import limits

_PROBLEMS_IN_MESSAGE = 10


def quoted(names: Collection[str], at_most: int = 20, show: Callable[[str], str] = repr) -> str:
    """Names for a message, cut short where they are many."""
    shown = ", ".join(show(name) for name in islice(names, at_most))
    return shown if len(names) <= at_most else f"{shown} and {len(names) - at_most:,} more"


def problem_at(code: str, cause: str, file: str | None, line: int | None = None) -> Problem:
    """A problem whose message starts with its place."""
    place = ", ".join(part for part in (file, line and f"line {line}") if part)
    return Problem(code=code, message=f"{place}: {cause}" if place else cause, file=file, line=line)


def error_at(code: str, cause: str, file: str | None, line: int | None = None) -> CoteaError:
    problem = problem_at(code, cause, file, line)
    return CoteaError(code, problem.message, [problem])


class Problems:
    """Counts every problem, and keeps as many as an answer may list."""

    def __init__(self) -> None:
        self._kept: list[Problem] = []
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, field: str, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self._count += 1
            if self._count <= limits.MAX_LISTED_PROBLEMS:
                self._kept.append(problem.model_copy(update={"field": field}))

    def listed(self) -> list[Problem]:
        if self._count == len(self._kept):
            return list(self._kept)
        message = f"{self._count - len(self._kept):,} more problems are not listed."
        rest = Problem(code="more_problems", message=message, field=self._kept[-1].field)
        return [*self._kept, rest]

    def raise_if_any(self) -> None:
        if not self._count:
            return
        lines = [f"{each.field}: {each.message}" for each in self._kept[:_PROBLEMS_IN_MESSAGE]]
        if self._count > len(lines):
            lines.append(f"... and {self._count - len(lines):,} more.")
        if self._count > 1:
            lines.insert(0, f"The data has {self._count:,} problems.")
        raise CoteaError("invalid_data", "\n".join(lines), self.listed())
