"""Serves the page and its assets, with the headers of whatever a browser shows."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

from cotea_core.report_page import SECURITY_POLICY

REPORT_POLICY = f"{SECURITY_POLICY}; frame-ancestors 'self'"

ASSETS = "/assets"

# Trusted Types with no policy: the browser refuses to parse any string as HTML.
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; "
    "connect-src 'self'; frame-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
# A report has inline styles, so it is shown in a page of its own, where no script runs.
_REPORT_FRAME = "report-frame.html"
_files = StaticFiles(directory=Path(__file__).with_name("assets"))

router = APIRouter(include_in_schema=False)


def page_headers(policy: str) -> dict[str, str]:
    return {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
    }


@router.get("/")
async def page(request: Request) -> Response:
    return await asset("index.html", request)


@router.get(ASSETS + "/{path:path}")
async def asset(path: str, request: Request) -> Response:
    response = await _files.get_response(path, request.scope)
    response.headers.update(page_headers(REPORT_POLICY if path == _REPORT_FRAME else _PAGE_POLICY))
    # Or an upgrade could mix old modules with new ones.
    response.headers["Cache-Control"] = "no-cache"
    return response
