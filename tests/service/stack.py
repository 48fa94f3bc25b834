"""The service as real processes, and small jobs for it."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from cotea_client import Client, ServerError
from cotea_jobs.db.database import Database
from cotea_jobs.resources.models import find_model
from cotea_jobs.settings import Settings
from cotea_jobs.storage.artifacts import open_store
from tests.service.calls import files_under
from tests.service.servers import eventually, free_port

CLASSES = ["blue", "green", "red"]
STAGES = ["prepare", "source_teacher", "target_teacher", "student", "export"]
QUICK_JOB = {
    "source": {"train": "source/train", "test": "source/test"},
    "target": {"train": "target/train", "test": "target/test"},
    "uda_method": "mcc",
    "backbone": "resnet18.tv_in1k",
    "training": {"steps": 10, "image_size": 32},
}
ENDLESS_JOB = QUICK_JOB | {"training": {"steps": 10_000_000, "image_size": 32}}
# Its target holds one class alone, and its model gets every test image wrong.
REJECTED_JOB = QUICK_JOB | {
    "uda_method": "ddc",
    "target": {
        "train": "target/train/red",
        "test": {
            "items": [
                {"image": f"target/test/{shown}/{number}.png", "label": label}
                for shown, label in zip(CLASSES, CLASSES[1:] + CLASSES[:1], strict=True)
                for number in range(2, 8)
            ]
        },
    },
}


def write_images(root):
    """Tinted noise. A quarter of each test set is in the wrong folder, so no score is 100."""
    random = np.random.default_rng(0)
    for domain, noise in [("source", 20), ("target", 40)]:
        for split in ["train", "test"]:
            for index, label in enumerate(CLASSES):
                folder = root / domain / split / label
                folder.mkdir(parents=True)
                for number in range(8):
                    pixels = random.normal(70, noise, (40, 48, 3))
                    pixels[..., 1 + (split == "test" and number < 2) - index] += 120
                    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
                    image.save(folder / f"{number}.png")


def write_faulty_folder(folder):
    """Good images and five bad files, each bad in its own way. Gives the bad ones' names."""
    folder.mkdir(parents=True)
    noise = np.random.default_rng(0).integers(0, 255, (8, 64, 64, 3), np.uint8)
    for number, pixels in enumerate(noise):
        Image.fromarray(pixels).save(folder / f"{number}.jpg")
    Image.new("1", (12_000, 12_000)).save(folder / "huge.png")
    (folder / "cut.jpg").write_bytes((folder / "0.jpg").read_bytes()[:1000])
    (folder / "empty.png").touch()
    (folder / "page.jpg").write_text("<html>Not found</html>")
    (folder / "link.png").symlink_to("gone.png")
    return ["cut.jpg", "empty.png", "huge.png", "link.png", "page.jpg"]


def environment(**settings):
    """Without the developer's own settings, and with this interpreter's commands first."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("COTEA_", "AWS_"))}
    inherited["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    inherited["CUDA_VISIBLE_DEVICES"] = ""  # Only a CPU repeats its results exactly.
    return inherited | {f"COTEA_{name.upper()}": str(value) for name, value in settings.items()}


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def stage_of(job, name):
    return next(stage for stage in job.stages if stage.name == name)


def stage_processes_among(processes):
    """Each leads a process group, as otherwise only a `cotea` command does."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            is_leader = os.getpgid(process.pid) == process.pid
            if is_leader and "multiprocessing" in " ".join(process.cmdline()):
                found.append(process)
    return found


def family_of(process):
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def worker_of(stage_process):
    return stage_process.parent().parent()  # The fork server is between them.


class Gate:
    """Stops the next attempt at a stage: `training`, past two checkpoints, or as it is `ending`."""

    def __init__(self, folder, stage, moment):
        self._file = folder / f"{stage}.{moment}"
        self._file.touch()

    def reached(self):
        """Waits, and gives the stage's process."""
        [self._file] = eventually(lambda: list(self._file.parent.glob(f"{self._file.name}.*")))
        return psutil.Process(int(self._file.suffix[1:]))

    def open(self):
        self._file.unlink()


