import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cotea_jobs.errors import StoreUnavailable
from cotea_jobs.storage.inputs import S3Inputs
from cotea_worker.stage_main import Crashed, outcome_of
from tests.service.calls import refusal, zipped
from tests.service.servers import s3_variables, use_s3


class FaultyS3(BaseHTTPRequestHandler):
    """Keeps objects in memory, and answers with the server's `fault` until its `mended_at`."""

    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if time.monotonic() < self.server.mended_at:
            status, code = self.server.fault
            body = f'<?xml version="1.0"?>\n<Error><Code>{code}</Code></Error>'.encode()
        elif self.command == "PUT":
            status, body, self.server.objects[self.path] = 200, b"", sent
        else:
            status, body = 200, self.server.objects.get(self.path, b"<ListBucketResult/>")
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def break_s3(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultyS3) as server:
        server.objects, server.mended_at = {"/bucket/a.png": b"image"}, 0
        use_s3(monkeypatch, s3_variables(server.server_port))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def answer_with(status, code, seconds=3600):
            server.fault, server.mended_at = (status, code), time.monotonic() + seconds

        yield answer_with
        server.shutdown()


def fetch(folder):
    return S3Inputs(["s3://bucket/"], folder, 2**20).fetch("s3://bucket/a.png").read_bytes()


def test_an_image_outlasts_throttling(break_s3, tmp_path):
    break_s3(503, "SlowDown", seconds=4)
    assert fetch(tmp_path) == b"image"


def test_an_artifact_outlasts_throttling(break_s3, open_backend, tmp_path):
    store = open_backend(artifact_store="s3://bucket/store").store
    (tmp_path / "file").write_text("weights")
    break_s3(503, "SlowDown", seconds=3)
    store.put_file("key", tmp_path / "file")
    break_s3(429, "TooManyRequests", seconds=3)
    with store.hold("key") as file:
        assert file.read_text() == "weights"


def test_throttling_that_does_not_end_is_an_outage(break_s3, monkeypatch, tmp_path):
    monkeypatch.setattr("cotea_jobs.storage.s3.THROTTLING_SECONDS", 0.1)
    break_s3(503, "SlowDown")
    with pytest.raises(StoreUnavailable) as raised:
        fetch(tmp_path)
    assert isinstance(outcome_of(raised.value, "it"), Crashed)


@pytest.mark.parametrize(
    ("status", "said", "code"),
    [
        (301, "PermanentRedirect", "s3_wrong_region"),
        (400, "AuthorizationHeaderMalformed", "s3_wrong_region"),
        (400, "ExpiredToken", "s3_credentials_expired"),
        (403, "InvalidAccessKeyId", "s3_credentials_invalid"),
        (403, "AccessDenied", "s3_denied"),
    ],
)
def test_a_lasting_fault_is_named(break_s3, serve, open_backend, tmp_path, status, said, code):
    http = serve(open_backend(artifact_store="s3://bucket/store"))
    break_s3(status, said)
    answer = http.post("/datasets", content=zipped({"a.txt": "a"}))
    assert refusal(answer) == (502, code)
    assert "127.0.0.1" not in answer.text
    with pytest.raises(Exception) as raised:  # noqa: PT011
        fetch(tmp_path)
    assert outcome_of(raised.value, "it").error.code == code
