"""A job, from its file and the flags that override it."""

import json
from argparse import Namespace
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cotea_cli.arguments import JOB_FLAGS
from cotea_cli.job_file import STDIN, read_job_file
from cotea_cli.places import anchored, beside
from cotea_core.data.manifest_spec import Manifest
from cotea_core.data.splits import SPLITS, field_of
from cotea_core.errors import CoteaError
from cotea_core.spec import JobSpec
from cotea_jobs.validation import parse

_MANIFEST_FIELDS = frozenset(map(field_of, SPLITS))


def job_of(options: Namespace, may_be_local: bool, teachers_are_paths: bool = False) -> JobSpec:
    """Paths that may be this machine's start from the working folder afterwards."""
    body = read_job_file(options.file) if options.file else {}
    if options.file not in (None, STDIN):
        folder = Path(options.file).parent
        if may_be_local:
            _anchor_paths(body, folder)
        if teachers_are_paths:
            _anchor_teachers(body, folder)
    fields = (*(field for field, _, _ in JOB_FLAGS.values()), "classes", "skip_unreadable")
    flags = {field: value for field in fields if (value := getattr(options, field)) is not None}
    for field, value in flags.items():
        _assign(body, field, value)
    assign_all(body, options.set, flags)
    if not options.file and not {"source", "target"} <= body.keys():
        raise CoteaError("invalid_argument", "Give a job's file, or --source and --target.")
    return parse(JobSpec, body)


def assign_all(
    body: dict[str, Any], assignments: Iterable[tuple[str, str]], given: Iterable[str] = ()
) -> None:
    """A value is JSON if it can be, and otherwise text. None may replace a field in `given`."""
    given = list(given)
    for field, text in assignments:
        for earlier in given:
            if f"{earlier}.".startswith(f"{field}.") or field == f"{earlier}.path":
                message = f"--set {field} would replace the {earlier} that is also given. Drop one."
                raise CoteaError("invalid_argument", message)
        given.append(field)
        try:
            value = json.loads(text)
        except ValueError:
            value = text
        _assign(body, field, value)


def with_manifests(spec: JobSpec, manifests: Mapping[Any, Manifest]) -> JobSpec:
    body = spec.model_dump(exclude_unset=True)
    for split, manifest in manifests.items():
        _assign(body, field_of(split), manifest)
    return parse(JobSpec, body)


def _anchor_paths(body: dict[str, Any], folder: Path) -> None:
    for domain, role in (field.split(".") for field in _MANIFEST_FIELDS):
        if isinstance(body.get(domain), dict) and role in body[domain]:
            body[domain][role] = anchored(body[domain][role], folder)


def _anchor_teachers(body: dict[str, Any], folder: Path) -> None:
    if isinstance(teachers := body.get("teachers"), dict):
        for role, name in teachers.items():
            if name and isinstance(name, str):
                teachers[role] = beside(folder, name)


def _assign(body: dict[str, Any], field: str, value: object) -> None:
    *parents, name = field.split(".")
    for depth, parent in enumerate(parents, 1):
        inner = body.get(parent)
        if isinstance(inner, str) and ".".join(parents[:depth]) in _MANIFEST_FIELDS:
            inner = {"path": inner}
        if inner is not None and not isinstance(inner, dict):
            message = f"{field} cannot be set, as {'.'.join(parents[:depth])} has no fields."
            raise CoteaError("invalid_argument", message)
        body[parent] = inner or {}
        body = body[parent]
    body[name] = value
