"""The headers of whatever a browser shows."""

from cotea_core.report_page import SECURITY_POLICY

REPORT_POLICY = f"{SECURITY_POLICY}; frame-ancestors 'self'"


def page_headers(policy: str) -> dict[str, str]:
    return {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
    }
