"""Making a job's local data available to the server."""

from collections.abc import Mapping
from pathlib import Path

from rich.filesize import decimal

from cotea_cli import places
from cotea_cli.bars import transfer_bar
from cotea_cli.job_body import assign_all, job_of, with_manifests
from cotea_cli.parcel import Parcel, Split
from cotea_cli.remote import Call, pages
from cotea_client.bodies import Body, FileBody, TarBody
from cotea_core.data.manifest_spec import Manifest, ManifestOptions, options_of
from cotea_core.data.splits import DATA_FIELD, field_of
from cotea_core.spec import JobSpec
from cotea_jobs.text import printable
from cotea_jobs.validation import parse
from cotea_jobs.views import ModelView

_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_TITLE_CHARACTERS = 120
_FINGERPRINT_CHARACTERS = 12


def job_for_server(call: Call) -> JobSpec:
    spec = job_of(call.options, may_be_local=not call.options.no_upload)
    teachers = {role: call.model(name) for role, name in spec.teachers if name}
    if teachers:
        spec = spec.model_copy(update={"teachers": spec.teachers.model_copy(update=teachers)})
    manifests: dict[Split, Manifest] = dict(spec.manifests().items())
    return with_manifests(spec, _provide(call, manifests, spec.task, spec.classes or []))


def manifest_for_server(call: Call, model: ModelView) -> Manifest:
    body = {"path": call.options.data}
    assign_all(body, call.options.set, given=["path"])
    return _provide(call, {None: parse(ManifestOptions, body)}, model.task, model.classes)[None]


def _provide(
    call: Call,
    manifests: Mapping[Split, Manifest],
    task: str,
    classes: list[str],
) -> dict[Split, Manifest]:
    """Archives are uploaded as they are, and all other local data as one more."""
    provided = {split: places.there(manifest) for split, manifest in manifests.items()}
    if call.options.no_upload:
        return provided
    local = {
        split: options_of(places.here(manifest))
        for split, manifest in manifests.items()
        if places.is_local(manifest)
    }
    for split, manifest in provided.items():
        options = options_of(manifest)
        if options.path and not options.dataset:
            whose = "on this machine" if split in local else "on the server"
            field = field_of(split) if split else DATA_FIELD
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
        parcel = Parcel(loose, task, classes)
        for file in parcel.extras:
            call.terminal.note(f"Also {file}, which lies outside the given paths.", "yellow")
        dataset = _upload_once(call, TarBody(parcel.members()), "files")
        provided |= {split: parcel.manifest(split, dataset) for split in loose}
    return provided


def _upload_once(call: Call, body: Body, title: str) -> str:
    """An upload's name tells a later command that it holds the same files."""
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
