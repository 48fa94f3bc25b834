"""Where the page's marks go, in percent of a chart's width and height."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from cotea_core.evaluation.findings import LossCurves
from cotea_core.evaluation.measurement import Interval

_TICK = 5


class Axis(NamedTuple):
    low: float
    high: float

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 1)


def score_axis(intervals: Iterable[Interval]) -> Axis:
    """One for all domains, from a round number to a round number."""
    ends = [
        end for each in intervals for end in (each.score, each.low, each.high) if end is not None
    ]
    low = min(_TICK * math.floor(min(ends, default=0) / _TICK), 100 - _TICK)
    high = min(_TICK * math.ceil(max(ends, default=100) / _TICK), 100)
    return Axis(max(low, 0), max(high, low + _TICK))


class LossChart(NamedTuple):
    axis: Axis
    lines: dict[str, str]
    """Each term's points, as SVG takes them."""


def loss_chart(curves: LossCurves) -> LossChart:
    values = [value for term in curves.terms.values() for value in term if value is not None]
    low, high = min([0, *values]), max([0, *values])
    losses, steps = Axis(low, high if high > low else 1), Axis(0, curves.steps[-1])
    lines = {}
    for name, term in curves.terms.items():
        points = [
            f"{steps.at(step)},{100 - losses.at(value):.1f}"
            for step, value in zip(curves.steps, term, strict=True)
            if value is not None
        ]
        # A line needs two points, even to be drawn as a dot.
        lines[name] = " ".join(points[:1] + points)
    return LossChart(losses, lines)
