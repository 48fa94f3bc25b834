"""From an error to its message and its exit status."""

from argparse import Namespace

from cotea_cli.arguments import Exit
from cotea_cli.output.terminal import Terminal
from cotea_client import ServerError
from cotea_core.errors import CoteaError
from cotea_jobs.schemas.bodies import ErrorView, Failure

_FAULTS_OF_THE_COMMAND = {
    *("cannot_read", "cannot_use", "cannot_write", "invalid_argument", "invalid_key"),
    *("invalid_name", "invalid_setting", "invalid_url", "needs_full_install", "needs_server"),
    *("key_required", "needs_posix", "output_exists"),
}
_MOST_PROBLEMS_SHOWN = 20


def report_failure(error: CoteaError, options: Namespace) -> Exit:
    status = _status_of(error)
    if status == Exit.UNAUTHORIZED and error.code == "unauthorized":
        error.message = "The server wants its key. Put the right one in COTEA_API_KEY."
    terminal = Terminal(options)
    terminal.json(Failure(error=ErrorView.of(error)))
    if not terminal.wants_json or terminal.notes.is_terminal:  # The JSON may go unseen to a file.
        show_error(terminal, ErrorView.of(error))
    return status


def show_error(terminal: Terminal, error: ErrorView) -> None:
    if len(error.problems) < 2:
        first, *rest = error.message.split("\n")
    else:  # The message would repeat the first few of them.
        first = f"There are {len(error.problems):,} problems."
        rest = [
            f"  {problem.field}: {problem.message}" if problem.field else f"  {problem.message}"
            for problem in error.problems[:_MOST_PROBLEMS_SHOWN]
        ]
        if len(error.problems) > len(rest):
            rest.append("  The rest are in --json.")
    for line in (f"cotea: {first}", *rest):
        terminal.note(line, "red")


def _status_of(error: CoteaError) -> Exit:
    if not isinstance(error, ServerError):
        return Exit.USAGE if error.code in _FAULTS_OF_THE_COMMAND else Exit.REFUSED
    if error.status in (401, 403):
        return Exit.UNAUTHORIZED
    is_down = error.is_temporary or error.code == "unexpected_answer" or (error.status or 0) >= 500
    return Exit.UNAVAILABLE if is_down else Exit.REFUSED
