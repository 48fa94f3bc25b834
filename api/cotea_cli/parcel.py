"""The files on this machine that some manifests need, laid out as one upload."""

# A Path for each of a million files would take longer than sending them.
# ruff: noqa: PTH100, PTH109, PTH110, PTH112, PTH117, PTH120, PTH206

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cotea_cli.places import with_paths
from cotea_client.files import files_under
from cotea_core.data.access import Area, DataAccess
from cotea_core.data.filenames import is_image_name, is_junk
from cotea_core.data.listing import read_manifest
from cotea_core.data.manifest_spec import ManifestOptions
from cotea_core.data.problems import Problems
from cotea_core.data.splits import SplitName

Split = SplitName | None
"""None for a manifest that stands alone, to be scored."""


class Parcel:
    """A folder is taken whole. Of a manifest file's neighbours, only those that it needs are."""

    def __init__(
        self, manifests: Mapping[Split, ManifestOptions], task: str, classes: list[str]
    ) -> None:
        self._manifests = manifests
        self._needed = _needed_files(manifests, task, classes)
        self._files: set[str] = set()
        for options in manifests.values():
            if options.path:
                path = os.path.abspath(options.path)
                self._files.update(files_under(path) if os.path.isdir(path) else [path])
        needed = {os.path.abspath(name) for names in self._needed.values() for name in names}
        others = set(filter(os.path.isfile, needed - self._files))
        self.extras = sorted(os.path.relpath(file) for file in others if not is_image_name(file))
        """What goes along unasked, apart from images and masks: a file of classes, for one."""
        self._files |= others
        self._top = _top_of(self._files)

    def members(self) -> Iterator[tuple[str, str]]:
        return ((self._inside(file), file) for file in sorted(self._files))

    def manifest(self, split: Split, dataset: str) -> ManifestOptions:
        """As it reads from the upload."""

        def inside(path: str) -> str:
            return self._inside(os.path.abspath(path)) if os.path.exists(path) else path

        options = with_paths(self._manifests[split], inside)
        changes: dict[str, object] = {"dataset": dataset}
        if options.items and not options.root:
            changes["root"] = inside(".")
        if listed := {os.path.dirname(n) for n in self._needed[split] if os.path.isabs(n)}:
            start = os.path.commonpath(listed)
            changes["prefixes"] = {Path(start).as_posix(): inside(start), **options.prefixes}
        return options.model_copy(update=changes)

    def _inside(self, path: str) -> str:
        """The server drops hidden folders, and data often lies below one, such as `.cache`."""
        parts = filter(None, path[len(self._top) :].split(os.sep))
        return "/".join(f"_{part}" if is_junk(part) else part for part in parts) or "."


def _top_of(files: set[str]) -> str:
    """The working folder if it can be, so that the server knows files by the user's names."""
    top = os.path.commonpath({os.getcwd(), *map(os.path.dirname, files)})
    # The server lets paths leave out an upload's only top folder, which makes a/a ambiguous.
    while len(firsts := {file[len(top) :].lstrip(os.sep).split(os.sep)[0] for file in files}) == 1:
        if not Path(top, only := firsts.pop(), only).is_dir():
            break
        top = str(Path(top, only))
    return top


def _needed_files(
    manifests: Mapping[Split, ManifestOptions], task: str, classes: list[str]
) -> dict[Split, set[str]]:
    """The readers alone know what a format needs, so they are watched at work."""
    needed, problems, is_spoilt = {}, Problems(), False
    for split, options in manifests.items():
        access = _WatchedAccess()
        listing = read_manifest(options, split, classes, access, problems, task=task)
        is_spoilt |= listing is None
        for record in listing.records if listing else ():
            access.found.update(n for n in (record.image, record.mask) if isinstance(n, str))
        needed[split] = access.found
    if is_spoilt:  # Lesser faults are left to the server, which finds those in the images too.
        problems.raise_if_any()
    return needed


@dataclass(frozen=True)
class _WatchedAccess(DataAccess):
    found: set[str] = field(default_factory=set)

    def area(self, dataset: str | None) -> Area:
        return _WatchedArea(self.found)


class _WatchedArea(Area):
    def __init__(self, found: set[str]) -> None:
        super().__init__(None, "this machine", DataAccess())
        self._found = found

    def find(self, name: str) -> Path | None:
        path = super().find(name)
        if path and path.is_file():
            self._found.add(name)
        return path
