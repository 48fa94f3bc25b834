"""Both artifact stores, the local copies, and `s3://` inputs. S3 is a real local server."""

import os
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cotea_core.errors import CoteaError
from cotea_jobs.errors import ArtifactMissing, StoreUnavailable
from cotea_jobs.settings import Settings
from cotea_jobs.storage.artifacts import open_store
from cotea_jobs.storage.disk import remove_abandoned_temporaries, temporary_folder
from cotea_jobs.storage.inputs import S3Inputs
from cotea_jobs.storage.s3_store import CONTENT, LocalCopies
from tests.service.calls import files_under, refusal, zipped
from tests.service.servers import eventually, free_port, s3_variables, use_s3
from tests.service.stack import QUICK_JOB


@pytest.fixture(params=["folder", "s3"])
def hosts(request, tmp_path):
    """One store, as two hosts see it."""
    place = str(tmp_path / "shared")
    if request.param == "s3":
        request.getfixturevalue("s3")
        place = f"s3://bucket/{secrets.token_hex(4)}"
    return [open_store(Settings(home=tmp_path / name, artifact_store=place)) for name in "ab"]


def folder_of(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    return path


def test_another_host_reads_a_folder_as_it_was(hosts, tmp_path):
    files = {"é #1/a%20b.png": b"a", "empty": b"", "two parts": os.urandom(17 * 2**20)}
    folder = folder_of(tmp_path / "folder", files)
    (folder / "link").symlink_to("empty")
    (folder / "dangling").symlink_to("gone")
    hosts[0].put_folder("datasets/one", folder)
    for host in hosts:
        host.check()
        with host.hold("datasets/one") as copy:
            is_the_same = files_under(copy) == files | {"link": b""}
            assert is_the_same
            assert (copy / "dangling").is_symlink()


def test_a_file_is_replaced_and_deleting_a_job_frees_only_that_job(hosts, tmp_path):
    writer, reader = hosts
    for key, content in [("jobs/a/x", "old"), ("jobs/a/x", "new"), ("jobs/ab/x", "other")]:
        file = tmp_path / content
        file.write_text(content)
        writer.put_file(key, file)
    with reader.hold("jobs/a/x") as copy:
        assert copy.read_text() == "new"
    for _ in range(2):
        writer.delete("jobs/a")
    reader.tidy()
    with pytest.raises(ArtifactMissing), reader.hold("jobs/a/x"):
        pass
    assert files_under(tmp_path / "b") == {}
    with reader.hold("jobs/ab/x") as copy:
        assert copy.read_text() == "other"


def test_copies_are_capped_but_never_taken_from_a_reader(tmp_path):
    copies = LocalCopies(tmp_path, max_bytes=250)

    def hold(key):
        return copies.hold(key, lambda folder: (folder / CONTENT).write_bytes(bytes(100)))

    with hold("in/use") as file:
        for age, key in enumerate("abc"):
            with hold(key):
                os.utime(tmp_path / "in%2Fuse/size", (age, age))
        assert (sorted(copies.keys()), file.exists()) == (["c", "in/use"], True)
    with hold("d"):
        assert sorted(copies.keys()) == ["c", "d"]


def test_the_latest_copy_stays_however_large(tmp_path):
    copies = LocalCopies(tmp_path, max_bytes=1)
    with copies.hold("key", lambda folder: (folder / CONTENT).write_text("large")):
        pass
    assert copies.keys() == ["key"]


def test_writers_of_one_key_do_not_collide(tmp_path):
    store = open_store(Settings(home=tmp_path))
    files = folder_of(tmp_path / "files", {str(n): b"whole" for n in range(32)}).iterdir()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda file: store.put_file("key", file), files))
    assert files_under(tmp_path / "artifacts") == {"key": b"whole"}


