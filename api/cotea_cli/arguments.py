"""The command line and its exit statuses. It imports nothing heavy, so `--help` is instant."""

import argparse
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NoReturn

# Each flag of a job: its field, its value's name, and its help.
JOB_FLAGS = {
    "--source": ("source.train", "PATH", "labelled images: a folder or a manifest file"),
    "--target": ("target.train", "PATH", "images of the new domain, which need no labels"),
    "--source-test": ("source.test", "PATH", "to score on (default: held out of --source)"),
    "--target-test": ("target.test", "PATH", "labelled images of the new domain, to score on"),
    "--task": ("task", "NAME", "classification (the default) or segmentation"),
    "--preset": ("preset", "NAME", "fast (the default), finetune or paper"),
    "--uda-method": ("uda_method", "NAME", "auto (the default), or see `cotea methods`"),
    "--student-method": ("student_method", "NAME", "ct (the default), kdct, mict, kdde or multit"),
    "--backbone": ("backbone", "NAME", "a timm model (default: the preset's)"),
    "--student-backbone": ("student_backbone", "NAME", "(default: the teachers')"),
    "--source-teacher": ("teachers.source", "MODEL", "a model or bundle, in place of training it"),
    "--target-teacher": ("teachers.target", "MODEL", "likewise"),
    "--steps": ("training.steps", "N", "(default: the preset's)"),
    "--batch-size": ("training.batch_size", "N", "likewise"),
    "--image-size": ("training.image_size", "N", "likewise"),
    "--learning-rate": ("training.learning_rate", "X", "likewise"),
    "--seed": ("seed", "N", "(default: 0)"),
}
DEMO_REPORT = "demo-report.html"
_STATUSES = ("queued", "running", "succeeded", "failed", "cancelled")
_MODEL = "a model's id, its alias or its job's id"
_RUN = "a job's or an evaluation's id"

Command = Callable[[str, str, str], ArgumentParser]


class Exit(IntEnum):
    OK = 0
    REFUSED = 1
    USAGE = 2
    FAILED = 3
    CANCELLED = 4
    UNAVAILABLE = 5
    UNAUTHORIZED = 6
    PARTIAL = 7
    REJECTED = 8
    INTERRUPTED = 130
    BROKEN_PIPE = 141


_EXIT_MEANINGS = {
    Exit.OK: "done",
    Exit.REFUSED: "the job, the data or the request was refused",
    Exit.USAGE: "the command line or a setting is wrong, or names a file that cannot be used",
    Exit.FAILED: "the job or evaluation failed",
    Exit.CANCELLED: "it was cancelled",
    Exit.UNAVAILABLE: "the server is down or busy; try again",
    Exit.UNAUTHORIZED: "the key is missing or wrong",
    Exit.PARTIAL: "some images were unreadable; the others were predicted",
    Exit.REJECTED: "the job succeeded, but its model is rejected; the model is kept",
    Exit.INTERRUPTED: "Ctrl-C; a submitted job keeps running",
}


class UsageError(Exception):
    """The command line cannot be parsed."""


class _Once(argparse.Action):
    """Stores an option's value. argparse's own action would let a second replace the first."""

    def __call__(
        self, parser: ArgumentParser, options: Namespace, value: object, flag: str | None = None
    ) -> None:
        given = vars(options).setdefault("given", set())
        if self.dest in given:
            raise argparse.ArgumentError(self, "it takes one value, so give it once")
        given.add(self.dest)
        setattr(options, self.dest, value)


