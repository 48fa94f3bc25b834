"""Work in a process of its own, so that it can neither stall the server nor crash it."""

import os
from multiprocessing.connection import Connection
from pkgutil import resolve_name

from cotea_core.errors import CoteaError
from cotea_jobs.process.forking import CONTEXT, start_fork_server

_LONGEST_SECONDS = 600


def call_in_subprocess(function: str, *arguments: object, niceness: int) -> None:
    """Calls `MODULE:NAME`, which this process need not import. Raises what that raises.

    Raises `ChildProcessError` if the process dies, or takes too long.
    """
    # Only now, since it stays in memory and many servers never need it.
    start_fork_server(__name__, function.partition(":")[0])
    pipe, child_end = CONTEXT.Pipe(duplex=False)
    process = CONTEXT.Process(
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
    try:
        resolve_name(function)(*arguments)
    except (CoteaError, OSError) as error:
        pipe.send(error)
    else:
        pipe.send(None)
