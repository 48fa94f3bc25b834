"""The files on this machine that some manifests need, laid out as one upload."""

# A Path for each of a million files would take longer than sending them.
# ruff: noqa: PTH100, PTH109, PTH112, PTH120

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cotea_cli.places import with_paths
from cotea_client.files import files_under
from cotea_core.data.access import Area, DataAccess
from cotea_core.data.listing import read_manifest
from cotea_core.data.manifest_spec import ManifestOptions
from cotea_core.data.problems import Problems
from cotea_core.data.splits import SplitName


class Parcel:
    """A folder is taken whole. Of a manifest file's neighbours, only those that it needs are."""

    def __init__(
        self, manifests: Mapping[SplitName, ManifestOptions], task: str, classes: list[str]
    ) -> None:
        self._manifests = manifests
        self._lists_absolute_paths: set[SplitName] = set()
        files, folders = set(), set()
        for split, options in manifests.items():
            access = _WatchedAccess()
            listing = read_manifest(options, split, classes, access, problems := Problems())
            if listing is None:
                problems.raise_if_any()
            names = access.opened
            for record in listing.records if listing else ():
                names.update(
                    name
                    for name in (record.image, getattr(record, "mask", None))
                    if isinstance(name, str)
                )
            if any(map(os.path.isabs, names)):
                self._lists_absolute_paths.add(split)
            if options.path and os.path.isdir(options.path):
                folders.add(folder := os.path.abspath(options.path))
                files.update(files_under(folder))
            else:  # Its paths may start from here, which the server knows as the upload's top.
                folders.add(os.getcwd())
            unseen = {os.path.abspath(name) for name in names} - files
            files.update(filter(os.path.isfile, unseen))
        self.top = os.path.commonpath([*folders, *{os.path.dirname(file) for file in files}])
        self.files = sorted(files)

    def manifest(self, split: SplitName, dataset: str) -> ManifestOptions:
        """As it reads from the upload."""
        options = with_paths(self._manifests[split], self._inside)
        changes: dict[str, object] = {"dataset": dataset}
        if options.items and not options.root:
            changes["root"] = self._inside(".")
        if split in self._lists_absolute_paths:
            changes["prefixes"] = {Path(self.top).as_posix(): ".", **options.prefixes}
        return options.model_copy(update=changes)

    def _inside(self, path: str) -> str:
        return Path(os.path.relpath(path, self.top)).as_posix() if Path(path).exists() else path


@dataclass(frozen=True)
class _WatchedAccess(DataAccess):
    """The readers alone know which files a format needs, so they are watched at work."""

    opened: set[str] = field(default_factory=set)

    def area(self, dataset: str | None) -> Area:
        return _WatchedArea(self.opened)


class _WatchedArea(Area):
    def __init__(self, opened: set[str]) -> None:
        super().__init__(None, "this machine")
        self._opened = opened

    def locate(self, name: str) -> Path:
        self._opened.add(name)
        return super().locate(name)
