from typing import Annotated

from fastapi import APIRouter, Path

from cotea_api.dependencies import PAGE_SIZE, BackendDep, Limit, Offset
from cotea_jobs import models
from cotea_jobs.garbage import collect_garbage
from cotea_jobs.views import DEFAULT_ALIAS, ModelView, Page

router = APIRouter(prefix="/models", tags=["models"])

ModelName = Annotated[str, Path(description="An id or alias.", examples=[DEFAULT_ALIAS])]


@router.get("")
def list_models(
    backend: BackendDep, limit: Limit = PAGE_SIZE, offset: Offset = 0
) -> Page[ModelView]:
    """Newest first."""
    with backend.database.read() as session:
        return models.list_models(session, limit, offset)


@router.get("/{model}")
def get_model(model: ModelName, backend: BackendDep) -> ModelView:
    with backend.database.read() as session:
        return models.describe_model(models.find_model(session, model))


@router.delete("/{model}", status_code=204)
def delete_model(model: str, backend: BackendDep) -> None:
    """Refused while an alias, or an unfinished job or evaluation, needs the model."""
    with backend.database.write() as session:
        models.delete_model(session, model)
    collect_garbage(backend.database, backend.store)
