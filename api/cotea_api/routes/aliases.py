from typing import Annotated

from fastapi import APIRouter, Path

from cotea_api.dependencies import PAGE_SIZE, BackendDep, Limit, Offset
from cotea_jobs.resources import models
from cotea_jobs.schemas.bodies import AliasMove, AliasTarget, AliasView, Page

router = APIRouter(prefix="/aliases", tags=["models"])

AliasName = Annotated[str, Path(examples=["production"])]


@router.get("")
def list_aliases(
    backend: BackendDep, limit: Limit = PAGE_SIZE, offset: Offset = 0
) -> Page[AliasView]:
    """Lists the aliases, sorted by name."""
    with backend.database.read() as session:
        return models.list_aliases(session, limit, offset)


@router.put("/{name}")
def set_alias(name: AliasName, target: AliasTarget, backend: BackendDep) -> AliasView:
    """Creates or moves an alias. Requests that name no model go to the alias `default`."""
    with backend.database.using_reserve(), backend.database.write() as session:
        return models.set_alias(session, name, target)


@router.post("/{name}/rollback")
def roll_back_alias(
    name: AliasName, backend: BackendDep, move: AliasMove | None = None
) -> AliasView:
    """Moves the alias to its `previous` model. A second call undoes the first."""
    with backend.database.using_reserve(), backend.database.write() as session:
        return models.roll_back_alias(session, name, move or AliasMove())


@router.delete("/{name}", status_code=204)
def delete_alias(name: AliasName, backend: BackendDep) -> None:
    with backend.database.using_reserve(), backend.database.write() as session:
        models.delete_alias(session, name)
