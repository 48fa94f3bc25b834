"""The dashboard, in a real browser, against a real server that has a key."""

import json
import secrets
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from cotea_core.data.images.draw import class_colours
from tests.service.servers import program
from tests.service.stack import ENDLESS_JOB, QUICK_JOB, REJECTED_JOB, Stack, write_images

HOSTILE = "<img src=x onerror=alert(1)>"
PHONE = {"width": 375, "height": 740}
PATIENCE_MILLISECONDS = 180_000


class Dashboard:
    """A phone's browser, and all that it should never have seen."""

    def __init__(self, page, stack):
        self.page, self.stack = page, stack
        self.faults, self.refusals = [], []
        page.on("console", self._logged)
        page.on("pageerror", lambda error: self.faults.append(error.message))
        page.on("dialog", lambda alert: (self.faults.append("A script ran."), alert.dismiss()))
        page.on("request", self._requested)

    def _logged(self, message):
        _, is_refusal, status = message.text.partition("responded with a status of ")
        if is_refusal:
            self.refusals.append(int(status[:3]))
        elif message.type == "error":
            self.faults.append(message.text)

    def _requested(self, request):
        is_local = request.url.removeprefix("blob:").startswith((f"{self.stack.url}/", "data:"))
        if not is_local or self.stack.key in request.url:
            self.faults.append(request.url)

    def open(self, address="", key=None):
        self.page.goto(f"{self.stack.url}/#/{address}")
        self.enter_key(key or self.stack.key)

    def enter_key(self, key):
        self.page.get_by_label("API key").fill(key)
        self.page.keyboard.press("Enter")

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).click()

    def confirm(self, name):
        self.press(name, self.page.get_by_role("dialog"))

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).first.click()

    def give(self, button, files):
        with self.page.expect_file_chooser() as choosing:
            self.press(button)
        choosing.value.set_files(files)

    def download(self, button):
        with self.page.expect_download() as downloading:
            self.press(button)
        return Path(downloading.value.path())

    def choose(self, title, *folders, upload=None):
        self.press("Choose or drop data", self.page.get_by_role("group", name=title, exact=True))
        if upload:
            self.give("Upload a folder", upload)
        self.page.get_by_label("Folders above").get_by_role("button").first.click()
        for folder in folders:
            self.press(folder, self.page.get_by_label("Contents"))
        self.press("Use this folder")

    def shows(self, text, within=None):
        """As text, on a page that fits its width."""
        shown = (within or self.page).get_by_text(text).filter(visible=True).first
        expect(shown).to_be_visible()
        for frame in self.page.frames:
            assert frame.locator("[onerror], [src=x]").count() == 0
            root = frame.locator("html")
            assert root.evaluate("root => root.scrollWidth - root.clientWidth") == 0


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory, data_root):
    folder = tmp_path_factory.mktemp("dashboard")
    with Stack(folder, data_root, api_key=secrets.token_hex(16)) as stack:
        yield stack


@pytest.fixture
def dashboard(browser, server):
    with browser.new_context(viewport=PHONE) as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        dashboard = Dashboard(context.new_page(), server)
        yield dashboard
    server.reset()
    assert dashboard.faults == []


