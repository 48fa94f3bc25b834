"""`cotea worker`."""

from argparse import Namespace

from cotea_cli.children import stop_with_stdin
from cotea_cli.settings import read_settings
from cotea_cli.startup import start_service
from cotea_worker.worker import Worker


def worker(options: Namespace) -> int:
    if options.stop_with_stdin:
        stop_with_stdin()
    return Worker(start_service(read_settings(options))).run()
