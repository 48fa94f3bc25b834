"""A manifest's lines."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TextIO

from cotea_core.data.files.access import Area
from cotea_core.data.files.problems import error_at
from cotea_core.errors import CoteaError
from cotea_core.schemas import limits

# How many lines are enough to tell a manifest's format, and to get past its title.
HEAD_LINES = 100

_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")


def read_lines(name: str, area: Area) -> Iterator[str]:
    """Yields every line of a text file, with its ending."""
    with _open(name, area, limits.MAX_MANIFEST_BYTES) as file:
        lines = iter(partial(file.readline, limits.MAX_LINE_CHARACTERS + 1), "")
        for number, line in enumerate(lines, 1):
            _check_line(line, name, number)
            yield line


def read_start(name: str, area: Area) -> str:
    with _open(name, area, limits.MAX_MANIFEST_BYTES) as file:
        return file.read(limits.MAX_LINE_CHARACTERS)


def read_document(name: str, area: Area) -> Any:
    """Parses a file that is one JSON value."""
    with _open(name, area, limits.MAX_DOCUMENT_BYTES) as file:
        text = file.read()
    _check_encoding(text, name, None)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"It is not JSON ({error.msg}, column {error.colno}). Export it again."
        raise error_at("invalid_row", cause, name, error.lineno) from None
    except (ValueError, RecursionError):
        raise error_at(
            "invalid_row", "It has too long a number, or nests too deep.", name
        ) from None


@contextmanager
def _open(name: str, area: Area, max_bytes: int) -> Iterator[TextIO]:
    try:
        path = area.locate(name)
    except CoteaError as error:
        raise error_at(error.code, error.message, name) from None
    if not path.is_file():
        raise error_at("unreadable_manifest", "Not a file. Check the path.", name)
    if path.stat().st_size > max_bytes:
        cause = f"It has more than {max_bytes:,} bytes. Use a sample of its rows."
        raise error_at("manifest_too_large", cause, name)
    try:
        # Bad bytes are let through and found below, where their line is known.
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            yield file
    except OSError as error:
        cause = f"The file cannot be opened: {error.strerror}."
        raise error_at("unreadable_manifest", cause, name) from error


def filled_lines(name: str, area: Area) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    for number, line in enumerate(read_lines(name, area), 1):
        if text := line.strip():
            yield number, text


def _check_encoding(text: str, name: str, number: int | None) -> None:
    if ("\0" in text or not text.isascii()) and _NOT_UTF8.search(text):
        cause = "The text is not UTF-8. Save it as UTF-8 (in Excel, as 'CSV UTF-8')."
        raise error_at("not_utf8", cause, name, number)


def _check_line(line: str, name: str, number: int) -> None:
    _check_encoding(line, name, number)
    if len(line) > limits.MAX_LINE_CHARACTERS:
        cause = f"It has more than {limits.MAX_LINE_CHARACTERS:,} characters. Write a row a line."
        raise error_at("line_too_long", cause, name, number)
    if number > 2 * limits.MAX_MANIFEST_ROWS + HEAD_LINES:  # A blank line may follow each row.
        cause = f"A manifest may have {limits.MAX_MANIFEST_ROWS:,} rows. Use a sample of them."
        raise error_at("too_many_rows", cause, name, number)
