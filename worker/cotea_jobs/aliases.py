"""Names that point to models."""

from sqlalchemy import case, select, update
from sqlalchemy.orm import Session

from cotea_core.errors import CoteaError
from cotea_jobs.database import page, upsert
from cotea_jobs.errors import Conflict, NotFound
from cotea_jobs.models import find_model
from cotea_jobs.tables import NAME, Alias, is_model_id
from cotea_jobs.views import AliasView, Page


def list_aliases(session: Session, limit: int, offset: int) -> Page[AliasView]:
    aliases, total = page(session, select(Alias).order_by(Alias.name), limit, offset)
    return Page(items=list(map(_describe, aliases)), total=total)


def set_alias(session: Session, name: str, model_name: str) -> AliasView:
    if not NAME.fullmatch(name) or is_model_id(name):
        raise CoteaError(
            "invalid_alias",
            "An alias has up to 64 letters, digits, dots, dashes and underscores. "
            "It starts with a letter or digit, and not with `model_`, as ids do.",
        )
    model = find_model(session, model_name, lock=True)
    # A repeated call must not cost the way back.
    previous = case((Alias.model_id == model.id, Alias.previous_id), else_=Alias.model_id)
    moved = {"model_id": model.id, "previous_id": previous}
    alias = upsert(session, Alias).values(name=name, model_id=model.id)
    session.execute(alias.on_conflict_do_update(index_elements=["name"], set_=moved))
    session.expire_all()
    return _describe(_find(session, name))


def roll_back_alias(session: Session, name: str) -> AliasView:
    # In one statement, so that no other move comes between reading and writing.
    swap = (
        update(Alias)
        .where(Alias.name == _find(session, name).name, Alias.previous_id.is_not(None))
        .values(model_id=Alias.previous_id, previous_id=Alias.model_id)
        .returning(Alias.model_id, Alias.previous_id)
    )
    moved = session.execute(swap, execution_options={"synchronize_session": False}).first()
    if moved is None:
        raise Conflict(
            "no_previous_model",
            "The alias has pointed to no other model, or that one was deleted. "
            f"Choose a model with PUT /aliases/{name}.",
        )
    return AliasView(name=name, model=moved.model_id, previous=moved.previous_id)


def delete_alias(session: Session, name: str) -> None:
    session.delete(_find(session, name))


def _find(session: Session, name: str) -> Alias:
    if NAME.fullmatch(name) and (alias := session.get(Alias, name)):
        return alias
    raise NotFound("alias_not_found", f"There is no alias {name!r}. GET /aliases lists them.")


def _describe(alias: Alias) -> AliasView:
    return AliasView(name=alias.name, model=alias.model_id, previous=alias.previous_id)
