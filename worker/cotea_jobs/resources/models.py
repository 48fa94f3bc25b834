"""Stored models, and the aliases that point to them."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session, selectinload

from cotea_core.errors import CoteaError
from cotea_core.schemas.bundle import read_bundle_info
from cotea_jobs.backend import Backend
from cotea_jobs.db.database import lock_table, now, page, upsert
from cotea_jobs.db.tables import LIVE_JOBS, NAME, Alias, Model, is_model_id, new_id
from cotea_jobs.errors import Conflict, NotFound
from cotea_jobs.resources.garbage import discard, storing
from cotea_jobs.schemas.bodies import (
    DEFAULT_ALIAS,
    NO_MODEL,
    AliasMove,
    AliasTarget,
    AliasView,
    Headline,
    ModelInfo,
    ModelView,
    Page,
)

# Built once, since every prediction runs it.
_ALIASED = select(Alias.model_id).where(Alias.name == bindparam("name")).scalar_subquery()
_LOCATE = select(Model.id, Model.bundle_key).where(
    Model.id == func.coalesce(_ALIASED, bindparam("name"))
)
_NEWEST_FIRST = select(Model).order_by(Model.created_at.desc(), Model.id)


class StoredModel(NamedTuple):
    id: str
    bundle_key: str


def locate_model(session: Session, name: str) -> StoredModel:
    """The id and bundle key of the model with this id or alias, in one query."""
    if NAME.fullmatch(name) and (
        row := session.connection().execute(_LOCATE, {"name": name}).first()
    ):
        return StoredModel(*row)
    raise _not_found(session, name)


def find_model(session: Session, name: str, *, lock: bool = False) -> Model:
    """Finds a model by id or alias. With `lock`, it cannot be deleted during the transaction."""
    model = session.get(Model, locate_model(session, name).id, with_for_update=lock or None)
    if model is None:
        raise _not_found(session, name)
    return model


def _not_found(session: Session, name: str) -> NotFound:
    remedy = "GET /models lists them."
    if name == DEFAULT_ALIAS:
        remedy = "The next model that is not rejected gets it, or set it with PUT /aliases/default."
        newest = session.scalar(_NEWEST_FIRST.limit(1))
        if newest and describe_model(newest).decision == "reject":
            remedy = f"{newest.id} was rejected, and its job's report says why. {remedy}"
    return NotFound("model_not_found", f"No model has the id or alias {name!r}. {remedy}")


def describe_model(model: Model) -> ModelView:
    aliases = [alias.name for alias in model.aliases]
    row = {"id": model.id, "name": model.name, "job": model.job_id, "created_at": model.created_at}
    return ModelView.model_validate(model.info | row | {"aliases": aliases})


def inspect_bundle(folder: Path) -> ModelInfo:
    info = read_bundle_info(folder)
    headline: dict[str, Any] = {}
    for field in Headline.model_fields.keys() & info.provenance.keys():
        # Anyone may have written it, and one bad field must not hide a rejection.
        with suppress(ValidationError):
            valid = Headline.model_validate({field: info.provenance[field]})
            headline |= {name: value for name, value in valid if value is not None}
    return ModelInfo(
        **headline,
        precision=info.served.precision,
        task=info.task,
        classes=info.classes,
        coding=info.coding,
        backbone=info.backbone,
        input_size=info.architecture.input_size,
        size_bytes=sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()),
        provenance=info.provenance,
    )


def list_models(session: Session, limit: int, offset: int) -> Page[ModelView]:
    models, total = page(session, _NEWEST_FIRST.options(selectinload(Model.aliases)), limit, offset)
    bulky = {"coding": None, "provenance": None}
    items = [describe_model(model).model_copy(update=bulky) for model in models]
    return Page(items=items, total=total)


def add_model(session: Session, model: Model, info: ModelInfo) -> Model:
    """Registers a model. It becomes the default if there is none, unless it was rejected."""
    model.id, model.created_at = new_id("model"), now(session)
    model.info = json.loads(info.model_dump_json())  # That turns NaN, which JSON lacks, into null.
    session.add(model)
    session.flush()
    if info.decision != "reject":
        default = upsert(session, Alias).values(name=DEFAULT_ALIAS, model_id=model.id)
        session.execute(default.on_conflict_do_nothing())
    return model


def import_model(backend: Backend, bundle: Path, name: str | None) -> ModelView:
    """Stores a bundle that is known to load."""
    info, key = inspect_bundle(bundle), f"models/{new_id('import')}"
    with storing(backend.database, backend.store, key, bundle) as session:
        return describe_model(add_model(session, Model(bundle_key=key, name=name), info))


def delete_model(session: Session, name: str, force: bool = False) -> None:
    """Deletes an unused model. One that an alias could be rolled back to needs `force`."""
    lock_table(session, Alias)
    model = find_model(session, name, lock=True)
    if model.aliases:
        alias = model.aliases[0].name
        raise Conflict(
            "model_in_use",
            f"The alias {alias!r} points to this model. "
            f"First move it with PUT /aliases/{alias}, or remove it with DELETE /aliases/{alias}.",
        )
    for job in session.scalars(LIVE_JOBS):
        if model.id in job.models:
            raise Conflict(
                "model_in_use", f"{job.id} uses this model. Wait for it to end, or cancel it."
            )
    needed_by = session.scalar(select(Alias.name).where(Alias.previous_id == model.id).limit(1))
    if needed_by and not force:
        raise Conflict(
            "needed_for_rollback",
            f"A rollback of the alias {needed_by!r} would return to this model. To give that up, "
            "force the deletion: `?force=true` in the API, `--force` in the command.",
        )
    discard(session, model.bundle_key)
    discard(session, model.onnx_key)
    session.delete(model)


def list_aliases(session: Session, limit: int, offset: int) -> Page[AliasView]:
    aliases, total = page(session, select(Alias).order_by(Alias.name), limit, offset)
    return Page(items=list(map(_describe_alias, aliases)), total=total)


def set_alias(session: Session, name: str, target: AliasTarget) -> AliasView:
    if not NAME.fullmatch(name) or is_model_id(name):
        raise CoteaError(
            "invalid_alias",
            "An alias has up to 64 letters, digits, dots, dashes and underscores. "
            "It starts with a letter or digit, and not with `model_`, as ids do.",
        )
    lock_table(session, Alias)
    alias = session.get(Alias, name) or Alias(name=name)
    _refuse_if_moved(alias, target.expected)
    return _move_alias(session, alias, find_model(session, target.model), target.force)


def roll_back_alias(session: Session, name: str, move: AliasMove) -> AliasView:
    lock_table(session, Alias)
    alias = _find_alias(session, name)
    _refuse_if_moved(alias, move.expected)
    if alias.previous_id is None:
        raise Conflict(
            "no_previous_model",
            "The alias has pointed to no other model, or that one was deleted. "
            f"Choose a model with PUT /aliases/{name}.",
        )
    return _move_alias(session, alias, find_model(session, alias.previous_id), move.force)


def delete_alias(session: Session, name: str) -> None:
    lock_table(session, Alias)
    session.delete(_find_alias(session, name))


def _refuse_if_moved(alias: Alias, expected: str | None) -> None:
    if expected not in (None, alias.model_id or NO_MODEL):
        state = f"points to {alias.model_id}" if alias.model_id else "does not exist"
        raise Conflict(
            "alias_moved",
            f"The alias {alias.name!r} now {state}, which is not what was expected, so nothing "
            "was changed. Look at the alias again before you move it.",
        )


def _move_alias(session: Session, alias: Alias, model: Model, force: bool) -> AliasView:
    if describe_model(model).decision == "reject" and not force:
        raise Conflict(
            "model_rejected",
            f"{model.id} was rejected, and its job's report says why. To point {alias.name!r} to "
            'it anyway, force the move: `"force": true` in the API, `--force` in the command.',
        )
    if alias.model_id != model.id:  # A repeated call must not cost the way back.
        alias.previous_id, alias.model_id = alias.model_id, model.id
    session.add(alias)
    return _describe_alias(alias)


def _find_alias(session: Session, name: str) -> Alias:
    if NAME.fullmatch(name) and (alias := session.get(Alias, name)):
        return alias
    raise NotFound("alias_not_found", f"There is no alias {name!r}. GET /aliases lists them.")


def _describe_alias(alias: Alias) -> AliasView:
    return AliasView(name=alias.name, model=alias.model_id, previous=alias.previous_id)
