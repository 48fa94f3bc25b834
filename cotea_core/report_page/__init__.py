"""The report as one HTML page. No torch, and nothing that trains imports it."""

from cotea_core.report_page.render import SECURITY_POLICY, render_html

__all__ = ["SECURITY_POLICY", "render_html"]
