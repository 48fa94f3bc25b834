"""Filling the page's templates."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from cotea_core.evaluation.report import Report

_TEMPLATES = Environment(
    loader=PackageLoader("cotea_core.report_page"), autoescape=True, undefined=StrictUndefined
)


def render_html(report: Report) -> str:
    """One page that needs no script and fetches nothing."""
    return _TEMPLATES.get_template("page.html").render(report=report)
