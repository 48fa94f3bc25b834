"""From the paths that a manifest lists to the files that they mean."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

from cotea_core.data import limits
from cotea_core.data.filenames import is_image_name
from cotea_core.data.problems import problem_at
from cotea_core.data.readers.records import Reading, Record
from cotea_core.errors import CoteaError, Problem

_PATHS_SAMPLED = 50
_ROWS_PER_TICK = 1024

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
        rows = deque(self._ticking(islice(listed, limits.MAX_MANIFEST_ROWS + 1)))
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
        """Whether one lies at the first base. A bucket is not asked: each path costs a request."""
        base = self.bases[0]
        local = (path for path in self._ticking(paths) if not path.startswith("s3://"))
        return not base.startswith("s3://") and any(self.find(path, base) for path in local)

    def _choose_base(self, rows: Iterable[Record | Problem]) -> str:
        """Another folder can hold other files of the same names, so it is the last resort."""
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

    def _ticking(self, items: Iterable[Item]) -> Iterator[Item]:
        for count, item in enumerate(items):
            if count % _ROWS_PER_TICK == 0:
                self._reading.tick()
            yield item
