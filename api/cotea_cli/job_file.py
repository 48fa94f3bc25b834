"""A job's file: JSON, YAML or TOML, in whichever Unicode its editor saved."""

import json
import re
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cotea_client.files import cannot_read
from cotea_core.errors import CoteaError

STDIN = "-"

_SUFFIXES = {".json": "JSON", ".yaml": "YAML", ".yml": "YAML", ".toml": "TOML"}
_TOML_LINE = re.compile(r'^\s*(\[[\w."]+\]|[\w."]+\s*=)', re.MULTILINE)
_WINDOWS_PATH = re.compile(r'"[A-Za-z]:\\\w')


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
