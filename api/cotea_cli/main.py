"""Runs a command. Its module is imported only then, to start quickly."""

import gc
import importlib.util
import io
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cotea_cli.arguments import Exit, UsageError, build_parser
from cotea_jobs.process.telemetry import switch_off_telemetry


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        options = build_parser().parse_args(arguments)
    except UsageError as error:
        options = Namespace(json="--json" in arguments, usage_error=str(error))
    switch_off_telemetry()
    with _without_collecting():
        from cotea_core.cpu import share_cores_politely
        from cotea_core.errors import CoteaError
    share_cores_politely()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A pipe may not be in UTF-8.
    try:
        status = _run(options)
        sys.stdout.flush()
    except CoteaError as error:
        from cotea_cli.errors import report_failure

        return report_failure(error, options)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:  # As after `| head`. Python flushes once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.BROKEN_PIPE
    return status


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Pauses garbage collection during imports, where it would take a fifth of a short command."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _run(options: Namespace) -> int:
    from pkgutil import resolve_name

    from cotea_core.errors import CoteaError

    if "usage_error" in options:
        raise CoteaError("invalid_argument", options.usage_error)
    try:
        with _without_collecting():
            command = resolve_name(f"cotea_cli.commands.{options.run}")
        return int(command(options))
    except OSError as error:
        if error.filename is None:
            raise
        raise CoteaError("cannot_use", f"Cannot use {error.filename}: {error.strerror}.") from error
    except ModuleNotFoundError as error:
        if error.name == "fcntl":
            raise CoteaError(
                "needs_posix",
                f"`cotea {options.command}` needs POSIX file locks, which Windows lacks. "
                "Run it in WSL. `cotea train` needs none.",
            ) from error
        if importlib.util.find_spec("cotea_api"):
            raise
        raise CoteaError(
            "needs_full_install",
            f"To run here, `cotea {options.command}` needs the whole of cotea, and this is only "
            "its client. Uninstall cotea-ude-client, then `pip install .` in cotea's repository.",
        ) from error
