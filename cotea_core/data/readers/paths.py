"""From the paths that a manifest lists to the files that they mean."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from cotea_core.data.filenames import is_image_name
from cotea_core.data.problems import problem_at
from cotea_core.data.readers.records import Reading, Record
from cotea_core.errors import CoteaError, Problem

_ROWS_SAMPLED = 50


def resolve_paths(
    rows: Iterable[Record | Problem], bases: list[str], reading: Reading
) -> Iterator[Record | Problem]:
    """All relative paths start from one folder: the first of `bases` that has the most of them."""
    area, options = reading.area, reading.options
    prefixes = [
        (prefix.replace("\\", "/").rstrip("/") + "/", area.name_in_job(options.prefixes[prefix]))
        for prefix in sorted(options.prefixes, key=len, reverse=True)
    ]

    def name_of(written: str, base: str) -> str:
        path = written.replace("\\", "/")
        for prefix, folder in prefixes:
            if path.startswith(prefix):
                return area.name_of(path.removeprefix(prefix).lstrip("/"), folder)
        return area.name_of(written, base)

    def exists(row: Record | Problem, base: str) -> bool:
        with suppress(CoteaError):
            return isinstance(row, Record) and area.find(name_of(row.image, base)) is not None
        return False

    rows = iter(rows)
    sample = list(islice(rows, _ROWS_SAMPLED))
    if options.root:
        bases = [area.name_in_job(options.root)]
    found = {}
    for base in dict.fromkeys(bases):
        found[base] = sum(exists(row, base) for row in sample)
        if found[base] == len(sample):
            break
    base = max(found, key=found.__getitem__)
    remote_seen = False
    for row in chain(sample, rows):
        if isinstance(row, Problem):
            yield row
            continue
        try:
            name = name_of(row.image, base)
            # Otherwise a row of totals would add a class.
            if not is_image_name(name) and area.find(name) is None:
                cause = f"{row.image!r} is not a file. Write a path with its extension, or drop it."
                raise CoteaError("invalid_row", cause)
            mask = name_of(row.mask, base) if isinstance(row.mask, str) else row.mask
            yield Record(name, row.label, row.split, row.file, row.line, mask)
        except CoteaError as error:
            # One missing prefix would otherwise be reported for every row.
            if not (remote_seen and error.code == "remote_path"):
                yield problem_at(error.code, error.message, row.file, row.line)
            remote_seen |= error.code == "remote_path"
