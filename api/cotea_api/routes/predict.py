from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated, BinaryIO, cast

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException

from cotea_api.errors import ApiError
from cotea_api.middleware.metrics import Metrics
from cotea_api.serving.loaded_model import LoadedModel, Result
from cotea_api.serving.model_cache import Serving
from cotea_core.errors import CoteaError, Problem
from cotea_jobs.resources.models import StoredModel
from cotea_jobs.schemas.bodies import DEFAULT_ALIAS, ErrorView, Failure, Predictions

router = APIRouter(tags=["predict"])

# A larger body or answer goes through a temporary file.
_IN_MEMORY = 2**20
_HOW = (
    "Send up to 1,000 multipart files named `file` (curl -F file=@a.jpg), "
    "or one image as the body, with a Content-Type such as image/jpeg."
)
_BINARY = {"type": "string", "format": "binary"}
# Spelt out, because FastAPI describes one kind of body per route.
_BODY = {
    "required": True,
    "content": {
        "multipart/form-data": {
            "schema": {
                "type": "object",
                "required": ["file"],
                "properties": {"file": {"type": "array", "items": _BINARY, "minItems": 1}},
            }
        },
        "image/*": {"schema": _BINARY},
    },
}


@router.post("/predict", response_model=Predictions, openapi_extra={"requestBody": _BODY})
async def predict(
    request: Request,
    model: Annotated[str, Query(description="An id or alias.")] = DEFAULT_ALIAS,
    overlay: Annotated[bool, Query(description="Adds each mask in colour over its image.")] = False,
) -> Response:
    """Labels or segments up to 1,000 images. An unreadable one has `error` instead."""
    # A misspelt `model` would silently get the default one's answers.
    if unknown := sorted(request.query_params.keys() - {"model", "overlay"}):
        message = f"{unknown[0]!r} is not a parameter of /predict. It has `model` and `overlay`."
        raise CoteaError("invalid_request", message)
    serving: Serving = request.app.state.serving
    with serving.admit(), ExitStack() as on_failure:
        stored = await serving.find(model)
        answer = on_failure.enter_context(SpooledTemporaryFile(_IN_MEMORY))
        answer.write(f'{{"model":"{stored.id}","predictions":['.encode())
        async with _uploads(request) as uploads:
            results = (await _load(serving, stored)).predict(
                [each.file for each in uploads], overlay
            )
            await _write(results, uploads, answer, request.app.state.metrics)
        answer.write(b"]}")
        on_failure.pop_all()
    return _respond(answer)


async def _load(serving: Serving, model: StoredModel) -> LoadedModel:
    try:
        return await serving.load(model)
    except Exception:
        await serving.find(model.id)  # If it was deleted meanwhile, this says so.
        raise


async def _write(
    results: AsyncIterator[Result], uploads: list[UploadFile], answer: IO[bytes], metrics: Metrics
) -> None:
    problems, remaining = [], iter(uploads)
    async for result in results:
        upload = next(remaining)
        if isinstance(result, CoteaError):
            problems.append(Problem(code=result.code, message=result.message, file=upload.filename))
            result = Failure(error=ErrorView.of(result)).model_dump_json()
        answer.write(b"," * (upload is not uploads[0]) + result.encode())
    metrics.images.labels("predicted").inc(len(uploads) - len(problems))
    metrics.images.labels("unreadable").inc(len(problems))
    if len(problems) == len(uploads):
        message = f"No image could be read. {problems[0].message}"
        raise CoteaError("no_readable_image", message, problems)


def _respond(answer: IO[bytes]) -> Response:
    def chunks() -> Iterator[bytes]:
        with answer:
            answer.seek(0)
            yield from iter(partial(answer.read, _IN_MEMORY), b"")

    if (size := answer.tell()) <= _IN_MEMORY:
        return Response(b"".join(chunks()), media_type="application/json")
    headers = {"Content-Length": str(size)}
    return StreamingResponse(chunks(), headers=headers, media_type="application/json")


@asynccontextmanager
async def _uploads(request: Request) -> AsyncIterator[list[UploadFile]]:
    media_type = request.headers.get("content-type", "").lower()
    if media_type.startswith(("image/", "application/octet-stream")):
        with SpooledTemporaryFile(_IN_MEMORY) as body:
            upload = UploadFile(cast(BinaryIO, body))
            async for chunk in request.stream():
                await upload.write(chunk)
            yield [upload]
    elif media_type.startswith("multipart/form-data"):
        async with _form(request) as form:
            parts = form.multi_items()
            files = [
                part for name, part in parts if name == "file" and isinstance(part, UploadFile)
            ]
            # Ignoring a part would shift the answers, or hide a `model` sent in the wrong place.
            if not files or len(files) < len(parts):
                raise CoteaError("invalid_request", f"Every part must be an image. {_HOW}")
            yield files
    else:
        raise ApiError(415, "unsupported_media_type", _HOW)


@asynccontextmanager
async def _form(request: Request) -> AsyncIterator[FormData]:
    try:
        form = await request.form()
    except HTTPException as error:
        if error.status_code != 400:
            raise
        raise ApiError(400, "bad_request", f"{error.detail} {_HOW}") from None
    try:
        yield form
    finally:
        await form.close()
