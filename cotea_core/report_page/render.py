"""Filling the page's templates."""

import json
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined

from cotea_core.evaluation.findings import MODELS
from cotea_core.evaluation.report import Report
from cotea_core.report_page.charts import loss_chart, score_axis

# The page shows users' text. Whatever that holds, it can run nothing and load nothing.
SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'none'"
)
_NAMES = {
    "source_teacher": "Source teacher",
    "target_teacher": "Target teacher",
    "student": "Student",
    "source": "Source",
    "target": "Target",
    "expanded": "Expanded",
    "source_train": "Source, training",
    "source_test": "Source, test",
    "target_train": "Target, training",
    "target_test": "Target, test",
    "accuracy": "Accuracy",
    "miou": "mIoU",
}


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
_TEMPLATES.globals |= {"names": _NAMES, "zip": zip, "loss_chart": loss_chart}
_TEMPLATES.filters |= {
    "number": _number,
    "thousands": "{:,}".format,
    "json": partial(json.dumps, indent=2, ensure_ascii=False),
}


def render_html(report: Report) -> str:
    """One page that needs no script and fetches nothing."""
    choice = report.verdict.auto
    one_teacher = choice is not None and choice.teacher == "source_teacher"
    masks = report.metric == "miou"
    return _TEMPLATES.get_template("page.html").render(
        report=report,
        policy=SECURITY_POLICY,
        masks=masks,
        unit="pixels" if masks else "images",
        one_teacher=one_teacher,
        models=[model for model in MODELS if not (one_teacher and model == "target_teacher")],
        axis=score_axis(each for models in report.measured.values() for each in models.values()),
    )
