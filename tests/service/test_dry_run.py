"""`POST /jobs/validate` in this process, and `cotea validate` with no server."""

import io
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest
import uvicorn

from cotea_api.app import create_app
from cotea_cli.main import main
from cotea_core.progress import Stopped
from tests.service.calls import JSON, refusal
from tests.service.servers import eventually, free_port
from tests.service.stack import CLASSES, QUICK_JOB


def test_a_good_job_gets_its_counts_and_is_not_queued(http):
    result = http.post("/jobs/validate", json=QUICK_JOB).json()
    assert (result["ok"], result["problems"], result["summary"]["classes"]) == (True, [], CLASSES)
    assert result["summary"]["splits"]["source_train"]["per_class"] == dict.fromkeys(CLASSES, 8)
    assert http.get("/jobs").json()["total"] == 0


def test_faults_of_networks_teachers_and_data_come_in_one_answer(http, data_root):
    job = QUICK_JOB | {
        "backbone": "no_such_net",
        "student_backbone": "nor_this",
        "teachers": {"source": "nobody", "target": "neither"},
        "target": {"train": {"items": [{"image": "gone.png"}]}, "test": {"dataset": "unknown"}},
    }
    response = http.post("/jobs/validate", json=job)
    assert (response.status_code, response.json()["ok"]) == (200, False)
    assert [problem["field"] for problem in response.json()["problems"]] == [
        *("backbone", "student_backbone", "uda_method", "teachers.source", "teachers.target"),
        *("target.test", "target.train"),
    ]
    assert str(data_root) not in response.text

    unfit = QUICK_JOB | {"uda_method": "cdtrans", "student_backbone": "nor_this"}
    problems = http.post("/jobs/validate", json=unfit).json()["problems"]
    assert {problem["field"] for problem in problems} == {"student_backbone", "uda_method"}


def test_dry_runs_leave_room_for_other_requests(http, monkeypatch):
    release, started = threading.Event(), []

    def slow(*_):
        started.append(True)
        release.wait(120)
        raise KeyError

    monkeypatch.setattr("cotea_api.lazy_imports.dry_run", slow)
    with ThreadPoolExecutor(60) as pool:
        try:
            calls = [pool.submit(http.post, "/jobs/validate", json=QUICK_JOB) for _ in range(60)]
            eventually(lambda: sum(call.done() for call in calls) == 60 - 16 and len(started) > 1)
            refusals = {refusal(call.result()) for call in calls if call.done()}
            assert (refusals, len(started)) == ({(429, "too_many_requests")}, 2)
            job = http.post("/jobs", json=QUICK_JOB).headers["Location"]
            assert http.post(f"{job}/cancel").json()["status"] == "cancelled"
        finally:
            release.set()


def test_a_dry_run_stops_when_its_caller_leaves(open_backend, monkeypatch):
    started, stopped = threading.Event(), threading.Event()

    def endless(*arguments):
        started.set()
        with pytest.raises(Stopped):
            eventually(lambda: arguments[-1].advance(0.5))
        stopped.set()
        raise Stopped

    monkeypatch.setattr("cotea_api.lazy_imports.dry_run", endless)
    app = create_app(open_backend())
    server = uvicorn.Server(uvicorn.Config(app, port=free_port(), log_config=None))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(server.run)
        try:
            eventually(lambda: server.started)
            with closing(HTTPConnection("127.0.0.1", server.config.port)) as caller:
                caller.request("POST", "/jobs/validate", json.dumps(QUICK_JOB), JSON)
                assert started.wait(120)
            assert stopped.wait(120)
        finally:
            server.should_exit = True


@pytest.fixture
def validate(monkeypatch, capsys):
    def run(text, *options):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        status = main(["validate", "-", *map(str, options)])
        return status, "".join(capsys.readouterr())

    return run


def test_the_command_prints_counts_or_the_apis_json(validate, http, data_root, tmp_path, capsys):
    file = tmp_path / "job.json"
    file.write_text(json.dumps(QUICK_JOB), encoding="utf-8-sig")
    assert main(["validate", str(file), "--data-root", str(data_root)]) == 0
    output = capsys.readouterr().out
    assert all(text in output for text in [*CLASSES, "target.train", "24", "No problems."])

    for job, expected in [(QUICK_JOB, 0), (QUICK_JOB | {"backbone": "x"}, 1), ({"epochs": 1}, 1)]:
        status, output = validate(json.dumps(job), "--data-root", data_root, "--json")
        answer = http.post("/jobs/validate", json=job).json()
        assert (status, json.loads(output)) == (expected, answer)


def test_the_command_shows_users_text_as_text(validate, data_root, tmp_path):
    root = shutil.copytree(data_root, tmp_path / "data")
    (root / "target/train/[bold]:smile:\x9b.png").touch()
    status, output = validate(json.dumps(QUICK_JOB), "--data-root", root)
    assert status == 1
    assert r"target/train/[bold]:smile:\x9b.png: The file is empty." in output


def test_the_command_tells_a_bad_job_from_one_that_it_could_not_check(validate, data_root):
    job, nobody = json.dumps(QUICK_JOB), f"http://127.0.0.1:{free_port()}"
    for text, options, expected, hint in [
        ("{", ["--data-root", data_root], 1, "not valid JSON"),
        ("[]", ["--data-root", data_root], 1, "JSON object"),
        (job, ["--data-root", data_root / "nowhere"], 2, "not a folder"),
        (job, ["--url", nobody], 5, "--data-root"),
        (job, ["--url", "http://[::1"], 2, "http://HOST:PORT"),
    ]:
        status, output = validate(text, *options)
        assert (status, hint in output) == (expected, True), output


@pytest.mark.parametrize("route", ["/jobs", "/jobs/validate"])
@pytest.mark.parametrize("text", ["\0", "\ud800", "x" * 4000, {"a": ["\ud800"]}], ids=range(4))
def test_odd_text_in_a_job_gets_no_5xx(http, route, text):
    items = [{"image": f"source/train/{name}/0.png", "label": name} for name in CLASSES]
    for change in [
        {
            "source": {
                "train": {"items": [*items, {"image": "source/train/red/1.png", "label": text}]}
            }
        },
        {"source": {"train": {"items": [*items, {"image": text, "label": "red"}]}}},
        {"source": {"train": {"dataset": text}}},
        {"classes": [*CLASSES, text]},
        {"teachers": {"source": text}},
    ]:
        headers = JSON | {"Idempotency-Key": next(iter(change))}
        response = http.post(route, content=json.dumps(QUICK_JOB | change), headers=headers)
        assert response.status_code < 500, change
