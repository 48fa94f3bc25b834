"""A job, from its file (JSON, YAML or TOML) and the flags that override it."""

import json
import re
import sys
import tomllib
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from cotea_cli.arguments import JOB_FLAGS
from cotea_cli.inputs.paths import anchor_manifest, resolve_in
from cotea_client.files import cannot_read
from cotea_core.errors import CoteaError
from cotea_core.schemas.manifest import Manifest
from cotea_core.schemas.splits import Split
from cotea_core.spec import JobSpec
from cotea_jobs.schemas.validation import parse

STDIN = "-"

_SUFFIXES = {".json": "JSON", ".yaml": "YAML", ".yml": "YAML", ".toml": "TOML"}
_TOML_LINE = re.compile(r'^\s*(\[[\w."]+\]|[\w."]+\s*=)', re.MULTILINE)
_WINDOWS_PATH = re.compile(r'"[A-Za-z]:\\\w')
_MANIFEST_FIELDS = frozenset(split.field for split in Split)


def job_of(options: Namespace, may_be_local: bool, teachers_are_paths: bool = False) -> JobSpec:
    """The job that a file and the flags give. Its local paths start at the working folder."""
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
    """Applies each `--set`, as JSON or else as text. None may replace a field in `given`."""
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
        _assign(body, split.field, manifest)
    return parse(JobSpec, body)


def read_job_file(name: str) -> dict[str, Any]:
    text = _read_text(name)
    guess = (
        "JSON" if text.lstrip().startswith("{") else "TOML" if _TOML_LINE.search(text) else "YAML"
    )
    language = _SUFFIXES.get(Path(name).suffix.lower(), guess)
    try:
        # To YAML and TOML, a folder named 2024-05-01 is a date.
        body = json.loads(json.dumps(_PARSERS[language](text), default=str))
    except (ValueError, TypeError, RecursionError) as error:
        hint = " Write paths with forward slashes." if _WINDOWS_PATH.search(text) else ""
        raise _invalid(f"The job is not valid {language}: {error}.{hint}") from None
    if not isinstance(body, dict):
        raise _invalid("The job must be a JSON object, or the like, with `source` and `target`.")
    return body


def _read_text(name: str) -> str:
    try:
        content = sys.stdin.buffer.read() if name == STDIN else Path(name).read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise cannot_read(name, error) from None
    except UnicodeError:
        raise _invalid("The job is not Unicode text. Save it as UTF-8.") from None


def _parse_json(text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if key in fields:
                raise ValueError(f"{key!r} is given twice")
            fields[key] = value
        return fields

    return json.loads(text, object_pairs_hook=without_repeats)


def _parse_yaml(text: str) -> Any:
    # Unlike PyYAML, it reads `no` as a word and `1e-3` as a number, and refuses a repeated key.
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe").load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", on line {mark.line + 1}" if mark else ""
        raise ValueError(f"{getattr(error, 'problem', error)}{place}") from None


def _invalid(message: str) -> CoteaError:
    return CoteaError("invalid_job_file", message)


_PARSERS: dict[str, Callable[[str], Any]] = {
    "JSON": _parse_json,
    "YAML": _parse_yaml,
    "TOML": tomllib.loads,
}


def _anchor_paths(body: dict[str, Any], folder: Path) -> None:
    for domain, role in (field.split(".") for field in _MANIFEST_FIELDS):
        if isinstance(body.get(domain), dict) and role in body[domain]:
            body[domain][role] = anchor_manifest(body[domain][role], folder)


def _anchor_teachers(body: dict[str, Any], folder: Path) -> None:
    if isinstance(teachers := body.get("teachers"), dict):
        for role, name in teachers.items():
            if name and isinstance(name, str):
                teachers[role] = resolve_in(folder, name)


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
