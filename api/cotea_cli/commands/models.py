"""`cotea models`, `alias`, `export` and `import`."""

from pathlib import Path

from rich.filesize import decimal

from cotea_cli.commands.scoring import save_predictions
from cotea_cli.inputs.local import export_bundle, find_bundle
from cotea_cli.output.progress import transfer_bar
from cotea_cli.output.terminal import headline_facts, moment, scores_of
from cotea_cli.remote import Call, kind_of, pages, refuse_to_replace, remote
from cotea_core.data.files.problems import quoted
from cotea_core.errors import CoteaError
from cotea_jobs.schemas.bodies import ModelView


@remote
def models(call: Call) -> None:
    if call.options.model:
        _show(call, call.client.model(call.model(call.options.model)))
        return
    call.terminal.table(
        ("id", "decision", "created", "task", ">source", ">target", "backbone", "aliases"),
        map(_row, call.listed(call.client.models)),
    )


@remote
def alias(call: Call) -> None:
    options, client, terminal = call.options, call.client, call.terminal
    if options.name is None and (options.delete or options.rollback):
        raise CoteaError("invalid_argument", "Name the alias.")
    if options.expect is not None and not (options.model or options.rollback):
        raise CoteaError("invalid_argument", "--expect goes with a MODEL, or with --rollback.")
    terms = {"expected": options.expect and call.model(options.expect), "force": options.force}
    if options.delete:
        client.delete_alias(options.name)
        terminal.json({"deleted": [options.name]})
        terminal.say(f"Deleted {options.name}.")
        return
    if options.rollback:
        found = [client.roll_back_alias(options.name, **terms)]
    elif options.model:
        found = [client.set_alias(options.name, call.model(options.model), **terms)]
    else:
        every = [each for page in pages(client.aliases) for each in page.items]
        found = [each for each in every if options.name in (None, each.name)]
        if options.name is not None and not found:
            raise CoteaError("alias_not_found", f"There is no alias {options.name!r}.")
    terminal.json({"items": found, "total": len(found)} if options.name is None else found[0])
    rows = ((a.name, a.model, a.previous or "-", client.model(a.model).decision) for a in found)
    terminal.table(("alias", "model", "previous", "decision"), rows)


@remote
def export(call: Call) -> None:
    options, client = call.options, call.client
    if options.model and kind_of(options.model) == "evaluation":
        file = _output(call, options.model, ".csv")
        save_predictions(call, options.model, file)
        return _saved(call, file, evaluation=options.model)
    named_onnx = options.output is not None and options.output.suffix.lower() == ".onnx"
    is_onnx = options.format == "onnx" if options.format else named_onnx
    suffix = ".onnx" if is_onnx else ".zip"
    if options.bundle:
        file = _output(call, "model", suffix)
        export_bundle(options.bundle, file, is_onnx)
        return _saved(call, file)
    model = client.model(call.model(options.model)).id
    file = _output(call, model, suffix)
    with transfer_bar(call.terminal, "Downloading") as progress:
        (client.download_onnx if is_onnx else client.download_bundle)(model, file, progress)
    return _saved(call, file, model=model)


@remote
def import_model(call: Call) -> None:
    options, client = call.options, call.client
    with transfer_bar(call.terminal, "Uploading") as progress:
        model = client.import_model(find_bundle(options.bundle), options.name, progress)
    if options.alias:
        call.terminal.note(f"Imported {model.id}.")
        client.set_alias(options.alias, model.id, force=options.force)
        model = client.model(model.id)
    _show(call, model)


def _row(model: ModelView) -> tuple[str, ...]:
    about = model.id, model.decision, moment(model.created_at), model.task
    return *about, *scores_of(model), model.backbone, " ".join(model.aliases)


def _output(call: Call, stem: str, suffix: str) -> Path:
    file: Path = call.options.output or Path()
    file = file / f"{stem}{suffix}" if file.is_dir() else file
    refuse_to_replace(file, call.options)
    return file


def _saved(call: Call, file: Path, **source: str) -> None:
    size = file.stat().st_size
    call.terminal.json({**source, "file": file, "size_bytes": size})
    call.terminal.say(f"Saved {file} ({decimal(size)}).")


def _show(call: Call, model: ModelView) -> None:
    call.terminal.json(model)
    call.terminal.facts(
        {
            "id": model.id,
            "name": model.name,
            **headline_facts(model),
            "aliases": " ".join(model.aliases),
            "job": model.job,
            "created": moment(model.created_at),
            "task": model.task,
            "classes": quoted(model.classes),
            "backbone": model.backbone,
            "input": "{} high, {} wide".format(*model.input_size),
            "precision": model.precision,
            "size": decimal(model.size_bytes) if model.size_bytes else None,
        }
    )
