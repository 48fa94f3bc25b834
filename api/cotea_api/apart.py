"""Work in a process of its own, so that it can neither stall the server nor crash it."""

import importlib
import multiprocessing
import os
from multiprocessing.connection import Connection

from cotea_core.errors import CoteaError

_LONGEST_SECONDS = 600


def run_apart(function: str, *arguments: object, niceness: int) -> None:
    """Calls `MODULE:NAME`, which this process need not import. Raises what that raises.

    Raises `ChildProcessError` if the process dies, or takes too long.
    """
    os.environ["PYTHONSAFEPATH"] = "1"  # Keeps the working directory out of its `sys.path`.
    context = multiprocessing.get_context("spawn")
    pipe, child_end = context.Pipe(duplex=False)
    process = context.Process(
        target=_call, args=(function, arguments, niceness, child_end), daemon=True
    )
    with child_end:
        process.start()
    try:
        if not pipe.poll(_LONGEST_SECONDS):
            raise ChildProcessError(f"{function} took more than {_LONGEST_SECONDS} seconds")
        if error := pipe.recv():
            raise error
    except EOFError:
        raise ChildProcessError(f"{function} crashed") from None
    finally:
        process.kill()
        process.join()
        pipe.close()


def _call(function: str, arguments: tuple[object, ...], niceness: int, pipe: Connection) -> None:
    os.nice(niceness)
    module, name = function.split(":")
    try:
        getattr(importlib.import_module(module), name)(*arguments)
    except (CoteaError, OSError) as error:
        pipe.send(error)
    else:
        pipe.send(None)
