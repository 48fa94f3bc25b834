"""A manifest can list a million images, so each way into a job parses it once."""

import pytest

from cotea_core.data.files.access import DataAccess
from cotea_core.data.manifests import read
from cotea_core.pipeline import run_job
from cotea_core.pipeline.check import dry_run
from cotea_core.progress import UNWATCHED
from tests.core.jobs import context_for, run_stages, small_job


@pytest.fixture
def parsed(monkeypatch):
    """The path of each manifest that is parsed."""
    paths, parse = [], read.read_records

    def counting(reading):
        paths.append(reading.options.path)
        return parse(reading)

    monkeypatch.setattr(read, "read_records", counting)
    return paths


@pytest.mark.parametrize("way", ["dry run", "prepare", "run_job"])
def test_each_manifest_is_parsed_once(way, digits, tmp_path, parsed):
    # With no backbone and no size, `finetune` looks at the images' sizes first.
    spec = small_job({"steps": 1, "image_size": None}, preset="finetune", backbone=None)
    if way == "dry run":
        assert dry_run(spec, DataAccess(digits), {}, 1, UNWATCHED).ok
    elif way == "prepare":
        run_stages(spec, tmp_path, context_for(digits), "prepare")
    else:
        run_job(spec, tmp_path, context_for(digits))
    assert parsed == ["mnist/train", "mnist/test", "optdigits/train", "optdigits/test"]
