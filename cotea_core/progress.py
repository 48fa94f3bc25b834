"""Reporting progress, and hearing a request to stop."""

import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path

_REPORT_SECONDS = 0.25

_WINDOW_SECONDS = 60.0
_SHORTEST_SPAN_SECONDS = 0.5


class Stopped(Exception):
    """The stage was asked to stop. It has saved a checkpoint if it had anything to save."""


class Monitor:
    """A running stage's line to whoever started it. This one ignores everything."""

    def stage_started(self, name: str) -> None:
        """Called as a stage starts, but only where one process runs a whole job."""

    def device_chosen(self, device: str) -> None:
        """Called as a stage starts, with `cpu` or `cuda`."""

    def progress(self, fraction: float, losses: Mapping[str, float]) -> None:
        """Called a few times a second at most, with a fraction that never falls."""

    def checkpoint_saved(self, file: Path) -> None:
        """`file` is complete and synced. The stage's next checkpoint replaces it atomically."""

    def should_stop(self) -> bool:
        """Polled at every step, so it must be cheap. True makes the stage raise `Stopped`."""
        return False


class Progress:
    """A span of some work, from `start` to `end`, through which it reports and hears a stop."""

    def __init__(self, monitor: Monitor | None = None, start: float = 0, end: float = 1) -> None:
        self.monitor = monitor or Monitor()
        self._start = start
        self._end = end
        self._fraction = 0.0
        self._reported_at = 0.0

    def split(self, *weights: float) -> list["Progress"]:
        """Divides this span into consecutive parts, in proportion to `weights`."""
        edges = [self._at(sum(weights[:i]) / sum(weights)) for i in range(len(weights) + 1)]
        return [Progress(self.monitor, edges[i], edges[i + 1]) for i in range(len(weights))]

    def at(self, fraction: float) -> "Progress":
        """Gives a span of no length, for work that happens at this point."""
        return Progress(self.monitor, self._at(fraction), self._at(fraction))

    def report(self, fraction: float, losses: Mapping[str, float] | None = None) -> None:
        self._fraction = fraction
        if time.monotonic() - self._reported_at >= _REPORT_SECONDS:
            self._reported_at = time.monotonic()
            self.monitor.progress(self._at(fraction), losses or {})

    def advance(self, fraction: float) -> None:
        """Reports, or raises `Stopped` if asked. It suits work that has nothing to checkpoint."""
        if self.monitor.should_stop():
            raise Stopped
        self.report(fraction)

    def poll(self) -> None:
        """Shows that work of unknown length goes on, and stops it if asked."""
        self.advance(self._fraction)

    def _at(self, fraction: float) -> float:
        return self._start + (self._end - self._start) * fraction


UNWATCHED = Progress()
"""The progress of work that nobody follows or stops."""


class Eta:
    """Estimates the time left from the recent pace, which start-up and resuming leave alone."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque()

    def seconds_left(self, time: float, fraction: float) -> float | None:
        self._samples.append((time, fraction))
        while len(self._samples) > 2 and time - self._samples[0][0] > _WINDOW_SECONDS:
            self._samples.popleft()
        then, done_then = self._samples[0]
        if fraction <= done_then or time - then < _SHORTEST_SPAN_SECONDS:
            return None
        return round((1 - fraction) * (time - then) / (fraction - done_then), 1)
