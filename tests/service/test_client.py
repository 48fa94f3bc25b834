"""The client's transfers and patience, against a scripted server on a real socket."""

import io
import json
import tarfile
import threading
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cotea_client import Client, ServerError
from cotea_client.bodies import TarBody
from cotea_core.errors import CoteaError

NOW = "2025-01-01T00:00:00Z"
UPLOAD = {"id": "d", "name": None, "created_at": NOW, "entries": []}
UPLOAD |= dict.fromkeys(["files", "images", "unpacked_bytes"], 0)


def answer(body, status=200, **headers):
    return status, json.dumps(body).encode(), headers


def refusal(status, code, problems=(), **headers):
    return answer(
        {"error": {"code": code, "message": code, "problems": problems}}, status, **headers
    )


BUSY = refusal(429, "too_many_requests", **{"Retry-After": "7"})


@pytest.fixture
def pauses(monkeypatch):
    asked = []
    monkeypatch.setattr("cotea_client.connection.time.sleep", asked.append)
    return asked


@pytest.fixture
def scripted():
    """Gives a client of a server that has these answers in turn, or asks this function for each."""
    requests, script = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(self)
            status, body, headers = script[0](self) if callable(script[0]) else script.pop(0)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    def client_of(*answers, **options):
        script.extend(answers)
        return Client(f"127.0.0.1:{server.server_port}", **options), requests

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield client_of
        server.shutdown()


def test_an_upload_is_sent_whole_again_after_a_429(scripted, pauses, tmp_path):
    files = {"a/" + "é" * 120 + ".png": b"x" * 3_000_000, "b.csv": b"", "c": b"y" * 512}
    for name, content in (files | {".git/config": b"secret"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    client, requests = scripted(BUSY, answer(UPLOAD))
    steps = []
    client.upload(tmp_path, progress=lambda *step: steps.append(step))

    first, second = (request.body for request in requests)
    assert first == second
    assert steps[-1] == (len(second), len(second))
    assert [int(pause) for pause in pauses] == [7]
    with tarfile.open(fileobj=io.BytesIO(second)) as tar:
        assert {each.name: tar.extractfile(each).read() for each in tar} == files


def test_a_wait_beyond_its_patience_is_not_begun(scripted, pauses):
    client, _ = scripted(BUSY, patience=5)
    with pytest.raises(ServerError) as refused:
        client.jobs()
    assert (refused.value.status, pauses) == (429, [])


@pytest.mark.parametrize("later", [b"", b"longer"])
def test_a_file_that_changes_midway_stops_its_upload(tmp_path, later):
    (file := tmp_path / "a").write_bytes(b"abc")
    body = TarBody([("a", str(file))])
    file.write_bytes(later)
    with pytest.raises(CoteaError, match="changed"):
        list(body)


def test_a_download_that_breaks_leaves_the_old_file(scripted, tmp_path):
    (file := tmp_path / "model.zip").write_bytes(b"old")
    client, _ = scripted((200, b"ne", {"Content-Length": 3}), (200, b"new", {}))
    with pytest.raises(ServerError, match="No answer"):
        client.download_bundle("default", file)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]
    assert client.download_bundle("default", file).read_bytes() == b"new"


def test_events_resume_where_they_broke(scripted, pauses):
    def stream(*events):
        return 200, "".join(events).encode(), {"Content-Type": "text/event-stream"}

    def point(number):
        data = {"time": NOW, "stage": "student", "progress": number / 10, "losses": {}}
        return f"id: {number}\nevent: losses\ndata: {json.dumps(data)}\n\n"

    job = dict.fromkeys(["id", "task", "preset", "uda_method", "student_method", "source"], "x")
    job |= dict.fromkeys(["model", "error", "notice", "started_at", "finished_at"])
    job |= {"status": "failed", "stages": [], "target": "x", "created_at": NOW}
    client, requests = scripted(
        stream(point(1), ": ping\n\n", point(2), point(3)[:-9]),
        refusal(503, "database_unavailable"),
        stream(point(3), f"event: status\ndata: {json.dumps(job)}\n\n"),
    )
    *points, last = client.events("x")
    assert [event.data.progress for event in points] == [0.1, 0.2, 0.3]
    assert (last.id, last.data.status) == ("3", "failed")
    assert [request.headers["Last-Event-ID"] for request in requests] == [None, "2", "2"]


def test_many_images_go_in_small_batches_to_one_model_and_keep_their_order(scripted, tmp_path):
    def predict(request):
        head = f"Content-Type: {request.headers['Content-Type']}\n\n".encode()
        texts = [
            part.get_payload() for part in message_from_bytes(head + request.body).get_payload()
        ]
        if len(texts) > 20 or "huge" in texts:
            return refusal(413, "too_large")
        if set(texts) == {"bad"}:
            return refusal(422, "no_readable_image", [{"code": "bad", "message": ""}] * len(texts))
        results = [{"label": text, "confidence": 1, "top": []} for text in texts]
        return answer({"model": "model_1", "predictions": results})

    client, requests = scripted(predict)
    numbers = [str(number) for number in range(200)]
    images = [*[b"bad"] * 32, *map(str.encode, numbers), b"huge", tmp_path / "missing", b"last"]
    found = client.predict(*images, model="live")

    told = [each.error.code if hasattr(each, "error") else each.label for each in found.predictions]
    assert told == [*["bad"] * 32, *numbers, "too_large", "cannot_read", "last"]
    assert found.model == "model_1"
    assert all(request.path.endswith("model=model_1") for request in requests[5:])


def test_errors_name_no_secret(scripted):
    client, _ = scripted((200, b"<html>", {}))
    with pytest.raises(ServerError, match="not as this version of cotea") as odd:
        Client(client.url.replace("//", "//me:hunter2@")).health()
    with pytest.raises(CoteaError, match="COTEA_API_KEY") as invalid:
        Client(client.url, "hunter2\nx")
    assert "hunter2" not in odd.value.message + invalid.value.message


@pytest.mark.parametrize("name", ["", "..", "a/b", "a\n"])
def test_a_name_cannot_lead_to_another_route(scripted, name):
    client, requests = scripted()
    with pytest.raises(CoteaError, match="cannot be an id"):
        client.delete_model(name)
    assert not requests
