import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from cotea_cli.main import main
from cotea_core.demo import DEMO_JOB
from cotea_jobs.settings import Settings
from tests.service.servers import eventually, free_port
from tests.service.stack import environment, is_running

SERVER_LIBRARIES = ["celery", "fastapi", "sqlalchemy", "torch"]


def cotea(*arguments, **settings):
    command = ["cotea", *map(str, arguments)]
    env = environment(**settings)
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("cotea_cli.main", [*SERVER_LIBRARIES, "httpx", "pydantic", "rich"]),
        ("cotea_client", [*SERVER_LIBRARIES, "numpy"]),
        ("cotea_cli.commands.serve", ["torch"]),
    ],
)
def test_heavy_libraries_are_imported_only_when_needed(module, absent):
    code = f"import sys, {module}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(imported).isdisjoint(absent)


@pytest.mark.parametrize(
    ("arguments", "settings", "remedy"),
    [
        (["serve", "--host", "0.0.0.0"], {}, "COTEA_API_KEY"),
        (["serve", "--port", "eighty"], {}, "--port"),
        (["worker"], {"slots": 0}, "COTEA_SLOTS"),
        (["worker", "--data-root", "no/such/folder"], {}, "--data-root"),
        (["worker"], {"broker_url": "localhost"}, "COTEA_BROKER_URL"),
        (["serve"], {"predict_key": "hunter2"}, "COTEA_API_KEY"),
        (["worker"], {"s3_prefixes": "https://me:hunter2@localhost"}, "COTEA_S3_PREFIXES"),
        (["migrate"], {"database_url": "mysql://me:hunter2@localhost/x"}, "COTEA_DATABASE_URL"),
    ],
)
def test_a_bad_setting_gets_one_line_with_the_remedy(tmp_path, arguments, settings, remedy):
    result = cotea(*arguments, home=tmp_path, **settings)
    [line] = result.stderr.splitlines()
    assert result.returncode == 2
    assert remedy in line
    assert "hunter2" not in line


def test_a_busy_port_is_refused_before_anything_starts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        result = cotea("serve", "--port", other.getsockname()[1], home=tmp_path)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "--port" in result.stderr


def test_settings_survive_the_trip_to_a_child(tmp_path, monkeypatch):
    settings = Settings(
        home=tmp_path, api_key="key", cache_size="1.5GiB", s3_prefixes="s3://a, s3://b/c/"
    )
    for name, value in settings.as_environment().items():
        monkeypatch.setenv(name, value)
    assert Settings() == settings
    assert settings.data_root == tmp_path / "data"


def test_the_demo_writes_its_data_and_job(tmp_path):
    assert main(["demo", "--write-data", str(tmp_path)]) == 0
    assert json.loads((tmp_path / "job.json").read_text()) == DEMO_JOB
    assert list((tmp_path / DEMO_JOB["source"]["train"]).glob("*/*"))


def test_ctrl_c_cuts_the_demo_short(tmp_path):
    env = environment() | {"PYTHONUNBUFFERED": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(["cotea", "demo"], env=env, cwd=tmp_path, **pipes) as demo:
        assert any(line.startswith("The service is at") for line in demo.stdout)
        demo.send_signal(signal.SIGINT)
        demo.communicate(timeout=60)
    assert demo.returncode == 130


def test_the_demo_keeps_a_file_that_it_is_told_to_write(tmp_path):
    (file := tmp_path / "mine.html").write_text("mine")
    assert (main(["demo", "--report", str(file)]), file.read_text()) == (2, "mine")


def test_the_demo_runs_and_then_serves_the_examples_in_the_docs(tmp_path):
    port, output = free_port(), tmp_path / "output"
    env = environment(database_url="postgresql://ignored") | {"COLUMNS": "500"}
    with output.open("w") as file:
        command = ["cotea", "demo", "--serve", f"--port={port}"]
        demo = psutil.Popen(command, env=env, stdout=file, cwd=tmp_path)
    try:
        eventually(lambda: "Ctrl-C" in output.read_text() or demo.poll() is not None, timeout=600)
        text = output.read_text()
        assert re.search(r"student\W+\d+\.\d\W+\d+\.\d\W+\d+\.\d", text)
        assert re.search(r"optdigits/test/\S+ is a \d", text)
        assert "<html" in (tmp_path / "demo-report.html").read_text()
        data = Path(re.search(r"with the images in (.*)\.\n", text)[1])
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as http:
            try_the_examples(http, next(data.glob("optdigits/test/*/*")))
        family = demo.children(recursive=True)
    finally:
        demo.send_signal(signal.SIGINT)
        status = demo.wait(60)
    assert status == 0
    eventually(lambda: not any(map(is_running, family)), timeout=5)
    assert not data.exists()


def try_the_examples(http, image):
    document = http.get("/openapi.json").json()
    paths, schemas = document["paths"], document["components"]["schemas"]

    def with_example(path, method):
        [parameter] = paths[path][method]["parameters"]
        return path.format(**{parameter["name"]: parameter["schema"]["examples"][0]})

    [media_type, _] = paths["/predict"]["post"]["requestBody"]["content"]
    assert media_type == "multipart/form-data"
    assert http.post("/predict", files={"file": image.read_bytes()}).status_code == 200
    assert http.get(with_example("/models/{model}", "get")).status_code == 200
    target = {"model": schemas["AliasTarget"]["properties"]["model"]["examples"][0]}
    assert http.put(with_example("/aliases/{name}", "put"), json=target).status_code == 200
    assert http.delete(with_example("/aliases/{name}", "delete")).status_code == 204

    examples = paths["/jobs"]["post"]["requestBody"]["content"]["application/json"]["examples"]
    assert examples["demo"]["value"] == DEMO_JOB
    for example in examples.values():
        assert http.post("/jobs", json=example["value"]).status_code == 202
