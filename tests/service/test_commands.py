"""The commands that train and use models: against a real server, and with none."""

import csv
import io
import json
import shutil
import signal
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from PIL import Image

from cotea_cli.arguments import build_parser
from cotea_cli.commands.predict import png_names
from cotea_cli.inputs.job import job_of
from cotea_cli.main import main
from cotea_core.spec import JobSpec
from tests.service.servers import free_port
from tests.service.stack import CLASSES, QUICK_JOB, REJECTED_JOB, environment

RESNET = "--backbone=resnet18.tv_in1k"
ODD_NAME = "[bold]:smile:\x9b31m"


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cotea(capsys, monkeypatch, tmp_path):
    """Runs a command in an empty folder of its own."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("COTEA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("COTEA_URL", f"http://127.0.0.1:{free_port()}")

    def run(*arguments, expect=0):
        ran = Ran(main(list(map(str, arguments))), *capsys.readouterr())
        assert ran.status == expect, ran.err
        return ran

    return run


@pytest.fixture
def server(cotea, embedded, monkeypatch):
    monkeypatch.setenv("COTEA_URL", embedded.url)
    return embedded


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


JOB = {
    "source": {"train": "2024-05-01"},
    "target": {"train": {"path": "é", "split": "all"}},
    "classes": ["yes", "no"],
    "training": {"learning_rate": 0.001},
}
YAML = """# A comment
source:
  train: 2024-05-01
target: {train: {path: é, split: all}}
classes: [yes, no]
training:
  learning_rate: 1e-3
"""
TOML = """classes = ["yes", "no"]
target.train = {path = "é", split = "all"}
[source]
train = "2024-05-01"
[training]
learning_rate = 1e-3
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_job_reads_alike_however_it_was_saved(cotea, encoding, is_named):
    for suffix, text in [(".json", json.dumps(JOB)), (".yml", YAML), (".toml", TOML)]:
        write(name := "job" + suffix * is_named, text.replace("\n", "\r\n").encode(encoding))
        assert job_of(build_parser().parse_args(["train", name]), True) == JobSpec(**JOB)


def test_flags_override_the_file_whose_paths_start_beside_it(cotea):
    write("jobs/job.json", json.dumps(JOB))
    write("jobs/2024-05-01/a.png", "")
    flags = ["--target=b", "--steps=5", "--set=source.train.split=x", "--set=training.flip=false"]
    spec = job_of(build_parser().parse_args(["train", "jobs/job.json", *flags]), True)
    assert spec.model_dump(exclude_unset=True) == JOB | {
        "source": {"train": {"path": "jobs/2024-05-01", "split": "x"}},
        "target": {"train": "b"},
        "training": {"learning_rate": 0.001, "steps": 5, "flip": False},
    }


def test_a_teachers_path_starts_beside_the_file_but_a_models_name_is_no_path(cotea):
    write("jobs/job.json", json.dumps(JOB | {"teachers": {"source": "old"}}))
    write("jobs/old/file", "")
    options = build_parser().parse_args(["train", "jobs/job.json"])
    assert job_of(options, True, teachers_are_paths=True).teachers.source == "jobs/old"
    assert job_of(options, True).teachers.source == "old"