def test_from_a_folder_of_images_to_predictions(dashboard, tmp_path):
    page, client = dashboard.page, dashboard.stack.client
    write_images(folder := tmp_path / HOSTILE)
    for red in list(folder.glob("*/*/red")):
        red.rename(red.with_name(HOSTILE))
    # Its name is too long for a tar's header.
    (broken := folder / "target/train" / f"{'é' * 60}{HOSTILE}.png").write_text("No image.")

    dashboard.open()
    dashboard.follow("New job")
    dashboard.choose("Source images", "source", "train", upload=folder)
    dashboard.choose("Target images", "target", "train")
    dashboard.choose("Target test set optional", "target", "test")
    page.get_by_label("Adaptation method").select_option("mcc")
    page.get_by_text("Advanced settings").click()
    page.get_by_label("Backbone", exact=True).fill(QUICK_JOB["backbone"])
    page.get_by_label("Image size").fill("32")
    page.get_by_label("Steps").fill("0")
    dashboard.press("Validate")
    dashboard.shows("greater than or equal to 1", page.locator("[data-field='training.steps']"))

    page.get_by_label("Steps").fill("10")
    dashboard.press("Validate")
    problems = page.get_by_role("group", name="Target images").get_by_role("alert")
    dashboard.shows(broken.name, problems)
    assert problems.text_content().count(broken.name) == 1
    page.get_by_label("Skip unreadable").check()
    dashboard.press("Validate")
    dashboard.shows("Ready to submit")
    dashboard.shows(HOSTILE, page.get_by_role("table"))
    page.reload()  # The form outlives this.
    written = json.loads(page.locator("pre").text_content())
    assert written["training"] == QUICK_JOB["training"]

    gate = dashboard.stack.gate("student", "ending")
    dashboard.press("Submit")
    dashboard.shows("Running")
    gate.reached()
    expect(page.get_by_role("progressbar", name="Source teacher")).to_have_attribute("value", "1")
    expect(page.get_by_role("img", name="Losses of the source teacher")).to_be_visible()
    gate.open()
    dashboard.shows(HOSTILE, page.frame_locator("iframe").locator("table"))
    job = client.jobs().items[0]
    report = json.loads(dashboard.download("Download as JSON").read_text())
    assert report["scores"]["student"]["target"] == job.scores.target

    dashboard.follow("Try it")
    image = folder / "target/train" / HOSTILE / "0.png"
    dashboard.give("Choose images", [image, broken])
    expect(page.get_by_role("article").get_by_role("heading")).to_have_text(HOSTILE)
    expect(page.get_by_role("article", name=broken.name).get_by_role("alert")).to_be_visible()

    for name in ("Jobs", "Uploads"):
        dashboard.follow(name)
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        dashboard.shows(HOSTILE)

    dashboard.follow("Models")
    dashboard.follow(job.model)
    dashboard.shows(HOSTILE)
    bundle = shutil.copy(dashboard.download("Download the bundle"), tmp_path / f"{HOSTILE}.zip")
    dashboard.press("Score on data")
    dashboard.choose("Images", "target", "test", upload=folder)
    dashboard.press("Start")
    dashboard.shows(HOSTILE, page.locator(".bars"))
    dashboard.shows(f"{job.scores.target:.1f}%")
    assert HOSTILE in dashboard.download("Predictions as CSV").read_text()

    before = client.model("default").id
    dashboard.follow("Models")
    dashboard.give("Import a bundle", bundle)
    dashboard.press("Point an alias here")
    dashboard.press("Set alias")
    dashboard.press("Roll back")
    assert client.model("default").name == HOSTILE
    dashboard.confirm("Roll back")
    dashboard.shows("None. An alias")
    assert client.model("default").id == before
    dashboard.press("Delete")
    page.get_by_label("Give up rolling back default").check()
    dashboard.confirm("Delete model")
    dashboard.shows("The model is deleted")
    assert HOSTILE not in [model.name for model in client.models().items]
    assert dashboard.refusals == [401, 422, 422]


def test_a_rejected_model_is_marked_and_needs_consent_and_a_stale_page_moves_nothing(dashboard):
    page, client = dashboard.page, dashboard.stack.client
    good, bad = (client.wait(client.submit(job).id) for job in (QUICK_JOB, REJECTED_JOB))
    client.set_alias("live", good.model)
    dashboard.open(f"jobs/{bad.id}")
    dashboard.shows("Reject", page.locator(".heading"))
    for name in ("Jobs", "Models"):
        dashboard.follow(name)
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        dashboard.shows("Reject", page.locator("tbody tr").first)

    dashboard.follow(bad.model)
    dashboard.shows("Do not use this model")
    expect(page.locator(".figures")).not_to_contain_text("≈")
    dashboard.press("Point an alias here")
    page.get_by_role("dialog").get_by_label("Alias").fill("live")
    dashboard.confirm("Set alias")
    expect(page.locator("dialog :invalid[type=checkbox]")).to_be_focused()
    assert client.model("live").id == good.model
    page.get_by_label("Use this rejected model anyway").check()
    dashboard.confirm("Set alias")

    dashboard.press("Roll back")
    assert client.roll_back_alias("live").model == good.model  # A colleague was quicker.
    dashboard.confirm("Roll back")
    dashboard.shows(f"now points to {good.model}", page.get_by_role("dialog"))
    dashboard.shows("None. An alias")
    assert (client.model("live").id, dashboard.refusals) == (good.model, [401, 409])
    client.delete_alias("live")


