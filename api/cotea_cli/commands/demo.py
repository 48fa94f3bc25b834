"""`cotea demo`: the real service, in a scratch home, driven over HTTP."""

import json
import os
import secrets
import socket
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from cotea_api.middleware.socket_owner import can_tell_owners
from cotea_cli.arguments import DEMO_REPORT
from cotea_cli.commands.runs import exit_for, follow
from cotea_cli.output.display import show_report
from cotea_cli.output.terminal import Terminal
from cotea_cli.processes import Child, exit_on_signals
from cotea_cli.remote import refuse_to_replace
from cotea_client import Client, ServerError
from cotea_client.client import DEFAULT_URL
from cotea_core.demo import CREDIT, DEMO_JOB, write_demo_data
from cotea_core.errors import CoteaError
from cotea_core.schemas.predictions import Prediction
from cotea_jobs.schemas.bodies import JobView, Status

_START_SECONDS = 120
_LOG_FILE = "server.log"


def demo(options: Namespace) -> int:
    terminal = Terminal(options)
    for line in CREDIT.splitlines():
        terminal.note(line, "dim")
    if options.write_data:
        _write_data(terminal, options.write_data)
        return 0

    if options.report:
        refuse_to_replace(options.report, options)
    exit_on_signals(cuts_short=True)
    port = options.port or _free_port()
    url = f"http://127.0.0.1:{port}"
    key = "" if can_tell_owners("127.0.0.1") else secrets.token_hex(16)
    with TemporaryDirectory(prefix="cotea-demo-") as folder, Client(url, api_key=key) as client:
        scratch = Path(folder)
        with _server(scratch, port, key) as server:
            write_demo_data(scratch / "data")
            _wait_until_serving(client, server, scratch / _LOG_FILE)
            terminal.say(f"The service is at {url}")
            job = _train(terminal, client)
            _predict(terminal, client, scratch / "data", str(job.model))
            page = client.download_report(job.id, options.report or DEMO_REPORT)
            terminal.say()
            terminal.say(f"Open the whole report in a browser: {page.resolve().as_uri()}", "bold")
            if options.serve:
                exit_on_signals()
                terminal.say(f"The dashboard is at {url}/ and the API's docs at {url}/docs.")
                if key:
                    terminal.say(f"Both ask for the key {key}.")
                terminal.say(f"Try them with the images in {scratch / 'data'}.")
                terminal.say("Ctrl-C stops the service, and removes its files.")
                sys.stdout.flush()
                server.process.wait()
            else:
                terminal.say("For the dashboard, run `cotea demo --serve`, which keeps serving,")
                terminal.say(f"or `cotea serve` on your own images, and open {DEFAULT_URL}/.")
    return exit_for(job)


def _write_data(terminal: Terminal, folder: Path) -> None:
    job_file = folder / "job.json"
    try:
        write_demo_data(folder)
        with suppress(FileExistsError), job_file.open("x") as file:  # It may have been edited.
            print(json.dumps(DEMO_JOB, indent=2), file=file)
    except OSError as error:
        raise CoteaError("cannot_write", f"Cannot write to {folder}: {error.strerror}.") from error
    terminal.say(f"Run `cotea train {job_file}`, or `cotea submit {job_file}` with a server.")


def _train(terminal: Terminal, client: Client) -> JobView:
    terminal.say()
    terminal.say("POST /jobs", "bold")
    terminal.say(json.dumps(DEMO_JOB))
    job = follow(terminal, client.watch(client.submit(DEMO_JOB).id))
    if job.status != Status.SUCCEEDED:
        cause = job.error.message if job.error else f"It was {job.status}."
        raise CoteaError("demo_failed", f"The job did not succeed. {cause}")

    terminal.say()
    terminal.say(f"GET /jobs/{job.id}/report", "bold")
    show_report(terminal, client.report(job.id))
    terminal.say("No label of the target was used in training. Expanded is the mean of the two.")
    return job


def _predict(terminal: Terminal, client: Client, data: Path, model: str) -> None:
    terminal.say()
    terminal.say("POST /predict", "bold")
    classes = sorted((data / DEMO_JOB["target"]["test"]).iterdir())
    images = [min(folder.iterdir()) for folder in classes[:3]]
    for image, result in zip(images, client.predict(*images, model=model).predictions, strict=True):
        if not isinstance(result, Prediction):
            raise CoteaError("demo_failed", f"{image.name} got no label: {result}")
        terminal.say(f"{image.relative_to(data)} is a {result.label} ({result.confidence:.0%})")


@contextmanager
def _server(scratch: Path, port: int, key: str) -> Iterator[Child]:
    # The user's own settings could name a real database.
    environment = {k: v for k, v in os.environ.items() if not k.upper().startswith("COTEA_")}
    environment |= {
        "COTEA_API_KEY": key,
        "COTEA_HOME": str(scratch),
        "COTEA_LOG_FORMAT": "text",
        "COTEA_PORT": str(port),
        "COTEA_NICENESS": "0",  # Someone is waiting for this job, and nobody for predictions.
        "COTEA_STOP_SECONDS": "1",  # No checkpoint will be resumed.
    }
    with (scratch / _LOG_FILE).open("wb") as log:
        server = Child("serve", environment, log)
    try:
        yield server
    except CoteaError as error:
        # The log is about to be removed, with the rest of the scratch home.
        said = (scratch / _LOG_FILE).read_text(errors="replace")
        raise CoteaError(error.code, f"{error.message}\n\nThe service's log:\n{said}") from error
    finally:
        server.stop(grace_seconds=15)


def _wait_until_serving(client: Client, server: Child, log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.process.poll() is None and time.monotonic() < deadline:
        # Another server may hold the port, and must not be sent the job.
        if "Serving http" in log.read_text(errors="replace"):
            with suppress(ServerError):
                client.health()
                return
        time.sleep(0.1)
    raise CoteaError("demo_failed", "The service did not start.")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