@pytest.mark.parametrize(
    ("text", "arguments", "status", "hint"),
    [
        ('{"seed": 1, "seed": 2}', ["submit", "job"], 1, "twice"),
        ("seed: 1\nseed: 2", ["submit", "job"], 1, "line 2"),
        ('{"source": "C:\\data"}', ["submit", "job"], 1, "forward slashes"),
        (json.dumps(JOB), ["train", "job", "--steps=many"], 1, "training.steps"),
        (json.dumps(JOB), ["submit", "job", "--source=./nowhere"], 2, "./nowhere"),
        (json.dumps(JOB), ["submit", "job"], 5, "cotea serve"),
        ("", ["submit", "--source=a"], 2, "--target"),
        ("", ["export", "--bundle=."], 2, "no bundle"),
        ("", ["sample", "-o", "job"], 2, "--force"),
        ("", ["predict", "job", "--masks=.", "--overlays=."], 2, "of their own"),
        ("", ["score", "job", "-o", "p.xlsx"], 2, ".csv"),
        ("", ["jobs", "--limit=none"], 2, "whole number"),
        ("", ["jobs", "--mistyped"], 2, "--mistyped"),
        ("", ["delete", "default"], 2, "--delete"),
        ("", ["submit", "--source=a", "--target=b", "--target=c"], 2, "--target: it takes one"),
        ("", ["sample", "--seed=0", "--seed=1"], 2, "--seed: it takes one"),
        ("", ["predict", "job", "--model=a", "--model=b"], 2, "--model: it takes one"),
        ("", ["submit", "--source=a", "--target=b", "--set=target.train=c"], 2, "would replace"),
        ("", ["submit", "--target=b", "--set=target.train.path=c"], 2, "would replace"),
        ("", ["submit", "--steps=1", "--set=training={}"], 2, "would replace"),
        ("", ["submit", "--set=seed=1", "--set=seed=2"], 2, "would replace"),
        ("", ["alias", "live", "--delete", "--expect=none"], 2, "--rollback"),
    ],
)
def test_a_mistake_gets_its_status_and_its_remedy(cotea, text, arguments, status, hint):
    write("job", text)
    ran = cotea(*arguments, "--json", expect=status)
    assert hint in ran.json["error"]["message"]
    assert hint in cotea(*arguments, expect=status).err


def test_masks_never_share_a_name():
    images = ["x/a.jpg", "x/A.png", "x/a.jpg.gif", "x/b.jpg", "x/sub/b.jpg", "x/C.png", "x/c.png"]
    names = png_names(images)
    assert len({name.lower() for name in names.values()}) == len(images)
    assert [names[image] for image in images[3:5]] == ["b.png", "sub/b.png"]


def test_only_what_a_job_needs_is_uploaded_and_it_reads_as_it_does_here(cotea, server, data_root):
    shutil.copytree(data_root / "source", ".cache/source")
    shutil.copytree(data_root / "source/test", "images")
    rows = [f"{image},{image.parent.name}" for image in Path("images").glob("*/[0-3].png")]
    write("lists/test.csv", "\n".join(["image,label", *rows]))
    write("lists/all.txt", "\n".join(str(image.resolve()) for image in Path("images").glob("*/4*")))
    write("lists/diary.txt", "private")
    job = ["--source=.cache/source/train", "--source-test=lists/test.csv", "--target=lists/all.txt"]

    there = cotea("validate", *job, "--json").json
    assert there == cotea("validate", *job, "--json", "--local").json
    [upload] = cotea("uploads", "--limit=1", "--json").json["items"]
    assert (upload["images"], upload["files"]) == (24 + 12 + 3, 24 + 12 + 3 + 2)

    assert upload["id"] in cotea("validate", *job).err
    write(".cache/source/train/red/0.png", "changed")
    assert upload["id"] not in cotea("validate", *job, expect=1).err


def test_a_path_is_the_servers_unless_it_exists_here(cotea, server, data_root):
    shutil.copytree(data_root / "target/train/red", "target/train")
    shutil.copytree(data_root / "target/train/red", "twice/twice")
    shutil.make_archive("packed", "zip", "twice")

    def images(*flags):
        summary = cotea("validate", "--source=source/train", *flags, "--json").json["summary"]
        return summary["splits"]["target_train"]["images"]

    assert [images(f"--target={path}") for path in ["target/train", "twice", "packed.zip"]] == [
        8
    ] * 3
    assert images("--target=server:target/train") == 24
    assert images("--target=target/train", "--no-upload") == 24