def test_a_mask_is_shown_with_its_legend(dashboard, tmp_path):
    page, client = dashboard.page, dashboard.stack.client
    for kind in ("images", "masks"):
        (tmp_path / kind).mkdir()
    for number in range(6):
        mask = np.tile(np.arange(64) > 24 + 3 * number, (48, 1)).astype(np.uint8)
        Image.fromarray(mask).save(tmp_path / f"masks/{number}.png")
        Image.fromarray(mask * 200).save(tmp_path / f"images/{number}.png")
    images = {"train": {"dataset": client.upload(tmp_path).id}}
    # JavaScript would sort a name that is a number ahead of the others.
    classes = [HOSTILE, "7"]
    body = QUICK_JOB | {"task": "segmentation", "source": images, "target": images}
    job = client.submit(body | {"uda_method": "auto", "classes": classes})

    dashboard.open(f"jobs/{job.id}")
    dashboard.press("Label a sample")
    with zipfile.ZipFile(dashboard.download("Download")) as sample:
        assert sum(name.endswith(".png") for name in sample.namelist()) == 6
    dashboard.follow("Try it")
    dashboard.give("Choose images", tmp_path / "images/0.png")
    overlay = page.get_by_role("img", name="The mask over the image")
    expect(overlay).to_have_js_property("naturalWidth", 64)
    dashboard.shows(HOSTILE)
    for name, (red, green, blue) in zip(classes, class_colours(2), strict=True):
        swatch = page.get_by_role("listitem").filter(has=page.get_by_text(name, exact=True))
        expect(swatch.locator(".swatch")).to_have_css("color", f"rgb({red}, {green}, {blue})")


def test_a_job_is_followed_cancelled_retried_and_deleted(dashboard):
    page, client = dashboard.page, dashboard.stack.client
    job = client.submit(ENDLESS_JOB)
    dashboard.open(f"jobs/{job.id}", key="wrong")
    dashboard.shows("That is not this server's key")
    dashboard.enter_key(dashboard.stack.key)
    dashboard.shows("left")

    dashboard.press("Cancel job")
    dashboard.confirm("Let it run")
    assert client.job(job.id).status == "running"
    dashboard.press("Cancel job")
    dashboard.confirm("Yes, cancel it")
    dashboard.press("Retry")
    dashboard.press("Cancel job")
    dashboard.confirm("Yes, cancel it")
    # The stream was opened again after the retry, and repeated nothing.
    messages = page.get_by_role("group", name="Log").locator("li > :last-child")
    expect(messages.filter(has_text="ancelled")).to_have_count(2)
    expect(messages.filter(has_text=client.logs(job.id).items[0].message)).to_have_count(1)

    dashboard.follow("Jobs")
    dashboard.follow("Cancelled")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.locator("tbody a").click()
    dashboard.press("Delete")
    dashboard.confirm("Delete job")
    dashboard.shows("The job is deleted")
    assert job.id not in [other.id for other in client.jobs().items]


def test_a_job_that_lists_too_much_to_store_can_be_started_again(dashboard):
    page, job = dashboard.page, dashboard.stack.client.submit(QUICK_JOB)
    dashboard.stack.client.cancel(job.id)
    spec = QUICK_JOB | {"target": {"train": {"items": [{"image": "a" * 1000}] * 6000}}}
    page.route("**/spec", lambda route: route.fulfill(json=spec))
    dashboard.open(f"jobs/{job.id}")
    page.get_by_role("radio", name="Settings").check()
    expect(page.locator("pre")).to_contain_text("and 5900 more")
    dashboard.press("New job from these settings")
    dashboard.shows("6,000 listed images")


def test_pages_may_run_only_their_own_scripts(http):
    page = http.get("/").headers["content-security-policy"]
    assert "script-src 'self';" in page
    assert "unsafe" not in page
    frame = http.get("/assets/report-frame.html").headers["content-security-policy"]
    assert frame.startswith("default-src 'none'")
    assert "script" not in frame
    assert http.get("/assets/%2e%2e/routes.py").status_code == 404
