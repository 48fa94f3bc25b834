from PIL import Image

from cotea_core.data.dataset.index import validate_job
from cotea_core.data.files.access import DataAccess
from cotea_core.demo import DEMO_JOB, write_demo_data
from cotea_core.spec import JobSpec


def test_the_demos_data_suits_its_job(tmp_path):
    write_demo_data(tmp_path)
    result = validate_job(JobSpec.model_validate(DEMO_JOB), DataAccess(tmp_path), threads=1)
    assert result.ok
    assert result.summary.classes == list("0123456789")
    assert [split.images for split in result.summary.splits.values()] == [2000, 500, 901, 896]
    assert result.summary.warnings == []
    with Image.open(next(tmp_path.glob("optdigits/test/7/*.png"))) as digit:
        assert digit.size == (8, 8)
