import base64
import io
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

from cotea_core.pipeline.artifacts import ModelFolder, ModelNotes, Stage
from cotea_core.pipeline.export import trained_job
from cotea_core.progress import Monitor
from cotea_core.report.build import _without_locations, build_report
from cotea_core.report_page import render_html
from cotea_core.schemas.report import MODELS, Choice, Report
from cotea_core.schemas.splits import Split
from cotea_core.spec import JobSpec
from cotea_core.tasks import TASKS
from tests.core.jobs import DINO, context_for, run_stages, small_job

HOSTILE = '"><img src=x onerror=alert(1)>{{7*7}}'


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(render_html(report))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def trained(spec, root, folder, **options):
    context = context_for(root, **options)
    return Stage(spec, run_stages(spec, folder, context, until="student"), folder, context)


def report_on(stage, served_outputs=None):
    return build_report(trained_job(stage), stage.progress, served_outputs)


def opened(jpeg):
    return Image.open(io.BytesIO(base64.b64decode(jpeg)), formats=["JPEG"])


@pytest.fixture(scope="module")
def stage(digits, tmp_path_factory):
    root = tmp_path_factory.mktemp("report") / "data"
    shutil.copytree(digits, root)
    for folder in list(root.glob("*/*/0")):
        folder.rename(folder.with_name(HOSTILE))
    return trained(small_job({"steps": 10}, uda_method="fixbi"), root, root.parent / "stages")


@pytest.fixture(scope="module")
def report(stage):
    return report_on(stage)


def test_a_hostile_class_name_stays_text_and_the_page_fetches_nothing(report):
    page = Page(report)
    assert HOSTILE in report.classes
    assert HOSTILE in page.text
    assert {"script", "link", "iframe", "a"}.isdisjoint(tag for tag, _ in page.tags)
    assert not any(name.startswith("on") for _, found in page.tags for name in found)
    sources = [found["src"] for _, found in page.tags if "src" in found]
    assert sources
    assert all(source.startswith("data:image/jpeg;base64,") for source in sources)
    assert any("default-src 'none'" in found.get("content", "") for _, found in page.tags)


def test_the_job_to_reproduce_is_valid_and_keeps_how_its_data_is_read():
    options = {"colour_map": {"0": None, "1": "road"}, "ignore_values": [], "split": "val"}
    source, target = {"dataset": "upload", **options}, {"items": [{"image": "a.png"}]}
    job = _without_locations(small_job(source={"train": source}, target={"train": target}))
    assert job["source"] == {"train": {"path": "PATH_TO_SOURCE_TRAIN", **options}}
    assert JobSpec.model_validate(job).target.train.path == "PATH_TO_TARGET_TRAIN"


def test_the_figures_bear_each_other_out(report):
    for domain in ("source", "target"):
        groups = report.teacher_groups[domain]
        for model, found in report.measured[domain].items():
            parts = (groups.agree, groups.disagree)
            from_groups = sum(each.share * each.accuracy.get(model, 0) / 100 for each in parts)
            assert getattr(getattr(report.scores, model), domain) == found.score
            assert found.score == pytest.approx(from_groups)
    before, after = report.scores.source_teacher, report.scores.student
    assert report.gain["expanded"].score == pytest.approx(after.expanded - before.expanded)


def test_every_model_has_its_own_grad_cam(report):
    assert {each.split for each in report.pictures.examples} == {"source_test", "target_test"}
    maps = [[each.answers[model].jpeg for each in report.pictures.examples] for model in MODELS]
    assert all(opened(jpeg).size == (176, 176) for row in maps for jpeg in row)
    assert maps[0] != maps[1] != maps[2] != maps[0]


def test_the_hardest_images_are_those_that_the_teachers_dispute(stage, report):
    source, target = (stage.model(name).outputs("target_train").argmax(1) for name in MODELS[:2])
    disputed = np.array(stage.prepared.data.names("target_train"))[source != target]
    assert report.unlabelled.teachers_agree == pytest.approx(100 * np.mean(source == target))
    assert len(report.pictures.hardest) == min(len(disputed), 8) > 0
    assert {each.name for each in report.pictures.hardest} <= set(disputed)


def test_served_outputs_are_scored_and_lost_images_only_cost_their_pictures(stage, report):
    labels = stage.prepared.data.labels(Split.TARGET_TEST)
    moved = stage.output / "moved"
    (stage.output.parent / "data" / "optdigits").rename(moved)
    try:
        again = report_on(stage, {"target_test": np.eye(3, dtype=np.float32)[labels]})
    finally:
        moved.rename(stage.output.parent / "data" / "optdigits")
    assert again.scores.student.target == 100 != report.scores.student.target
    assert {each.split for each in again.pictures.examples} == {"source_test"}
    assert "moved or changed" in Page(again).text


def test_a_stored_teacher_says_why_it_has_no_grad_cam(stage, tmp_path):
    stored = ModelFolder(shutil.copytree(stage.inputs["target_teacher"], tmp_path / "stored"))
    stored.write_notes(ModelNotes(method=None))
    report = report_on(replace(stage, inputs={**stage.inputs, "target_teacher": stored.path}))
    answers = report.pictures.examples[0].answers
    assert [model for model in MODELS if answers[model].jpeg is None] == ["target_teacher"]
    assert "target teacher has no Grad-CAM: it is a stored model" in Page(report).text


