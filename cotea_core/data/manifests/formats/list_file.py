"""`path label` lists and bare path lists, as the adaptation benchmarks publish them."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from cotea_core.data.files.access import is_image_name
from cotea_core.data.files.problems import problem_at
from cotea_core.data.manifests.records import Reading, Record
from cotea_core.data.manifests.text import HEAD_LINES, filled_lines
from cotea_core.errors import Problem

_WORD = re.compile(r"\S+")
_NUMBERS = re.compile(r"[0-9]+([\s,]+[0-9]+)+")


def read_list(name: str, reading: Reading) -> Iterator[Record | Problem]:
    rows = (
        (line, *reading.annotations.split_line(text))
        for line, text in filled_lines(name, reading.area)
        if not text.startswith("# ")
    )
    head = list(islice(rows, HEAD_LINES))
    first_line = next((line for line, image, _ in head if is_image_name(image)), 0)
    for line, image, label in chain(head, rows):
        if line < first_line:
            reading.warn_of_title(name, line)
        elif reading.labelled and _NUMBERS.fullmatch(label):
            cause = f"{label!r} is several numbers. Follow each path with one label."
            yield problem_at("multi_label", cause, name, line)
        elif not image.startswith("#") or is_image_name(image):
            yield reading.record(image, label, None, name, line)


def split_line(text: str) -> tuple[str, str]:
    """The path and the label, either of which may hold spaces."""
    if text.startswith('"') and text.count('"') > 1:  # as Windows copies a path
        path, _, label = text[1:].partition('"')
        return path, label.strip().strip('"')
    if is_image_name(text):
        return text, ""
    path, *last = text.rsplit(maxsplit=1)
    if not is_image_name(path):
        for word in _WORD.finditer(text):
            if is_image_name(word[0]):
                return text[: word.end()], text[word.end() :].strip().strip('"')
    return (path, last[0].strip('"')) if last else (text, "")


def split_pair(text: str) -> tuple[str, str]:
    """The image's path and the mask's, either of which may hold spaces."""
    if not text.startswith('"'):
        for word in _WORD.finditer(text):
            if is_image_name(word[0]):
                return text[: word.end()], text[word.end() :].strip().strip('"')
    return split_line(text)