class _Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        raise UsageError(message)


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="cotea",
        description="One image model for your labelled domain and a new, unlabelled one.",
        epilog="exit statuses:\n"
        + "\n".join(f"  {n:<5}{text}" for n, text in _EXIT_MEANINGS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(
        title="commands", required=True, metavar="COMMAND", dest="command"
    )

    def command(name: str, run: str, summary: str) -> ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(run=run)
        return subparser

    def remote(name: str, run: str, summary: str) -> ArgumentParser:
        subparser = command(name, run, summary)
        subparser.add_argument(
            "--url",
            help="the server; its key is in COTEA_API_KEY (default: COTEA_URL, or port 8000 here)",
        )
        _add_json(subparser)
        return subparser

    _add_demo(command)
    _add_training(command, remote)
    _add_runs(remote)
    _add_using(remote)
    _add_models(remote)
    _add_service(command)
    return parser


def _add_demo(command: Command) -> None:
    demo = command("demo", "demo:demo", "Train and use a model on handwritten digits.")
    demo.add_argument("--port", type=int, help="of the demo's server (default: a free one)")
    demo.add_argument(
        "--report",
        type=Path,
        metavar="FILE",
        help=f"where to leave the report (default: {DEMO_REPORT}, replacing the last one)",
    )
    _add_force(demo)
    mode = demo.add_mutually_exclusive_group()
    mode.add_argument("--serve", action="store_true", help="keep serving afterwards, until Ctrl-C")
    mode.add_argument(
        "--write-data", type=Path, metavar="DIR", help="only write the images and job.json to DIR"
    )


def _add_training(command: Command, remote: Command) -> None:
    train = command("train", "train:train", "Train a model here, with no server.")
    _add_job(train)
    train.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("model"),
        metavar="DIR",
        help="for the bundle and the reports (default: %(default)s)",
    )
    train.add_argument("--data-root", type=Path, metavar="DIR", help="where the job's paths start")
    train.add_argument("--home", metavar="DIR", help="for the feature cache (default: ~/.cotea)")
    train.add_argument("--threads", type=_positive, metavar="N", help="(default: every core)")
    _add_json(train)

    submit = remote("submit", "jobs:submit", "Train a model on a server.")
    _add_job(submit)
    _add_no_upload(submit)
    _add_no_wait(submit)
    submit.add_argument("--idempotency-key", metavar="TEXT", help="a repeat gives the same job")

    validate = remote("validate", "validate:validate", "Find every problem with a job's data.")
    _add_job(validate)
    _add_no_upload(validate)
    validate.add_argument("--local", action="store_true", help="check here, with no server")
    validate.add_argument(
        "--data-root", type=Path, metavar="DIR", help="check here, with paths that start at DIR"
    )
    remote("methods", "jobs:methods", "List the adaptation and student methods.")


def _add_runs(remote: Command) -> None:
    jobs = remote("jobs", "jobs:jobs", "List jobs, newest first.")
    jobs.add_argument("--status", choices=_STATUSES)
    _add_limit(jobs)

    status = remote("status", "runs:status", "Show how far a job or an evaluation is.")
    status.add_argument("id", nargs="?", metavar="ID", help=f"{_RUN} (default: the newest job)")
    status.add_argument("-w", "--wait", action="store_true", help="follow it to its end")

    logs = remote("logs", "runs:logs", "Show the log of a job or an evaluation.")
    logs.add_argument("id", nargs="?", metavar="ID", help=f"{_RUN} (default: the newest job)")
    logs.add_argument("-f", "--follow", action="store_true", help="follow it to its end")

    remote("cancel", "runs:cancel", "Stop a job or an evaluation.").add_argument(
        "id", metavar="ID", help=_RUN
    )
    retry = remote("retry", "runs:retry", "Continue one that failed or was cancelled.")
    retry.add_argument("id", metavar="ID", help=_RUN)
    _add_no_wait(retry)

    report = remote("report", "jobs:report", "Show a job's verdict and scores.")
    report.add_argument(
        "job",
        nargs="?",
        metavar="JOB",
        help="its id, or a folder from `cotea train` (default: the newest job that succeeded)",
    )
    report.add_argument("--html", type=Path, metavar="FILE", help="save the whole report as a page")
    _add_force(report)


