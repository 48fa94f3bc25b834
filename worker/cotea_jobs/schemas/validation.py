"""Rewrites pydantic's errors so that they name fields as the user wrote them."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from cotea_core.errors import CoteaError, Problem

Body = TypeVar("Body", bound=BaseModel)

_MOST_PROBLEMS = 50
_PROBLEMS_IN_MESSAGE = 3
_CODES = {"missing": "missing_field", "extra_forbidden": "unknown_field"}
_MESSAGES = {
    "missing": "This field is required",
    "extra_forbidden": "There is no such field; check its spelling against /docs",
}


def parse(schema: type[Body], body: object) -> Body:
    """Validates a body, and refuses a bad one in the words that the API would use."""
    try:
        return schema.model_validate(body)
    except ValidationError as invalid:
        errors = [error | {"loc": ("body", *error["loc"])} for error in invalid.errors()]
        raise describe_invalid_request(errors, body) from None


def describe_invalid_request(errors: Sequence[Any], body: object) -> CoteaError:
    """One error for all of pydantic's. Each `loc` starts with a place, such as `body`."""
    problems: dict[str, Problem] = {}
    for error in errors[:_MOST_PROBLEMS]:
        kind, (place, *path) = error["type"], error["loc"]
        if kind == "json_invalid":
            cause = f"{error['ctx']['error']}, at character {path[0]}"
            return CoteaError("invalid_json", f"The body is not valid JSON: {cause}.")
        if place == "body" and not path and not isinstance(body, dict):
            return CoteaError(
                "invalid_json", "Send a JSON object, with `Content-Type: application/json`."
            )
        if place == "body":
            path = _without_union_branches(path, body, is_missing=kind == "missing")
        field = ".".join(map(str, path))
        message = _MESSAGES.get(kind) or error["msg"].removeprefix("Value error, ").rstrip(".")
        if field in problems:  # Each branch of a union has its say.
            other = message.removeprefix("Input should be ")
            message = f"{problems[field].message.rstrip('.')}, or {other}"
        code = _CODES.get(kind, "invalid_value")
        problems[field] = Problem(code=code, message=f"{message}.", field=field or None)

    listed = list(problems.values())
    summary = [f"{p.field or 'body'}: {p.message}" for p in listed[:_PROBLEMS_IN_MESSAGE]]
    if len(listed) > _PROBLEMS_IN_MESSAGE:
        summary.append("`problems` has more.")
    return CoteaError("invalid_request", " ".join(summary), listed)


def _without_union_branches(
    path: Sequence[str | int], value: Any, *, is_missing: bool
) -> list[str | int]:
    """The path without the type names that pydantic adds, which are the parts the body lacks."""
    kept: list[str | int] = []
    for part in path[:-1] if is_missing else path:
        is_key = isinstance(value, dict) and part in value
        if is_key or (isinstance(value, list) and isinstance(part, int)):
            value = value[part]
            kept.append(part)
    return [*kept, path[-1]] if is_missing else kept