def test_readers_share_one_download_and_a_failed_one_leaves_nothing(tmp_path):
    copies, fills = LocalCopies(tmp_path, max_bytes=100), []

    def fail(folder):
        (folder / CONTENT).write_text("half")
        raise StoreUnavailable

    def read(_):
        with copies.hold("key", lambda f: fills.append((f / CONTENT).write_text("whole"))) as file:
            return file.read_text()

    with pytest.raises(StoreUnavailable), copies.hold("key", fail):
        pass
    assert copies.keys() == []
    with ThreadPoolExecutor(8) as pool:
        assert (set(pool.map(read, range(32))), len(fills)) == ({"whole"}, 1)


def test_only_a_dead_processs_temporary_folder_is_removed(tmp_path):
    code = (
        "import os, pathlib, sys; from cotea_jobs.storage.disk import temporary_folder\n"
        "with temporary_folder(pathlib.Path(sys.argv[1])): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    with temporary_folder(tmp_path) as alive:
        assert len(list(tmp_path.glob("tmp/*"))) == 2
        remove_abandoned_temporaries(tmp_path)
        assert list(tmp_path.glob("tmp/*")) == [alive]


def test_jobs_read_s3_only_under_the_allowed_prefixes(serve, open_backend, s3, data_root):
    image = (data_root / "target/train/red/0.png").read_bytes()
    for key in ["open/a b+é.png", "open/lists/near.png", "opened/a.png", "closed/a.png"]:
        s3.bucket.put(key, image)
    outside = ["s3://bucket/opened/a.png", "s3://bucket/open/../closed/a.png", "s3://other/a.png"]
    rows = ["near.png", "../a b+é.png", "gone.png", "../../closed/a.png", *outside]
    s3.bucket.put("open/lists/all.txt", "\n".join(rows).encode())
    backend = open_backend(s3_prefixes="s3://bucket/open")
    http = serve(backend)

    def target(manifest):
        return QUICK_JOB | {"target": {"train": manifest}}

    result = http.post("/jobs/validate", json=target("s3://bucket/open/lists/all.txt")).json()
    assert result["summary"]["splits"]["target_train"]["images"] == 2
    assert {problem["file"]: problem["code"] for problem in result["problems"]} == {
        "s3://bucket/open/lists/gone.png": "missing_file",
        **dict.fromkeys(["s3://bucket/closed/a.png", *outside], "s3_not_allowed"),
    }
    for manifest, code in [
        ("s3://bucket/closed/list.txt", "s3_not_allowed"),
        ("s3://bucket/open/lists/", "missing_file"),
        ("s3://bucket/open/lists", "missing_file"),
        (f"{s3.variables['AWS_ENDPOINT_URL']}/bucket/open/lists/all.txt", "remote_path"),
    ]:
        [problem] = http.post("/jobs", json=target(manifest)).json()["error"]["problems"]
        assert problem["code"] == code, manifest
    assert list(backend.settings.home.glob("tmp/*")) == []


def test_downloaded_inputs_are_capped(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("cotea_jobs.storage.inputs._ALWAYS_KEPT", 1)
    monkeypatch.setattr("cotea_core.schemas.limits.MAX_IMAGE_BYTES", 100)
    inputs = S3Inputs(["s3://bucket/capped/"], tmp_path, max_bytes=250)
    for number in [*range(5), 0]:
        s3.bucket.put(f"capped/{number}.png", bytes([number] * 100))
        assert inputs.fetch(f"s3://bucket/capped/{number}.png").read_bytes()[0] == number
    s3.bucket.put("capped/large.png", bytes(101))
    with pytest.raises(CoteaError, match="more than 100 bytes"):
        inputs.fetch("s3://bucket/capped/large.png")
    assert len(list(tmp_path.iterdir())) == 2


def test_a_store_that_is_down_gives_503_and_is_not_named(serve, open_backend, monkeypatch):
    port = free_port()
    use_s3(monkeypatch, s3_variables(port))
    http = serve(open_backend(artifact_store="s3://private-bucket"))
    eventually(lambda: http.app.state.serving.is_warm)
    for response in [http.get("/ready"), http.post("/datasets", content=zipped({"a": "a"}))]:
        assert refusal(response) == (503, "store_unavailable")
        assert "private-bucket" not in response.text
    assert http.get("/health").status_code == 200
