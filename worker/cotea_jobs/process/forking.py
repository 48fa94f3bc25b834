"""Processes that start at once: on Linux they are forked from a server that has imported torch."""

import multiprocessing
import multiprocessing.forkserver
import os
import sys

from cotea_core.cpu import share_cores_politely

# With those that torch imports only when they are first needed, in every process anew.
_LIBRARIES = ("torch", "torch._dynamo", "onnx", "timm")

if sys.platform == "linux":
    CONTEXT = multiprocessing.get_context("forkserver")
else:
    CONTEXT = multiprocessing.get_context("spawn")


def start_fork_server(*modules: str) -> None:
    """Starts the fork server, unless it runs. It imports the modules in the background."""
    share_cores_politely()
    # Keeps the working directory out of the server's `sys.path`.
    os.environ["PYTHONSAFEPATH"] = "1"
    if CONTEXT.get_start_method() == "forkserver":
        CONTEXT.set_forkserver_preload(["cotea_jobs.process.fork_safe_cuda", *_LIBRARIES, *modules])
        multiprocessing.forkserver.ensure_running()