def test_ctrl_c_leaves_the_job_running(cotea, server):
    flags = ["--source=source/train", "--target=target/train", RESNET]
    flags += ["--image-size=32", "--steps=10000000"]
    command = ["cotea", "submit", *flags, "--json", f"--url={server.url}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment(), **pipes) as submit:
        assert any(line.startswith("Following") for line in submit.stderr)
        submit.send_signal(signal.SIGINT)
        out, err = submit.communicate(timeout=60)
    job = json.loads(out)["id"]
    assert submit.returncode == 130
    assert f"cotea cancel {job}" in err

    assert cotea("status", "--json").json["id"] == job
    cotea("delete", job, expect=1)
    cotea("cancel", job)
    assert cotea("retry", job, "--no-wait").out == f"{job}\n"
    cotea("cancel", job)
    cotea("status", job, "--wait", expect=4)
    followed = cotea("logs", job, "--follow", "--json", expect=4).out.splitlines()
    events = [json.loads(line)["event"] for line in followed]
    assert (events[0], events.count("cancelled")) == ("submitted", 2)
    cotea("delete", job)
    assert job not in cotea("jobs").out


def test_a_model_is_reported_used_scored_and_moved(cotea, server, data_root):
    job, model = server.first_job.id, server.first_job.model
    scores = cotea("report", job, "--json", "--html=report.html").json["scores"]["student"]
    assert "<html" in Path("report.html").read_text()
    assert f"{scores['expanded']:.1f}" in cotea("status", job, "--wait").out

    shutil.copytree(data_root / "target/test", "test")
    assert "labels" in cotea("score", "test", "--model", job, "-o", "all.zip", expect=2).err
    scored = cotea("score", "test", "--model", job, "-o", "all.csv", "--json").json
    assert scored["score"] == pytest.approx(scores["target"])
    assert len(list(csv.DictReader(io.StringIO(Path("all.csv").read_text())))) == 24
    assert all(name in cotea("status", scored["id"]).out for name in CLASSES)
    assert scored["id"] in cotea("evaluations").out
    cotea("sample", job, "--images=3")
    assert sum(name.endswith(".png") for name in zipfile.ZipFile("sample.zip").namelist()) == 3

    write(f"test/{ODD_NAME}.png", "")
    served = cotea("predict", "test", "--model", model, expect=7)
    assert len(served.out.splitlines()) == 24
    assert ascii(ODD_NAME)[1:-1] in served.err
    cotea("export", job)
    offline = cotea("predict", "test", "--bundle", f"{model}.zip", expect=7)
    assert [line.split("\t")[:2] for line in offline.out.splitlines()] == [
        line.split("\t")[:2] for line in served.out.splitlines()
    ]

    copy = cotea("import", f"{model}.zip", "--name", "[red]a", "--alias=live", "--json").json["id"]
    assert "[red]a" in cotea("models", "live").out
    assert cotea("alias", "live", job, "--json").json["model"] == model
    assert cotea("alias", "live", "--rollback", "--json").json["model"] == copy
    cotea("alias", "live", "--delete")
    cotea("delete", copy, scored["id"])
    assert copy not in cotea("models").out


def test_a_segmenter_is_trained_here_and_gives_the_same_masks_on_a_server(cotea, server):
    random = np.random.default_rng(0)
    for folder in ["a/images", "a/masks", "b"]:
        Path(folder).mkdir(parents=True)
    for number in range(8):
        mask = np.zeros((48, 64), np.uint8)
        mask[:, 20 + 3 * number :] = 1
        Image.fromarray(mask).save(f"a/masks/{number}.png")
        for folder in ["a/images", "b"]:
            pixels = random.integers(0, 90, (48, 64, 3), np.uint8) + 150 * mask[..., None]
            Image.fromarray(pixels).save(f"{folder}/{number}.png")
    write("classes.txt", "ground\nwall")
    shutil.copy("a/masks/0.png", "a/masks/spare.png")
    job = ["--task=segmentation", "--source=a/images", "--target=b", f"--classes=x,{ODD_NAME}"]
    job += [RESNET, "--steps=10", "--image-size=64", "--batch-size=2"]

    uploaded = cotea("validate", *job)
    assert "Also classes.txt" in uploaded.err
    assert "\x9b" not in uploaded.out
    assert ascii(ODD_NAME)[1:-1] in uploaded.out
    trained = cotea("train", *job, "--json").json
    assert trained["metric"] == "miou"
    assert "spare.png" in trained["data"]["warnings"][0]
    assert "spare.png" in cotea("report", "model").out
    assert "<html" in Path(trained["page"]).read_text()
    assert cotea("report", "model", "--json").json["scores"] == trained["scores"]
    cotea("train", *job, expect=2)

    cotea("predict", "b", "--bundle=model", "--masks=here")
    model = cotea("import", "model", "--json").json["id"]
    command = ["predict", "b", "--model", model, "--masks=b/masks", "--overlays=b/seen", "--json"]
    cotea(*command)
    cotea(*command, expect=2)
    rows = cotea(*command, "--force").json["predictions"]
    assert len(rows) == 8
    for row in rows:
        here, there = (
            np.array(Image.open(f))
            for f in [row["mask_file"], "here" / Path(row["file"]).relative_to("b")]
        )
        assert here.shape == Image.open(row["overlay_file"]).size[::-1] == (48, 64)
        assert (here == there).mean() > 0.99
    cotea("delete", model)


def test_the_small_distribution_needs_only_what_it_declares(server, data_root, tmp_path):
    builder, site = WheelBuilder(str(Path(__file__).parents[2] / "api")), tmp_path / "site"
    [wheel] = builder.build(directory=str(tmp_path), versions=["standard"])
    shutil.unpack_archive(wheel, site, "zip")
    wanted = list(builder.metadata.core.dependencies)
    for requirement in map(Requirement, wanted):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            installed = metadata.distribution(requirement.name)
            wanted += installed.requires or []
            for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(installed.locate_file(top))
    assert builder.metadata.version == metadata.version("cotea-ude")

    def run(*arguments):
        command = [sys.executable, "-S", "-m", "cotea_cli", *map(str, arguments)]
        env = environment(url=server.url) | {"PYTHONPATH": str(site)}
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)

    shutil.copytree(data_root, ".", dirs_exist_ok=True)
    write("job.yaml", json.dumps(QUICK_JOB))
    for arguments in [["validate", "job.yaml"], ["predict", "target/test/red"], ["models"]]:
        ran = run(*arguments)
        assert ran.returncode == 0, ran.stderr
    ran = run("train", "job.yaml")
    assert (ran.returncode, "cotea-ude-client" in ran.stderr) == (2, True)


