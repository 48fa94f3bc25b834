"""Makes homes.tar.xz: what release 0.1.0 stored and answered, on SQLite and on Postgres.

Run it in a checkout of that release (commit 6437ce0), with that checkout's own installation:

    PYTHONPATH=. .venv/bin/python PATH/TO/make.py

The models' backbone is timm's test_resnet.r160_in1k (Ross Wightman, Apache-2.0).
"""

import json
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
from PIL import Image

from tests.service.calls import files_under, from_upload
from tests.service.servers import program, running_postgres
from tests.service.stack import QUICK_JOB, Stack, write_images

JOB = QUICK_JOB | {"backbone": "test_resnet.r160_in1k", "training": {"steps": 40, "image_size": 32}}
COLLAPSING_JOB = JOB | {"uda_method": "ddc", "target": {"train": "target/train/red"}}


def write_probes(folder, data):
    """One image of each depth. The release scaled the 16-bit ones as 10, 12 and 16 bits."""
    folder.mkdir()
    shutil.copy(data / "target/test/red/5.png", folder / "8-bit.png")
    shades = np.random.default_rng(0).random((40, 48))
    for peak in (900, 3000, 40_000):
        Image.fromarray((shades * peak).astype(np.uint16)).save(folder / f"16-bit-{peak}.tif")
    Image.fromarray(shades.astype(np.float32) * 0.6).save(folder / "float.tif")


def fill(stack, probes):
    """Gives the ids of what it stored, and the release's answers about them."""
    client = stack.client
    upload = client.upload(stack.data_root, "tints").id
    good = client.wait(client.submit(from_upload(JOB, upload)).id)
    collapsed = client.wait(client.submit(COLLAPSING_JOB).id)
    assert "collapsed" in {each.code for each in client.report(collapsed.id).verdict.warnings}
    client.set_alias("staging", good.model)
    client.set_alias("staging", collapsed.model)
    evaluation = client.evaluate({"dataset": upload, "path": "target/test"}).id
    assert client.wait_for_evaluation(evaluation).status == "succeeded"
    bundle = client.download_bundle(good.model, stack.folder / "bundle.zip")
    imported = client.import_model(bundle, "copy").id
    client.download_onnx(good.model, stack.folder / "model.onnx")

    gate = stack.gate("target_teacher", "training")
    cancelled = client.submit(from_upload(JOB, upload)).id
    gate.reached()
    client.cancel(cancelled)
    stack.reset()

    paths = ["jobs", "models", "aliases", "datasets", "evaluations", f"files?dataset={upload}"]
    paths += [f"evaluations/{evaluation}{part}" for part in ("", "/logs")]
    paths += [f"models/{model}" for model in (good.model, collapsed.model, imported)]
    for job in (good, collapsed):
        paths += [f"jobs/{job.id}/{part}" for part in ("spec", "report", "logs")]
    files = [f"evaluations/{evaluation}/predictions?format={kind}" for kind in ("csv", "jsonl")]
    with httpx.Client(base_url=stack.url) as http:
        return {
            "ids": {"good": good.id, "collapsed": collapsed.id, "cancelled": cancelled}
            | {"imported": imported, "upload": upload, "evaluation": evaluation},
            "answers": {path: http.get(path).raise_for_status().json() for path in paths},
            "files": {path: http.get(path).raise_for_status().text for path in files},
            "predictions": {
                probe.name: client.predict(probe).predictions[0].model_dump()
                for probe in sorted(probes.iterdir())
            },
        }


def keep_home(scratch, kept, **settings):
    scratch.mkdir()
    with Stack(scratch, kept.parent / "data", checkpoint_seconds=1e-6, **settings) as stack:
        record = fill(stack, kept.parent / "probes")
        stack.stop()
    shutil.copytree(stack.home / "artifacts", kept / "artifacts")
    (kept / "record.json").write_text(json.dumps(record))
    return stack.home


def dump_postgres(url):
    """Plain SQL, without the lines that only one version of psql or of the server takes."""
    command = [program("pg_dump"), "--inserts", "--no-owner", "--no-privileges", url]
    lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith(("SET ", "\\", "--")))


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    with TemporaryDirectory() as name, running_postgres() as postgres:
        scratch, kept = Path(name), Path(name, "kept")
        write_images(kept / "data")
        write_probes(kept / "probes", kept / "data")
        home = keep_home(scratch / "sqlite", kept / "sqlite")
        with closing(sqlite3.connect(home / "cotea.db")) as database:
            database.execute("VACUUM INTO ?", [str(kept / "sqlite/cotea.db")])
        url = postgres.new_database("released")
        keep_home(scratch / "postgres", kept / "postgres", database_url=url)
        (kept / "postgres/dump.sql").write_text(dump_postgres(url))

        for file, content in files_under(kept).items():
            for local in (scratch, Path.cwd(), Path.home(), sys.prefix, "site-packages"):
                assert f"{local}/".encode() not in content, f"{file} names {local}"
        # With so large a window, the many copies of the backbone are stored once.
        with tarfile.open(Path(__file__).with_name("homes.tar.xz"), "w:xz", preset=9) as archive:
            archive.add(kept, ".", filter=without_owner)


if __name__ == "__main__":
    main()
