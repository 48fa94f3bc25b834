"""From the paths that a manifest lists to files. A file that lists none is no manifest."""

import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

from cotea_core.data.files.access import Area, is_image_name
from cotea_core.data.files.problems import error_at, problem_at
from cotea_core.data.manifests.records import Reader, Reading, Record
from cotea_core.data.manifests.text import HEAD_LINES
from cotea_core.errors import CoteaError, Problem
from cotea_core.schemas import limits

_PATHS_SAMPLED = 50
_ROWS_PER_POLL = 1024
# A line of other cells, read as a list, can end in an image's name too.
_PATH_ALONE = re.compile(r"([A-Za-z][A-Za-z0-9]*:[/\\])?[\w./\\-]+")

Item = TypeVar("Item")


class ListedPaths:
    """One manifest's paths. The relative ones all start from one of `bases`, its own first."""

    def __init__(self, bases: Sequence[str], reading: Reading, usual: Collection[str] = ()) -> None:
        """`usual` are the bases at which the format itself keeps its images."""
        area, options = reading.area, reading.options
        self.bases = [area.name_in_job(options.root)] if options.root else [*dict.fromkeys(bases)]
        self._reading = reading
        self._usual = usual
        self._prefixes = [
            (start.replace("\\", "/").rstrip("/") + "/", area.name_in_job(options.prefixes[start]))
            for start in sorted(options.prefixes, key=len, reverse=True)
        ]

    def resolve(self, listed: Iterable[Record | Problem]) -> Iterator[Record | Problem]:
        """The rows, with names in the area for their paths."""
        rows = deque(self._polling(islice(listed, limits.MAX_MANIFEST_ROWS + 1)))
        base, remote_seen = self._choose_base(rows), False
        while rows:
            if isinstance(row := rows.popleft(), Problem):
                yield row
                continue
            try:
                name = self.name_of(row.image, base)
                # Otherwise a row of totals would add a class.
                if not is_image_name(name) and self._reading.area.find(name) is None:
                    remedy = "Write a path with its extension, or drop it."
                    raise CoteaError("invalid_row", f"{row.image!r} is not a file. {remedy}")
                mask = self.name_of(row.mask, base) if isinstance(row.mask, str) else row.mask
                yield Record(name, row.label, row.split, row.file, row.line, mask)
            except CoteaError as error:
                # One missing prefix would otherwise be reported for every row.
                if not (remote_seen and error.code == "remote_path"):
                    yield problem_at(error.code, error.message, row.file, row.line)
                remote_seen |= error.code == "remote_path"

    def name_of(self, written: str, base: str) -> str:
        """The name in the area of a listed path, which need not exist."""
        area, path = self._reading.area, written.replace("\\", "/")
        for prefix, folder in self._prefixes:
            if path.startswith(prefix):
                return area.name_of(path.removeprefix(prefix).lstrip("/"), folder)
        return area.name_of(written, base)

    def find(self, written: str, base: str) -> Path | None:
        """The listed file, or None if it is missing or may not be read."""
        with suppress(CoteaError):
            return self._reading.area.find(self.name_of(written, base))
        return None

    def any_on_disk(self, paths: Iterable[str]) -> bool:
        """Whether any path exists at the first base. A bucket is not asked, to save requests."""
        base = self.bases[0]
        local = (path for path in self._polling(paths) if not path.startswith("s3://"))
        return not base.startswith("s3://") and any(self.find(path, base) for path in local)

    def _choose_base(self, rows: Iterable[Record | Problem]) -> str:
        """The folder that paths start from: the manifest's own, unless no file is found there."""
        own, *others = self.bases
        fixed = ("/", *(prefix for prefix, _ in self._prefixes))
        relative = [
            path
            for row in (rows if others else ())
            if isinstance(row, Record)
            for path in (row.image, row.mask)
            if isinstance(path, str) and "://" not in path
            if not path.replace("\\", "/").startswith(fixed)
        ]
        sample = relative[:: len(relative) // _PATHS_SAMPLED + 1]
        if not sample or any(self.find(path, own) for path in sample):
            return own
        found = {}
        for base in others:
            found[base] = sum(self.find(path, base) is not None for path in sample)
            if found[base] == len(sample):
                break
        base = max(found, key=found.__getitem__)
        if not found[base] or self.any_on_disk(relative):
            return own
        if base in self._usual and found[base] == sum(found.values()):
            return base
        self._reading.warnings.append(
            f"None of the listed files is found from the folder {own!r}, so they were all read "
            f"from {base!r}. Set `root` to the folder that is meant."
        )
        return base

    def _polling(self, items: Iterable[Item]) -> Iterator[Item]:
        for count, item in enumerate(items):
            if count % _ROWS_PER_POLL == 0:
                self._reading.progress.poll()
            yield item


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
    """Whether a file is binary, which stands in for being an image: the client has no Pillow."""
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