def test_a_rejected_model_has_a_status_of_its_own_and_is_promoted_only_by_force(cotea, server):
    write("job.json", json.dumps(REJECTED_JOB))
    job = cotea("submit", "job.json", "--json", expect=8).json
    assert (job["status"], job["decision"], job["scores"]["target"]) == ("succeeded", "reject", 0)
    assert "is rejected" in cotea("status", job["id"], "--wait", expect=8).err
    assert "Decision: reject" in cotea("logs", job["id"], "--follow", expect=8).out
    assert "reject (do not use" in cotea("status", job["id"], expect=8).out
    assert "reject (do not use" in cotea("models", job["id"]).out
    for listing in ("jobs", "models"):
        row = cotea(listing).out.splitlines()[1].split()
        assert {"reject", "0.0"} <= set(row)

    good, bad = server.first_job.model, job["model"]
    cotea("alias", "live", good, "--expect=none")
    assert "--force" in cotea("alias", "live", job["id"], expect=1).err
    assert "reject" in cotea("alias", "live", bad, "--force", "--expect", server.first_job.id).out
    cotea("alias", "live", "--rollback", "--expect", bad)
    assert good in cotea("alias", "live", "--rollback", "--expect", bad, "--force", expect=1).err
    assert "rejected" in cotea("alias", "live", "--rollback", expect=1).err
    assert "--force" in cotea("delete", bad, expect=1).err
    cotea("delete", bad, "--force")
    cotea("alias", "live", "--delete")


def test_a_rejected_bundle_is_kept_and_stays_rejected_when_imported(cotea, server, data_root):
    write("job.json", json.dumps(REJECTED_JOB))
    trained = cotea("train", "job.json", "--data-root", data_root, "--json", expect=8).json
    assert (trained["decision"], Path(trained["page"]).exists()) == ("reject", True)
    assert "rejected" in cotea("import", "model", "--alias=live", expect=1).err
    model = cotea("import", "model", "--alias=live", "--force", "--json").json
    assert (model["decision"], model["aliases"]) == ("reject", ["live"])
    cotea("alias", "live", "--delete")
