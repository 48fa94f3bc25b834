import pytest

from cotea_jobs.backend import Backend
from cotea_jobs.settings import Settings
from cotea_migrations.upgrade import upgrade
from tests.service.calls import refusal, zipped


@pytest.fixture
def browser(serve, tmp_path):
    root = tmp_path / "root"
    (root / "photos/Zoo").mkdir(parents=True)
    for name in ["a.jpg", "labels.csv", ".hidden"]:
        (root / "photos" / name).write_text("abc")
    (tmp_path / "private").mkdir()
    (root / "photos/out").symlink_to(tmp_path / "private")
    (root / "photos/in").symlink_to("Zoo")
    backend = Backend.open(Settings(home=tmp_path / "home", data_root=root))
    upgrade(backend.database)
    return serve(backend)


def listed(response):
    return [(item["path"], item["kind"], item["size_bytes"]) for item in response.json()["items"]]


def test_a_folder_shows_only_what_a_job_could_read(browser):
    assert listed(browser.get("/files")) == [("photos", "folder", None)]
    assert listed(browser.get("/files?path=photos/")) == [
        ("photos/in", "folder", None),
        ("photos/Zoo", "folder", None),
        ("photos/labels.csv", "file", 3),
        ("photos/a.jpg", "image", 3),
    ]
    page = browser.get("/files?path=photos&limit=1&offset=3")
    assert (listed(page), page.json()["total"]) == ([("photos/a.jpg", "image", 3)], 4)


def test_nothing_outside_the_root_is_listed(browser, tmp_path):
    for path in ["photos/out", "nowhere", "photos/a.jpg"]:
        assert refusal(browser.get("/files", params={"path": path})) == (404, "folder_not_found")
    for path in ["..", "photos/../../private", "..\\private", str(tmp_path / "private")]:
        assert refusal(browser.get("/files", params={"path": path})) == (422, "outside_root")
    assert refusal(browser.get("/files?path=%00")) == (422, "invalid_path")


def test_an_upload_can_be_browsed(browser):
    upload = browser.post("/datasets", content=zipped({"cats/1.png": b"x"})).json()["id"]
    assert listed(browser.get(f"/files?dataset={upload}&path=cats")) == [("cats/1.png", "image", 1)]
    assert refusal(browser.get("/files?dataset=gone")) == (404, "dataset_not_found")


def test_hidden_paths_and_the_servers_home_are_refused(serve, tmp_path):
    (tmp_path / ".private").mkdir()
    (tmp_path / "door").symlink_to(".private")
    for name in (".env", "secrets.txt"):
        (tmp_path / name).write_text("DB_PASSWORD=hunter2\n")
    backend = Backend.open(Settings(home=tmp_path / "home", data_root=tmp_path))
    upgrade(backend.database)
    http = serve(backend)
    assert listed(http.get("/files")) == [("secrets.txt", "file", 20)]
    for path in (".private", "home", "home/artifacts"):
        assert refusal(http.get("/files", params={"path": path})) == (422, "hidden_path")
    assert refusal(http.get("/files?path=door")) == (404, "folder_not_found")
    for path, code in ((".env", "hidden_path"), ("secrets.txt", "no_images")):
        for route in ("/jobs", "/jobs/validate"):
            answer = http.post(route, json={"source": {"train": path}, "target": {"train": path}})
            assert code in answer.text
            assert "hunter2" not in answer.text
