from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from cotea_core.demo import write_demo_data
from cotea_core.inference.predictor import Predictor
from cotea_core.schemas.report import Report
from tests.core.jobs import context_for, run_stages, small_job


class Trained(NamedTuple):
    data: Path
    folders: dict[str, Path]
    report: Report

    @property
    def bundle(self):
        return self.folders["export"] / "bundle"

    def images(self, domain):
        return sorted(self.data.glob(f"{domain}/test/*/*"))


def compiled_job():
    """The smallest network that is compiled, and tried in lower precision."""
    return small_job({"image_size": 96, "steps": 40, "batch_size": 16}, uda_method="mcc")


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """On three classes of real digits, with just enough training images for the precision check."""
    data, folder = tmp_path_factory.mktemp("digits"), tmp_path_factory.mktemp("trained")
    write_demo_data(data)
    for class_folder in data.glob("*/*/*"):
        kept = {"train": 25, "test": 8}[class_folder.parent.name] * (class_folder.name in "012")
        for image in sorted(class_folder.iterdir())[kept:]:
            image.unlink()
        if not kept:
            class_folder.rmdir()
    folders = run_stages(compiled_job(), folder, context_for(data, cache_folder=data / "cache"))
    report = Report.model_validate_json((folders["export"] / "report.json").read_bytes())
    return Trained(data, folders, report)


@pytest.fixture(scope="session")
def predictor(trained):
    return Predictor(trained.bundle, threads=2)