def _add_using(remote: Command) -> None:
    predict = remote("predict", "predict:predict", "Label or segment images.")
    predict.add_argument("paths", nargs="+", metavar="PATH", help="images, or folders of them")
    _add_model_or_bundle(predict, "--model")
    predict.add_argument("--masks", type=Path, metavar="DIR", help="save PNGs of class indices")
    predict.add_argument("--overlays", type=Path, metavar="DIR", help="save masks over the images")
    _add_force(predict)

    sample = remote("sample", "scoring:sample", "Download random target images to label.")
    sample.add_argument(
        "job", nargs="?", metavar="JOB", help="(default: the newest job that succeeded)"
    )
    sample.add_argument("--images", type=_positive, default=100, metavar="N", help="(default: 100)")
    sample.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    _add_output(sample, "the zip (default: sample.zip)", Path("sample.zip"))

    score = remote("score", "scoring:score", "Score a model on a manifest, or predict all of it.")
    score.add_argument("data", metavar="PATH", help="a folder, a manifest file or a zip")
    score.add_argument("--model", default="default", help=f"{_MODEL} (default: default)")
    _add_set(score, "an option of the manifest, such as split=test")
    _add_output(score, "save the predictions: a .csv, a .jsonl, or a .zip of masks")
    _add_no_upload(score)
    _add_no_wait(score)

    evaluations = remote("evaluations", "scoring:evaluations", "List what `score` has run.")
    evaluations.add_argument("--status", choices=_STATUSES)
    _add_limit(evaluations)


def _add_models(remote: Command) -> None:
    models = remote("models", "models:models", "List models, or show one.")
    models.add_argument("model", nargs="?", metavar="MODEL", help=_MODEL)
    _add_limit(models)

    alias = remote("alias", "models:alias", "List aliases, or point one to a model.")
    alias.add_argument(
        "name", nargs="?", metavar="NAME", help="`default` answers when none is named"
    )
    change = alias.add_mutually_exclusive_group()
    change.add_argument("model", nargs="?", metavar="MODEL", help=_MODEL)
    change.add_argument("--rollback", action="store_true", help="point it to its previous model")
    change.add_argument("--delete", action="store_true")
    alias.add_argument(
        "--expect", metavar="ID", help="move it only from this model; `none` if it must be new"
    )
    _add_force(alias, "point it even to a rejected model")

    export = remote("export", "models:export", "Save a model as a bundle or as ONNX.")
    export.epilog = "Given an evaluation's id, it saves its predictions: a .csv, .jsonl or .zip."
    _add_model_or_bundle(export, "model", nargs="?")
    export.add_argument(
        "--format", choices=("bundle", "onnx"), help="(default: onnx for a .onnx, or else bundle)"
    )
    _add_output(export, "(default: the model's id, with .zip or .onnx)")

    imported = remote("import", "models:import_model", "Add a bundle to a server.")
    imported.add_argument("bundle", type=Path, metavar="BUNDLE", help="its zip or its folder")
    imported.add_argument("--name", help="your own label for it")
    imported.add_argument("--alias", metavar="NAME", help="point this alias to it")
    _add_force(imported, "set the alias even if the model was rejected")

    upload = remote("upload", "datasets:upload", "Upload data, for jobs that name it by its id.")
    upload.add_argument("path", type=Path, metavar="PATH", help="a folder, a zip or a tar")
    upload.add_argument("--name", help="your own label for it (default: its name)")
    _add_limit(remote("uploads", "datasets:uploads", "List uploaded data."))
    delete = remote("delete", "datasets:delete", "Delete jobs, evaluations, models or uploads.")
    delete.add_argument("ids", nargs="+", metavar="ID")
    _add_force(delete, "delete a model even if an alias could be rolled back to it")


