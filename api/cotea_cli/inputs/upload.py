"""Sending the server the files on this machine that a job needs, as one upload."""

# A Path for each of a million files would take longer than sending them.
# ruff: noqa: PTH100, PTH109, PTH110, PTH112, PTH117, PTH120, PTH206

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rich.filesize import decimal

from cotea_cli.inputs import paths
from cotea_cli.inputs.job import assign_all, job_of, with_manifests
from cotea_cli.inputs.paths import with_paths
from cotea_cli.output.progress import transfer_bar
from cotea_cli.remote import Call, pages
from cotea_client.bodies import Body, FileBody, TarBody
from cotea_client.files import files_under
from cotea_core.data.files.access import Area, DataAccess, is_image_name, is_junk
from cotea_core.data.files.problems import Problems
from cotea_core.data.manifests.read import read_manifest
from cotea_core.schemas.manifest import Manifest, ManifestOptions, options_of
from cotea_core.schemas.splits import DATA_FIELD, Split
from cotea_core.spec import JobSpec
from cotea_jobs.errors import printable
from cotea_jobs.schemas.bodies import ModelView
from cotea_jobs.schemas.validation import parse

_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_TITLE_CHARACTERS = 120
_FINGERPRINT_CHARACTERS = 12


def job_for_server(call: Call) -> JobSpec:
    spec = job_of(call.options, may_be_local=not call.options.no_upload)
    teachers = {role: call.model(name) for role, name in spec.teachers if name}
    if teachers:
        spec = spec.model_copy(update={"teachers": spec.teachers.model_copy(update=teachers)})
    manifests: dict[Split | None, Manifest] = dict(spec.manifests().items())
    return with_manifests(spec, _provide(call, manifests, spec.task, spec.classes or []))


def manifest_for_server(call: Call, model: ModelView) -> Manifest:
    body = {"path": call.options.data}
    assign_all(body, call.options.set, given=["path"])
    return _provide(call, {None: parse(ManifestOptions, body)}, model.task, model.classes)[None]


def _provide(
    call: Call,
    manifests: Mapping[Split | None, Manifest],
    task: str,
    classes: list[str],
) -> dict[Split | None, Manifest]:
    """Uploads the local data, and points the manifests to it. Each archive is sent as it is."""
    provided = {split: paths.to_server(manifest) for split, manifest in manifests.items()}
    if call.options.no_upload:
        return provided
    local = {
        split: options_of(paths.to_local(manifest))
        for split, manifest in manifests.items()
        if paths.is_local(manifest)
    }
    for split, manifest in provided.items():
        options = options_of(manifest)
        if options.path and not options.dataset:
            whose = "on this machine" if split in local else "on the server"
            field = split.field if split else DATA_FIELD
            call.terminal.note(f"{field}: {options.path}, {whose}", "dim")

    loose = {}
    for split, options in local.items():
        if (
            options.path
            and options.path.lower().endswith(_ARCHIVES)
            and Path(options.path).is_file()
        ):
            dataset = _upload_once(call, FileBody(options.path), Path(options.path).name)
            provided[split] = options.model_copy(update={"dataset": dataset, "path": None})
        else:
            loose[split] = options
    if loose:
        call.client.health()  # Listing may take a while, and is in vain without a server.
        plan = UploadPlan(loose, task, classes)
        for file in plan.extras:
            call.terminal.note(f"Also {file}, which lies outside the given paths.", "yellow")
        dataset = _upload_once(call, TarBody(plan.members()), "files")
        provided |= {split: plan.manifest(split, dataset) for split in loose}
    return provided


def _upload_once(call: Call, body: Body, title: str) -> str:
    """Uploads the body, unless an earlier upload's name has its fingerprint. Returns the id."""
    mark = f" #{body.fingerprint[:_FINGERPRINT_CHARACTERS]}"
    for page in pages(call.client.datasets):
        for earlier in page.items:
            if (earlier.name or "").endswith(mark):
                call.terminal.note(f"Unchanged since it was uploaded as {earlier.id}.", "dim")
                return earlier.id
    with transfer_bar(call.terminal, "Uploading") as progress:
        name = printable(title)[:_TITLE_CHARACTERS] + mark
        dataset = call.client.upload(body, name, progress)
    size = decimal(dataset.unpacked_bytes)
    call.terminal.note(f"Uploaded {dataset.files:,} files, {size}, as {dataset.id}.", "dim")
    return dataset.id


class UploadPlan:
    """The local files to upload: each folder whole, and all that a manifest file needs."""

    def __init__(
        self, manifests: Mapping[Split | None, ManifestOptions], task: str, classes: list[str]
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
        """The files that are sent unasked, other than images and masks, such as a class list."""
        self._files |= others
        self._top = _top_of(self._files)

    def members(self) -> Iterator[tuple[str, str]]:
        return ((self._inside(file), file) for file in sorted(self._files))

    def manifest(self, split: Split | None, dataset: str) -> ManifestOptions:
        """The split's manifest, with its paths leading into the upload."""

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
        """A file's name in the upload. Hidden folders get a `_`, or the server would drop them."""
        parts = filter(None, path[len(self._top) :].split(os.sep))
        return "/".join(f"_{part}" if is_junk(part) else part for part in parts) or "."


def _top_of(files: set[str]) -> str:
    """The upload's top folder: the working one if possible, so that files keep the user's names."""
    top = os.path.commonpath({os.getcwd(), *map(os.path.dirname, files)})
    # The server lets paths leave out an upload's only top folder, which makes a/a ambiguous.
    while len(firsts := {file[len(top) :].lstrip(os.sep).split(os.sep)[0] for file in files}) == 1:
        if not Path(top, only := firsts.pop(), only).is_dir():
            break
        top = str(Path(top, only))
    return top


def _needed_files(
    manifests: Mapping[Split | None, ManifestOptions], task: str, classes: list[str]
) -> dict[Split | None, set[str]]:
    """The files that each manifest needs, found by recording what its reader looks up."""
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
