import pathlib
from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from cotea_api.dependencies import PAGE_SIZE, BackendDep, Limit, LimitersDep, Name, Offset
from cotea_api.files.model_files import import_bundle, store_onnx, unless_deleted
from cotea_api.files.transfers import BYTES, FILE_BODY, ZIP, DownloadDep, answers_with, received
from cotea_core.inference.bundle_zip import pack_bundle
from cotea_jobs.backend import Backend
from cotea_jobs.db.tables import Model
from cotea_jobs.errors import ArtifactMissing
from cotea_jobs.resources import models
from cotea_jobs.resources.garbage import deleting
from cotea_jobs.schemas.bodies import (
    DEFAULT_ALIAS,
    AliasMove,
    AliasTarget,
    AliasView,
    ModelView,
    Page,
)

router = APIRouter(prefix="/models", tags=["models"])
alias_router = APIRouter(prefix="/aliases", tags=["models"])

ModelName = Annotated[str, Path(description="A model's id or alias.", examples=[DEFAULT_ALIAS])]
AliasName = Annotated[str, Path(examples=["production"])]


@router.post("", status_code=201, openapi_extra=FILE_BODY)
async def import_model(
    request: Request,
    response: Response,
    backend: BackendDep,
    limiters: LimitersDep,
    name: Name = None,
) -> ModelView:
    """Imports the body, a bundle's zip. Unless rejected, it becomes `default` if none is."""
    with limiters.conversions.admit():
        async with received(request, backend.settings.home) as archive:
            model = await limiters.conversions.run(partial(import_bundle, backend, archive, name))
    response.headers["Location"] = f"/models/{model.id}"
    return model


@router.get("")
def list_models(
    backend: BackendDep, limit: Limit = PAGE_SIZE, offset: Offset = 0
) -> Page[ModelView]:
    """Lists the models, newest first, without their `coding` and `provenance`."""
    with backend.database.read() as session:
        return models.list_models(session, limit, offset)


@router.get("/{model}")
def get_model(model: ModelName, backend: BackendDep) -> ModelView:
    with backend.database.read() as session:
        return models.describe_model(models.find_model(session, model))


@router.get("/{model}/bundle", **answers_with(ZIP))
async def download_bundle(model: ModelName, backend: BackendDep, download: DownloadDep) -> Response:
    """The model as a zip, to predict with offline or to import into another server."""

    def pack() -> tuple[pathlib.Path, str]:
        found, file = _find(backend, model), download.new_file()
        with unless_deleted(backend.database, found.id):
            pack_bundle(download.artifact(found.bundle_key), file)
        return file, f"{found.id}.zip"

    return await download.send(pack, ZIP)


@router.get("/{model}/onnx", **answers_with(BYTES))
async def download_onnx(
    model: ModelName, backend: BackendDep, limiters: LimitersDep, download: DownloadDep
) -> Response:
    """The model as ONNX, with its preprocessing and labels. The first request waits for it."""
    found = await download.run(partial(_find, backend, model))

    def fetch() -> tuple[pathlib.Path, str]:
        with unless_deleted(backend.database, found.id):
            return download.keep(download.artifact(found.onnx_key)), f"{found.id}.onnx"

    with suppress(ArtifactMissing):
        return await download.send(fetch, BYTES)
    with limiters.conversions.admit():
        await limiters.conversions.run(partial(store_onnx, backend, found))
    return await download.send(fetch, BYTES)


@router.delete("/{model}", status_code=204)
def delete_model(
    model: str,
    backend: BackendDep,
    force: Annotated[bool, Query(description="Delete even an alias's `previous` model.")] = False,
) -> None:
    """Deletes a model, unless an alias or an unfinished job or evaluation needs it."""
    with deleting(backend) as session:
        models.delete_model(session, model, force)


@alias_router.get("")
def list_aliases(
    backend: BackendDep, limit: Limit = PAGE_SIZE, offset: Offset = 0
) -> Page[AliasView]:
    """Lists the aliases, sorted by name."""
    with backend.database.read() as session:
        return models.list_aliases(session, limit, offset)


@alias_router.put("/{name}")
def set_alias(name: AliasName, target: AliasTarget, backend: BackendDep) -> AliasView:
    """Creates or moves an alias. Requests that name no model go to the alias `default`."""
    with backend.database.write_even_if_full() as session:
        return models.set_alias(session, name, target)


@alias_router.post("/{name}/rollback")
def roll_back_alias(
    name: AliasName, backend: BackendDep, move: AliasMove | None = None
) -> AliasView:
    """Moves the alias to its `previous` model. A second call undoes the first."""
    with backend.database.write_even_if_full() as session:
        return models.roll_back_alias(session, name, move or AliasMove())


@alias_router.delete("/{name}", status_code=204)
def delete_alias(name: AliasName, backend: BackendDep) -> None:
    with backend.database.write_even_if_full() as session:
        models.delete_alias(session, name)


def _find(backend: Backend, name: str) -> Model:
    with backend.database.read() as session:
        return models.find_model(session, name)