def test_it_is_useful_without_target_labels(digits, tmp_path, monkeypatch):
    fractions = []

    class Recorder(Monitor):
        def progress(self, fraction, losses):
            fractions.append(fraction)

    spec = small_job(
        {"image_size": 28, "steps": 2},
        target={"train": "optdigits/train"},
        uda_method="mcc",
        backbone=DINO,
        preset="finetune",
    )
    stage = trained(spec, digits, tmp_path, monitor=Recorder())
    monkeypatch.setattr("cotea_core.progress._REPORT_SECONDS", 0)
    fractions.clear()
    report = report_on(stage)

    assert list(report.measured) == ["source"]
    assert sum(each.predicted["student"] for each in report.unlabelled.class_mix) == pytest.approx(
        100, abs=0.01
    )
    on_target = [each for each in report.pictures.examples if each.split == "target_train"]
    assert on_target
    assert all(each.truth is None and each.answers["student"].jpeg for each in on_target)
    assert "not measured" in Page(report).text
    assert np.diff(fractions).min() > -1e-9


def test_the_page_says_when_auto_kept_the_source_teacher(report):
    kept = report.model_copy(deep=True)
    kept.verdict.auto = Choice(teacher="source_teacher", reason="There is no shift.")
    assert "kept the source teacher" in Page(kept).text
    assert "kept the source teacher" not in Page(report).text


def test_export_reads_the_students_choice_of_teacher_or_makes_one_for_an_old_job(digits, tmp_path):
    stage = trained(small_job(), digits, tmp_path)
    student = stage.model("student")
    notes = student.notes
    assert notes.choice is not None

    for teacher in ("source_teacher", "consensus"):
        recorded = Choice(teacher=teacher, reason="It was recorded.")
        student.write_notes(notes.model_copy(update={"choice": recorded}))
        job = trained_job(stage)
        assert job.choice == recorded
        assert job.models["target_teacher"].method == teacher.replace("_teacher", "_only")

    (student.path / "notes.json").write_text(notes.model_dump_json(exclude={"choice"}))
    assert trained_job(stage).choice == notes.choice


def test_a_report_of_the_required_fields_alone_renders(report):
    required = {name for name, field in Report.model_fields.items() if field.is_required()}
    assert report.verdict.summary in Page(Report(**report.model_dump(include=required))).text


def test_the_page_needs_no_torch(report):
    render = (
        "import sys; sys.modules['torch'] = None; from cotea_core.report_page import render_html; "
        "from cotea_core.schemas.report import Report; "
        "render_html(Report.model_validate_json(sys.stdin.buffer.read()))"
    )
    subprocess.run(
        [sys.executable, "-c", render], input=report.model_dump_json().encode(), check=True
    )


def test_segmentation_is_scored_at_the_masks_own_size(tmp_path):
    rng = np.random.default_rng(0)
    for split in ("day/train", "day/test", "dusk/train", "dusk/test"):
        for folder in ("images", "masks"):
            (tmp_path / split / folder).mkdir(parents=True)
        for index in range(3):
            mask = rng.integers(3, size=(3 + index, 5), dtype=np.uint8).repeat(12, 0).repeat(12, 1)
            image = np.eye(3)[mask] * (200 if "day" in split else 90) + rng.integers(
                50, size=(*mask.shape, 3)
            )
            mask[:2] = 255
            Image.fromarray(image.astype(np.uint8)).save(tmp_path / split / f"images/{index}.png")
            Image.fromarray(mask).save(tmp_path / split / f"masks/{index}.png")
    spec = small_job(
        {"batch_size": 2},
        task="segmentation",
        source={"train": "day/train", "test": "day/test"},
        target={"train": "dusk/train", "test": "dusk/test"},
        backbone=DINO,
        classes=["red", "green", HOSTILE],
    )
    stage = trained(spec, tmp_path, tmp_path / "stages")
    report = report_on(stage)

    truth, predicted = [], []
    for split in ("source_test", "target_test"):
        outputs = stage.model("student").outputs(split)
        for mask, kept in zip(stage.prepared.data.masks(Split(split)), outputs, strict=True):
            truth += mask[2:].ravel().tolist()
            predicted += (
                TASKS["segmentation"]
                .postprocessor.class_indices(kept, mask.shape)[2:]
                .ravel()
                .tolist()
            )
    assert report.metric == "miou"
    assert report.scores.student.expanded == pytest.approx(
        100 * jaccard_score(truth, predicted, average="macro")
    )
    groups = report.teacher_groups["expanded"]
    assert groups.agree.count + groups.disagree.count == len(truth)
    for example in report.pictures.examples:
        shown = (example.truth, *example.answers.values())
        assert {opened(each.jpeg).size for each in shown} == {opened(example.jpeg).size}
    assert list(report.pictures.legend) == report.classes
    assert HOSTILE in Page(report).text
