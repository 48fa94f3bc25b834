"""Downloading backbones, from a local stand-in for Hugging Face, and their licences."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import save

from cotea_core.data.files.access import DataAccess
from cotea_core.errors import CoteaError
from cotea_core.networks.backbones import create_backbone
from cotea_core.pipeline import run_job
from cotea_core.pipeline.check import check_networks, dry_run
from cotea_core.progress import UNWATCHED
from tests.core.jobs import RESNET, context_for, small_job

TINY, NON_COMMERCIAL = "test_resnet.r160_in1k", "convnextv2_atto.fcmae_ft_in1k"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(self.server.status)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", "b" * 40)
        self.send_header("Content-Length", len(self.server.file))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.file)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """It answers with `status`, or from the first long pause on with `later_status`."""
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.weights = timm.create_model(TINY).state_dict()
        server.file, server.pauses, server.later_status = save(server.weights), [], None

        def sleep(seconds):
            if seconds > 10:  # The Hub's client pauses for 8 at most.
                server.pauses.append(seconds)
                server.status = server.later_status or server.status

        url = f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("time.sleep", sleep)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def failure_to_load():
    with pytest.raises(CoteaError) as failure:
        create_backbone(TINY, None, pretrained=True)
    assert failure.value.code == "weights_unavailable"
    return failure.value.message


@pytest.mark.parametrize(
    ("status", "remedy", "pauses"),
    [
        (401, "Set HF_TOKEN to a valid token", 0),
        (403, "accept its terms", 0),
        (404, "does not have them", 0),
        (429, "limits requests", 2),
        (503, "is down", 2),
    ],
)
def test_each_answer_has_its_own_remedy(hub, status, remedy, pauses):
    hub.status = status
    assert remedy in failure_to_load()
    assert len(hub.pauses) == pauses


def test_being_offline_is_told_from_a_lost_connection(hub, monkeypatch):
    hub.status = None
    hub.shutdown()
    hub.server_close()
    assert "cannot be reached" in failure_to_load()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE is set" in failure_to_load()
    assert len(hub.pauses) == 2


@pytest.mark.parametrize("status", [429, 503])
def test_a_passing_fault_is_outlasted(hub, status):
    hub.status, hub.later_status = status, 200
    loaded = create_backbone(TINY, None, pretrained=True).state_dict()
    assert all(torch.equal(weight, hub.weights[name]) for name, weight in loaded.items())


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_a_backbone_from_another_host_is_refused(task):
    with pytest.raises(CoteaError, match=r"student_backbone: .* not on Hugging Face"):
        check_networks(small_job(task=task, student_backbone="legacy_seresnet18"))


def test_a_non_commercial_licence_is_named_before_and_after_training(digits, tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained, **options: create(name, **options)
    )
    job = small_job(uda_method="mcc", student_backbone=NON_COMMERCIAL)
    checked = dry_run(job, DataAccess(digits), {}, 1, UNWATCHED)
    report = run_job(job, tmp_path, context_for(digits))
    for summary in (checked.summary, report.data):
        [warning] = [each for each in summary.warnings if "licence" in each]
        assert f"{NON_COMMERCIAL} (cc-by-nc-4.0) forbids commercial use" in warning
    assert report.settings["licences"] == {RESNET: "bsd-3-clause", NON_COMMERCIAL: "cc-by-nc-4.0"}
