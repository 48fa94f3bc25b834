"""Names that point to models."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from cotea_core.errors import CoteaError
from cotea_jobs.database import lock_table, page
from cotea_jobs.errors import Conflict, NotFound
from cotea_jobs.models import describe_model, find_model
from cotea_jobs.requests import NO_MODEL, AliasMove, AliasTarget
from cotea_jobs.tables import NAME, Alias, Model, is_model_id
from cotea_jobs.views import AliasView, Page


def list_aliases(session: Session, limit: int, offset: int) -> Page[AliasView]:
    aliases, total = page(session, select(Alias).order_by(Alias.name), limit, offset)
    return Page(items=list(map(_describe, aliases)), total=total)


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
    return _point(session, alias, find_model(session, target.model), target.force)


def roll_back_alias(session: Session, name: str, move: AliasMove) -> AliasView:
    lock_table(session, Alias)
    alias = _find(session, name)
    _refuse_if_moved(alias, move.expected)
    if alias.previous_id is None:
        raise Conflict(
            "no_previous_model",
            "The alias has pointed to no other model, or that one was deleted. "
            f"Choose a model with PUT /aliases/{name}.",
        )
    return _point(session, alias, find_model(session, alias.previous_id), move.force)


def delete_alias(session: Session, name: str) -> None:
    lock_table(session, Alias)
    session.delete(_find(session, name))


def _refuse_if_moved(alias: Alias, expected: str | None) -> None:
    if expected not in (None, alias.model_id or NO_MODEL):
        state = f"points to {alias.model_id}" if alias.model_id else "does not exist"
        raise Conflict(
            "alias_moved",
            f"The alias {alias.name!r} now {state}, which is not what was expected, so nothing "
            "was changed. Look at the alias again before you move it.",
        )


def _point(session: Session, alias: Alias, model: Model, force: bool) -> AliasView:
    if describe_model(model).decision == "reject" and not force:
        raise Conflict(
            "model_rejected",
            f"{model.id} was rejected, and its job's report says why. To point {alias.name!r} to "
            'it anyway, force the move: `"force": true` in the API, `--force` in the command.',
        )
    if alias.model_id != model.id:  # A repeated call must not cost the way back.
        alias.previous_id, alias.model_id = alias.model_id, model.id
    session.add(alias)
    return _describe(alias)


def _find(session: Session, name: str) -> Alias:
    if NAME.fullmatch(name) and (alias := session.get(Alias, name)):
        return alias
    raise NotFound("alias_not_found", f"There is no alias {name!r}. GET /aliases lists them.")


def _describe(alias: Alias) -> AliasView:
    return AliasView(name=alias.name, model=alias.model_id, previous=alias.previous_id)