def _add_service(command: Command) -> None:
    serve = command("serve", "serve:serve", "Start the API and, with no broker set, a worker.")
    _add_service_options(serve)
    serve.add_argument("--host", help="any but loopback needs COTEA_API_KEY (default: 127.0.0.1)")
    serve.add_argument("--port", help="(default: 8000)")
    serve.add_argument(
        "--worker",
        action=argparse.BooleanOptionalAction,
        help="start a worker too (default: unless COTEA_BROKER_URL is set)",
    )
    _add_service_options(command("worker", "service:worker", "Start a worker."))
    _add_home(command("migrate", "service:migrate", "Bring the database to the current schema."))


def _add_job(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="JOB", help="a JSON, YAML or TOML file, or - for stdin"
    )
    job = parser.add_argument_group("the job", "These override the file.")
    for flag, (field, value, text) in JOB_FLAGS.items():
        job.add_argument(flag, dest=field, metavar=value, help=text)
    job.add_argument(
        "--classes", type=_names, metavar="A,B,C", help="names for numeric labels or mask values"
    )
    job.add_argument(
        "--skip-unreadable",
        action=argparse.BooleanOptionalAction,
        help="leave out images that cannot be read, instead of failing",
    )
    _add_set(job, "any other field, such as source.train.label_column=breed")


def _add_set(parser: argparse._ActionsContainer, text: str) -> None:
    parser.add_argument(
        "--set", action="append", default=[], type=_assignment, metavar="FIELD=VALUE", help=text
    )


def _add_model_or_bundle(parser: ArgumentParser, model: str, **options: Any) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument(model, metavar="MODEL", help=f"{_MODEL} (default: default)", **options)
    which.add_argument(
        "--bundle", type=Path, metavar="PATH", help="a model's zip or folder, to need no server"
    )


def _add_output(parser: ArgumentParser, text: str, default: Path | None = None) -> None:
    parser.add_argument("-o", "--output", type=Path, default=default, metavar="FILE", help=text)
    _add_force(parser)


def _add_force(parser: ArgumentParser, text: str = "replace files that exist") -> None:
    parser.add_argument("--force", action="store_true", help=text)


def _add_json(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="print JSON, and nothing else, to stdout"
    )


def _add_limit(parser: ArgumentParser) -> None:
    parser.add_argument("--limit", type=_positive, default=20, metavar="N", help="(default: 20)")


def _add_no_upload(parser: ArgumentParser) -> None:
    parser.epilog = (
        "A path that exists on this machine is uploaded, and may be a zip or a tar. Any other, "
        "or one written as server:PATH, is under the server's data root."
    )
    parser.add_argument("--no-upload", action="store_true", help="every path is the server's")


def _add_no_wait(parser: ArgumentParser) -> None:
    parser.add_argument("--no-wait", action="store_true", help="print its id, and leave it running")


def _add_home(parser: ArgumentParser) -> None:
    parser.epilog = "Variables such as COTEA_HOME and COTEA_DATABASE_URL hold the same and more."
    parser.add_argument("--home", metavar="DIR", help="for models and caches (default: ~/.cotea)")


def _add_service_options(parser: ArgumentParser) -> None:
    _add_home(parser)
    parser.add_argument(
        "--data-root", metavar="DIR", help="the only folder that jobs may read (default: HOME/data)"
    )
    parser.add_argument(
        "--slots", metavar="N", help="stages a worker runs at once (default: one per GPU, or 1)"
    )
    parser.add_argument("--stop-with-stdin", action="store_true", help=argparse.SUPPRESS)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number, from 1")
    return int(text)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _assignment(text: str) -> tuple[str, str]:
    field, equals, value = text.partition("=")
    if not field or not equals:
        raise argparse.ArgumentTypeError("write it as FIELD=VALUE")
    return field, value


class _Version(argparse.Action):
    def __call__(
        self, parser: ArgumentParser, _: Namespace, __: str | Sequence[Any] | None, ___: Any = None
    ) -> None:
        from importlib.metadata import distributions

        names = ("cotea-ude", "cotea-ude-client")
        found = next(each for name in names for each in distributions(name=name))
        print(found.name, found.version)
        parser.exit()
