"""`cotea models`, `alias`, `export` and `import`."""

from pathlib import Path

from rich.filesize import decimal

from cotea_cli.bars import transfer_bar
from cotea_cli.offline import export_bundle, find_bundle
from cotea_cli.remote import Call, kind_of, pages, refuse_to_replace, remote
from cotea_cli.scoring import save_predictions
from cotea_cli.wording import moment, scores_of
from cotea_core.data.problems import quoted
from cotea_core.errors import CoteaError
from cotea_jobs.views import ModelView


@remote
def models(call: Call) -> None:
    if call.options.model:
        _show(call, call.client.model(call.model(call.options.model)))
        return
    call.terminal.table(
        ("id", "created", "task", ">source", ">target", "backbone", "aliases"),
        (
            (m.id, moment(m.created_at), m.task, *scores_of(m), m.backbone, " ".join(m.aliases))
            for m in call.listed(call.client.models)
        ),
    )


@remote
def alias(call: Call) -> None:
    options, client, terminal = call.options, call.client, call.terminal
    if options.name is None and (options.delete or options.rollback):
        raise CoteaError("invalid_argument", "Name the alias.")
    if options.delete:
        client.delete_alias(options.name)
        terminal.json({"deleted": [options.name]})
        terminal.say(f"Deleted {options.name}.")
        return
    if options.rollback:
        found = [client.roll_back_alias(options.name)]
    elif options.model:
        found = [client.set_alias(options.name, call.model(options.model))]
    else:
        every = [each for page in pages(client.aliases) for each in page.items]
        found = [each for each in every if options.name in (None, each.name)]
        if options.name is not None and not found:
            raise CoteaError("alias_not_found", f"There is no alias {options.name!r}.")
    terminal.json({"items": found, "total": len(found)} if options.name is None else found[0])
    rows = ((each.name, each.model, each.previous or "-") for each in found)
    terminal.table(("alias", "model", "previous"), rows)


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
        client.set_alias(options.alias, model.id)
        model = client.model(model.id)
    _show(call, model)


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
            "aliases": " ".join(model.aliases),
            "job": model.job,
            "created": moment(model.created_at),
            "task": model.task,
            "classes": quoted(model.classes),
            "backbone": model.backbone,
            "input": "{} high, {} wide".format(*model.input_size),
            "precision": model.precision,
            "size": decimal(model.size_bytes) if model.size_bytes else None,
            model.metric or "score": "{} on the source, {} on the target".format(*scores_of(model)),
        }
    )
