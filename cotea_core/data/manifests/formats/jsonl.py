"""JSON Lines with keys of the user's choice, as Hugging Face's `metadata.jsonl`."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from cotea_core.data.files.problems import error_at, problem_at
from cotea_core.data.manifests.columns import column_key, find_columns
from cotea_core.data.manifests.records import Reading, Record
from cotea_core.data.manifests.text import HEAD_LINES, filled_lines
from cotea_core.errors import Problem

JsonRow = tuple[int, dict[str, Any]]
"""A JSON object, after its line number."""


def read_objects(name: str, reading: Reading) -> Iterator[JsonRow | Problem]:
    for count, (line, text) in enumerate(filled_lines(name, reading.area)):
        try:
            value = json.loads(text)
            cause = "The line is not a JSON object."
        except json.JSONDecodeError as error:
            value, cause = None, f"The line is not JSON ({error.msg}, column {error.colno})."
        except (ValueError, RecursionError):
            value, cause = None, "The line has too long a number, or nests too deep."
        if isinstance(value, dict):
            yield line, value
            continue
        cause += " Write one whole object on each line."
        if count == 0:  # Most likely one JSON document, whose every line would be reported.
            raise error_at("invalid_row", cause, name, line)
        yield problem_at("invalid_row", cause, name, line)


def read_json_lines(name: str, reading: Reading) -> Iterator[Record | Problem]:
    rows = read_objects(name, reading)
    head = list(islice(rows, HEAD_LINES))
    objects = [row for row in head if not isinstance(row, Problem)]
    if not objects:
        return
    # A key may be left out where its value is missing, so one object is not enough to go by.
    line, first = objects[0]
    names = list(first)
    for _, values in objects:
        known = set(map(column_key, names))
        names += [key for key in values if column_key(key) not in known]
    columns = find_columns(names, list(first.values()), reading, name, line)
    keys = [None if at is None else names[at] for at in columns]
    for row in chain(head, rows):
        if isinstance(row, Problem):
            yield row
        else:
            image, label, split = (None if key is None else value_of(row[1], key) for key in keys)
            yield reading.record(image, label, split, name, row[0])


def value_of(values: object, key: str) -> Any:
    """The value under any spelling of the key; None if there is none, or no object."""
    if not isinstance(values, dict):
        return None
    if key in values:
        return values[key]
    wanted = column_key(key)
    return next((value for name, value in values.items() if column_key(name) == wanted), None)
