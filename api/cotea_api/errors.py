"""Turns every failure into the one JSON shape."""

import json
import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from cotea_core.errors import CoteaError, Problem, is_disk_full
from cotea_jobs.db.database import OUTAGES, log_outage
from cotea_jobs.errors import (
    ArtifactMissing,
    Conflict,
    NotFound,
    StoreRefused,
    StoreUnavailable,
)
from cotea_jobs.schemas.bodies import ErrorView, Failure
from cotea_jobs.schemas.validation import describe_invalid_request

# What `json.loads` raises besides a syntax error. FastAPI wraps it in a 400 that names no cause.
_UNPARSABLE_JSON = (ValueError, RecursionError)
DISK_FULL = (
    "The disk of the server or its database is full. "
    "Delete some uploads, jobs, models or evaluations, or free space in another way."
)

log = logging.getLogger(__name__)


class ApiError(CoteaError):
    """A refusal with a status of its own. Any other `CoteaError` is a 404, 409 or 422."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        problems: Sequence[Problem] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(code, message, problems)
        self.status, self.headers = status, headers


def error_response(error: CoteaError) -> Response:
    status, headers = 507 if error.code == "disk_full" else 422, None
    if isinstance(error, ApiError):
        status, headers = error.status, error.headers
    elif isinstance(error, NotFound):
        status = 404
    elif isinstance(error, Conflict):
        status = 409
    elif isinstance(error, ArtifactMissing):
        status = 500
    # Escaped to ASCII, because a message may quote input that UTF-8 cannot encode.
    body = json.dumps(Failure(error=ErrorView.of(error)).model_dump())
    return Response(body, status, headers, media_type="application/json")


def handle_errors(app: FastAPI) -> None:
    async def respond(request: Request, error: Exception) -> Response:
        return error_response(_translate(request, error))

    async def respond_if_disk_full(request: Request, error: Exception) -> Response:
        """Answers a full disk here, since the last-resort handler also drops the connection."""
        if not is_disk_full(error):
            raise error
        return await respond(request, error)

    app.add_exception_handler(OSError, respond_if_disk_full)
    expected = (CoteaError, RequestValidationError, HTTPException, ClientDisconnect)
    for kind in (*expected, StoreUnavailable, *OUTAGES, Exception):
        app.add_exception_handler(kind, respond)


def _translate(request: Request, error: Exception) -> CoteaError:
    if isinstance(error, CoteaError) and error.code == "out_of_memory":
        log.warning("%s Check COTEA_MAX_LOADED_MODELS and COTEA_SERVING_DEVICE.", error)
        return ApiError(503, error.code, error.message, headers={"Retry-After": "5"})
    if isinstance(error, CoteaError):
        return error
    if isinstance(error, RequestValidationError):
        return describe_invalid_request(error.errors(), error.body)
    if isinstance(error, HTTPException) and isinstance(error.__cause__, _UNPARSABLE_JSON):
        return CoteaError(
            "invalid_json",
            "The body is not UTF-8, nests too deep or has too long a number. Send JSON in UTF-8.",
        )
    if isinstance(error, HTTPException):
        status = error.status_code
        message = {
            404: "There is nothing at this path. /docs lists the routes.",
            405: f"This path does not take {request.method}. /docs lists the routes.",
        }.get(status, error.detail)
        code = HTTPStatus(status).name.lower()
        return ApiError(status, code, message, headers=error.headers)
    if is_disk_full(error):
        log.warning("A disk is full: %s", getattr(error, "orig", error))
        return CoteaError("disk_full", DISK_FULL)
    if isinstance(error, OUTAGES):
        log_outage(error)
        message = "The database is unavailable. Try again shortly."
        return ApiError(503, "database_unavailable", message, headers={"Retry-After": "5"})
    if isinstance(error, StoreRefused):
        log.warning("S3 refused a request: %s", error)
        return ApiError(502, error.reason.code, error.reason.message)
    if isinstance(error, StoreUnavailable):
        log.warning("S3 or the artifact store is unavailable: %s", error)
        message = "S3 or the artifact store is unavailable. Try again shortly."
        return ApiError(503, "store_unavailable", message, headers={"Retry-After": "5"})
    if isinstance(error, ClientDisconnect):
        return ApiError(400, "bad_request", "The client left before it was answered.")
    return ApiError(500, "internal_error", "The server failed. Its log has the details.")
