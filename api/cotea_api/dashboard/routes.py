"""Serves the page and its assets."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

ASSETS = "/assets"

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'",
}
_files = StaticFiles(directory=Path(__file__).with_name("assets"))

router = APIRouter(include_in_schema=False)


@router.get("/")
async def page(request: Request) -> Response:
    return await asset("index.html", request)


@router.get(ASSETS + "/{path:path}")
async def asset(path: str, request: Request) -> Response:
    response = await _files.get_response(path, request.scope)
    response.headers.update(_HEADERS)
    return response
