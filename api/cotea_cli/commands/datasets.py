"""`cotea upload`, `uploads` and `delete`."""

from collections.abc import Callable
from functools import partial

from rich.filesize import decimal

from cotea_cli.output.progress import transfer_bar
from cotea_cli.output.terminal import moment
from cotea_cli.remote import Call, kind_of, remote
from cotea_core.errors import CoteaError
from cotea_jobs.errors import printable


@remote
def upload(call: Call) -> None:
    path = call.options.path
    name = call.options.name or printable(path.resolve().name)
    with transfer_bar(call.terminal, "Uploading") as progress:
        dataset = call.client.upload(path, name, progress)
    call.terminal.json(dataset)
    call.terminal.say(dataset.id)


@remote
def uploads(call: Call) -> None:
    call.terminal.table(
        ("id", "uploaded", ">images", ">size", "name"),
        (
            (u.id, moment(u.created_at), f"{u.images:,}", decimal(u.unpacked_bytes), u.name or "")
            for u in call.listed(call.client.datasets)
        ),
    )


@remote
def delete(call: Call) -> None:
    client, names = call.client, call.options.ids
    deleters: dict[str, Callable[[str], None]] = {
        "job": client.delete_job,
        "evaluation": client.delete_evaluation,
        "model": partial(client.delete_model, force=call.options.force),
        "dataset": client.delete_dataset,
    }
    if other := [name for name in names if kind_of(name) not in deleters]:
        message = f"{other[0]!r} is not an id. For an alias, use `cotea alias NAME --delete`."
        raise CoteaError("invalid_argument", message)
    for name in names:
        deleters[str(kind_of(name))](name)
        call.terminal.say(f"Deleted {name}.")
    call.terminal.json({"deleted": names})
