"""`cotea validate`: a dry run, here or on a server."""

from argparse import Namespace

from cotea_cli.arguments import Exit
from cotea_cli.inputs.upload import job_for_server
from cotea_cli.output.display import show_validation
from cotea_cli.output.progress import share_bar
from cotea_cli.output.terminal import Terminal
from cotea_cli.remote import Call, remote
from cotea_client import ServerError
from cotea_core.errors import CoteaError
from cotea_core.schemas.data_summary import Validation


def validate(options: Namespace) -> Exit:
    if not options.local and not options.data_root:
        return _on_the_server(options)
    if options.url:
        raise CoteaError("invalid_argument", "--local and --data-root use no server. Drop --url.")
    from cotea_cli.inputs.local import local_job

    terminal = Terminal(options)
    with local_job(options) as job:
        # Imported late, so that a mistyped field is refused without waiting for torch.
        from cotea_core.cpu import available_cores
        from cotea_core.pipeline.check import dry_run

        with share_bar(terminal, "Reading") as progress:
            result = dry_run(job.spec, job.access, job.models, available_cores(), progress)
    return _conclude(terminal, result)


@remote
def _on_the_server(call: Call) -> Exit:
    try:
        job = job_for_server(call)
        with share_bar(call.terminal, "Reading"):
            result = call.client.validate(job)
    except ServerError as error:
        if error.status is None:
            error.message += " To check without a server, give --local or --data-root."
        raise
    return _conclude(call.terminal, result)


def _conclude(terminal: Terminal, result: Validation) -> Exit:
    terminal.json(result)
    show_validation(terminal, result)
    return Exit.OK if result.ok else Exit.REFUSED
