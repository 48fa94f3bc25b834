"""Telling a manifest from any other file, before a message can quote what it holds."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from cotea_core.data.access import Area
from cotea_core.data.filenames import is_image_name
from cotea_core.data.problems import error_at
from cotea_core.data.readers.paths import ListedPaths
from cotea_core.data.readers.records import Reader, Reading, Record
from cotea_core.data.readers.text import HEAD_LINES
from cotea_core.errors import CoteaError, Problem

# A line of other cells, read as a list, can end in an image's name too.
_PATH_ALONE = re.compile(r"([A-Za-z][A-Za-z0-9]*:[/\\])?[\w./\\-]+")


def require_manifest(name: str, reader: Reader, paths: ListedPaths, reading: Reading) -> None:
    """Raises unless half of the file's first rows name images, and one listed image exists."""

    def exists(row: Record) -> bool:
        files = filter(None, (paths.find(row.image, base) for base in paths.bases))
        return any(is_image_name(row.image) or _is_binary(file) for file in files)

    # A mistyped `image_column` in a real manifest deserves the message that lists its columns.
    for column in dict.fromkeys([reading.options.image_column, None]):
        head, rest = _first_rows(name, reader, reading, column)
        records = [row for row in head if isinstance(row, Record)]
        images = [row for row in records if is_image_name(row.image) or exists(row)]
        if images and 2 * len(images) >= len(head):
            later = (row.image for row in rest if isinstance(row, Record))
            if any(map(exists, images)) or paths.any_on_disk(filter(is_image_name, later)):
                return
            raise _nothing_found(images[0], paths, reading.area)
    cause = (
        "Not a manifest: it lists no images, or few. Give a folder of images, or a file with an "
        "image's path and extension in each row. If this is one, check `format` and `image_column`."
    )
    raise error_at("no_images", cause, name)


def _is_binary(file: Path) -> bool:
    """Stands for "is an image" where the name does not tell, since the client has no Pillow."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return b"\0" in stream.read(1024)


def _first_rows(
    name: str, reader: Reader, reading: Reading, column: str | None
) -> tuple[list[Record | Problem], Iterator[Record | Problem]]:
    """The first rows and the rest, without labels. No error that this raises quotes the file."""
    options = reading.options.model_copy(update={"image_column": column})
    unlabelled = replace(reading, options=options, labelled=False, complete=False, warnings=[])
    try:
        rows = reader(name, unlabelled)
        return list(islice(rows, HEAD_LINES)), rows
    except CoteaError as error:
        if error.code != "unknown_column":
            raise
        return [], iter(())


def _nothing_found(first: Record, paths: ListedPaths, area: Area) -> CoteaError:
    base = paths.bases[0]
    code, reason = "missing_file", "Check the paths, or set `root` or `prefixes`."
    if is_shown := bool(_PATH_ALONE.fullmatch(first.image)):
        reason = f"The first is {first.image!r}. {reason}"
    try:
        area.locate(paths.name_of(first.image, base))
    except CoteaError as error:
        if error.code != code:
            code, reason = error.code, error.message if is_shown else reason
    cause = f"None of the images that it lists is found from the folder {base!r}. {reason}"
    return error_at(code, cause, first.file, first.line)
