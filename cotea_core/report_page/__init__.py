"""The report as one HTML page. No torch, and nothing that trains imports it."""

from cotea_core.report_page.render import render_html

__all__ = ["render_html"]
