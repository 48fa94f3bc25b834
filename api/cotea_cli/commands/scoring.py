"""`cotea sample`, `score` and `evaluations`."""

from functools import partial
from pathlib import Path

from cotea_cli.arguments import Exit
from cotea_cli.commands.runs import conclude, follow_unless_no_wait, wait_for
from cotea_cli.output.progress import transfer_bar
from cotea_cli.output.terminal import figure, moment
from cotea_cli.remote import Call, refuse_to_replace, remote
from cotea_core.errors import CoteaError
from cotea_core.schemas.predictions import PREDICTION_TYPES
from cotea_jobs.schemas.bodies import Status

_TABLES = ("", ".csv", ".jsonl", ".ndjson")


@remote
def sample(call: Call) -> None:
    options = call.options
    refuse_to_replace(options.output, options)
    job = options.job or call.newest_job(Status.SUCCEEDED)
    with transfer_bar(call.terminal, "Downloading") as progress:
        call.client.download_sample(job, options.output, options.images, options.seed, progress)
    call.terminal.json({"job": job, "file": options.output})
    call.terminal.say(f"Saved {options.output}. Unpack it and label it, as its README.txt says.")
    call.terminal.say(f"Then: cotea score FOLDER --model {job}")


@remote
def score(call: Call) -> Exit:
    from cotea_cli.inputs.upload import manifest_for_server

    options = call.options
    if options.output:
        if options.no_wait:
            message = "--output needs the wait. Or save it later, with `cotea export ID -o FILE`."
            raise CoteaError("invalid_argument", message)
        refuse_to_replace(options.output, options)
    wants_masks = options.output and _is_for_masks(options.output)
    model = call.client.model(call.model(options.model))
    if wants_masks and not PREDICTION_TYPES[model.task].has_mask:
        message = "A .zip is for masks, and this model predicts labels. Name a .csv or a .jsonl."
        raise CoteaError("invalid_argument", message)
    queued = call.client.evaluate(manifest_for_server(call, model), model.id)
    if not options.output:
        return follow_unless_no_wait(call, queued)
    ended = wait_for(call, queued.id)
    if ended.status == Status.SUCCEEDED:
        save_predictions(call, ended.id, options.output)
        call.terminal.note(f"Saved {options.output}.")
    return conclude(call, ended)


@remote
def evaluations(call: Call) -> None:
    found = call.listed(partial(call.client.evaluations, call.options.status))
    call.terminal.table(
        ("id", "status", "submitted", "model", ">score", "data"),
        ((e.id, e.status, moment(e.created_at), e.model, figure(e.score), e.data) for e in found),
    )


def save_predictions(call: Call, evaluation_id: str, file: Path) -> None:
    client = call.client
    with transfer_bar(call.terminal, "Downloading") as progress:
        if _is_for_masks(file):
            client.download_masks(evaluation_id, file, progress)
        else:
            client.download_predictions(evaluation_id, file, progress=progress)


def _is_for_masks(file: Path) -> bool:
    """Whether the file is to be a zip of masks. Raises for a suffix that predictions never have."""
    if (suffix := file.suffix.lower()) not in (*_TABLES, ".zip"):
        message = f"Predictions cannot be saved as {suffix}. Name a .csv, a .jsonl or a .zip."
        raise CoteaError("invalid_argument", message)
    return suffix == ".zip"
