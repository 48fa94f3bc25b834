"""Filling the page's templates, and drawing its charts."""

import json
import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.report import (
    METRIC_WORDS,
    MODELS,
    Interval,
    LossCurves,
    Report,
    distinct_models,
)
from cotea_core.schemas.splits import Domain, Split

_TICK = 5

# The page shows users' text. Whatever that holds, it can run nothing and load nothing.
SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'none'"
)
_ROLE_NAMES = {"train": "training", "test": "test"}
_NAMES = {
    **{model: model.replace("_", " ").capitalize() for model in MODELS},
    **{domain: domain.capitalize() for domain in (*Domain, "expanded")},
    **{split: f"{split.domain.capitalize()}, {_ROLE_NAMES[split.role]}" for split in Split},
}


class Axis(NamedTuple):
    low: float
    high: float

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 1)


def score_axis(intervals: Iterable[Interval]) -> Axis:
    """One axis that holds all the `intervals`, and starts and ends on round numbers."""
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


def _number(value: float | None, style: str = ".1f") -> str:
    # `z` keeps a loss too small to show from being "-0.0".
    sign, rest = ("+", style[1:]) if style.startswith("+") else ("", style)
    return "–" if value is None else format(value, f"{sign}z{rest}").replace("-", "−")


_TEMPLATES = Environment(
    loader=PackageLoader("cotea_core.report_page"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"names": _NAMES, "zip": zip, "loss_chart": loss_chart, "Split": Split}
_TEMPLATES.filters |= {
    "number": _number,
    "input_size": lambda network: Architecture.model_validate(network).input_size,
    "thousands": "{:,}".format,
    "json": partial(json.dumps, indent=2, ensure_ascii=False),
}


def render_html(report: Report) -> str:
    """One page that needs no script and fetches nothing."""
    models = distinct_models(report.verdict.auto)
    return _TEMPLATES.get_template("page.html").render(
        report=report,
        policy=SECURITY_POLICY,
        metric=METRIC_WORDS[report.metric],
        one_teacher="target_teacher" not in models,
        models=models,
        axis=score_axis(each for domain in report.measured.values() for each in domain.values()),
    )