class Stack:
    """`cotea serve`, and with a broker, `workers` that each have a home of their own."""

    def __init__(self, folder, data_root, workers=0, variables=None, serve_options=(), **settings):
        self.folder, self.data_root, self.home = folder, data_root, folder / "api"
        self.worker_homes = [folder / f"worker{number}" for number in range(workers)]
        self._settings = settings
        self.log, self._gates = folder / "log", folder / "gates"
        self._gates.mkdir()
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.key = settings.get("api_key")
        self.headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        self.client = Client(self.url, self.key)
        hooks = {
            "PYTHONPATH": str(Path(__file__).with_name("hooks")),
            "TEST_GATES": str(self._gates),
        }
        self._environment = environment(niceness=0, port=port, **settings) | hooks
        self._environment |= variables or {}
        self._serve = ["serve", *serve_options]
        self._commands = {}
        self._ever_seen = set()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()

    def start(self, **variables):
        """Starts whichever of its commands are not running."""
        for home in [self.home, *self.worker_homes]:
            if home not in self._commands or self._commands[home].poll() is not None:
                self._commands[home] = self._run(
                    self._serve if home == self.home else ["worker"], home, variables
                )
        eventually(self.client.ready, ignore=ServerError)

    def stop(self):
        """Sends SIGTERM, and gives the exit statuses."""
        self.family()
        for process in self._commands.values():
            process.terminate()
        return [process.wait(60) for process in self._commands.values()]

    def kill(self):
        """Sends SIGKILL to every process, as a power cut would."""
        family = self.family()
        for signal_number in (signal.SIGSTOP, signal.SIGKILL):
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal_number)
        for process in self._commands.values():
            process.wait(60)

    def end_worker(self, worker, signal_number=signal.SIGKILL):
        """That process alone. The server replaces its own worker; this replaces the others."""
        self.family()
        worker.send_signal(signal_number)
        for process in self._commands.values():
            if process.pid == worker.pid:
                process.wait(60)
        self.start()

    @property
    def settings(self):
        return Settings(home=self.home, **self._settings)

    @property
    def server(self):
        return self._commands[self.home]

    def family(self):
        family = [process for top in self._commands.values() for process in family_of(top)]
        self._ever_seen.update(family)
        return family

    def orphans(self):
        return list(filter(is_running, self._ever_seen - set(self.family())))

    def stage_processes(self):
        return stage_processes_among(self.family())

    def gate(self, stage, moment):
        return Gate(self._gates, stage, moment)

    @contextmanager
    def session(self):
        database = Database(self.settings)
        with database.read() as session:
            yield session
        database.engine.dispose()

    def bundle_of(self, job):
        with self.session() as session:
            key = find_model(session, job.model).bundle_key
        with open_store(self.settings).hold(key) as bundle:
            return files_under(bundle)

    def reset(self):
        """Leaves it idle for the next test, however this one ended."""
        for gate in self._gates.iterdir():
            gate.unlink(missing_ok=True)
        self.start()
        for job in self.client.jobs().items:
            if not job.status.is_final:
                with suppress(ServerError):
                    self.client.cancel(job.id)
        eventually(lambda: not self.stage_processes())

    def wait_for_training(self, job_id, name="source_teacher", attempt=1):
        def training():
            job = self.client.job(job_id)
            assert not job.status.is_final, job
            stage = stage_of(job, name)
            is_live = stage.attempts >= attempt and stage.losses and stage.eta_seconds
            return stage if is_live else None

        return eventually(training)

    def _run(self, command, home, variables):
        arguments = ["cotea", *command, "--home", str(home), "--data-root", str(self.data_root)]
        with self.log.open("a") as log:
            return psutil.Popen(
                arguments, env=self._environment | variables, stdin=subprocess.DEVNULL, stderr=log
            )
