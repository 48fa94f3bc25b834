"""A sample that is labelled as its README says is read as it was meant."""

import numpy as np
import pytest
from PIL import Image, ImageColor

from cotea_core.data.dataset.scoring_set import read_for_model
from cotea_core.data.files.access import DataAccess
from cotea_core.schemas.manifest import ManifestOptions
from cotea_core.scoring.sample import labelling_notes
from tests.data.samples import encode, job, write, write_pictures
from tests.data.scenes import (
    coloured,
    dry_run,
    grey,
    model,
    paletted,
    scene,
    scene_job,
    write_scenes,
)
from tests.data.test_scoring_set import numbered

ABC = ["a", "b", "c"]
COLOURS = {"#000000": "c", "#800000": "b", "#008000": "a"}


def notes_of(trained):
    steps, listed = labelling_notes(trained.task, trained.classes, trained.coding).split(
        "Classes:\n"
    )
    return steps, {line.split("\t")[-1]: line.split("\t")[0] for line in listed.splitlines()}


def drawn(codes):
    if codes[0].startswith("#"):
        pixels = np.array([ImageColor.getrgb(code) for code in codes], np.uint8)
    else:
        pixels = np.array(list(map(int, codes)), np.uint8)
    return encode(Image.fromarray(pixels[scene(0, range(len(codes)))]), "PNG")


@pytest.mark.parametrize(
    ("values", "save", "options", "classes", "leaves_out"),
    [
        ((0, 255), grey, {}, ["a", "b"], False),
        ((0, 1, 2), grey, {}, ABC, True),
        ((1, 2, 3), grey, {}, ABC, True),
        ((1, 2, 3), grey, {}, None, True),
        ((0, 1, 2, 3), grey, {"ignore_values": [0]}, ["void", *ABC], True),
        ((0, 9, 255), grey, {"ignore_values": []}, None, False),
        ((0, 1, 255), grey, {"file": "0 a\n1 b\n255 c"}, None, False),
        ((0, 1, 2), grey, {"colour_map": {"0": "b", "1": "c", "2": "a"}}, None, True),
        ((0, 1, 2), grey, {"colour_map": {"0": 2, "1": 1, "2": 0}}, ABC, True),
        ((0, 1, 2), grey, {"colour_map": {"255": "a", "0": "a", "1": "b", "2": "c"}}, None, False),
        ((0, 255), grey, {"colour_map": {"0": "b", "255": "a"}}, None, False),
        ((0, 255), grey, {"colour_map": {"#000000": "b", "#ffffff": "a"}}, None, False),
        ((0, 1, 2), coloured, {"colour_map": COLOURS}, None, False),
        ((0, 1, 2), coloured, {"colour_map": COLOURS}, ABC, False),
        (
            (0, 1, 2),
            paletted,
            {"colour_map": {"0": "c", "#800000": "b", "#008000": "a"}},
            None,
            False,
        ),
    ],
)
def test_masks(tmp_path, values, save, options, classes, leaves_out):
    write_scenes(tmp_path, "source", [save(scene(n, values)) for n in range(6)])
    if "file" in options:
        write(tmp_path, {"source/classes.txt": options["file"]})
    source = {"path": "source"} | {key: options[key] for key in options.keys() - {"file"}}
    summary = dry_run(tmp_path, scene_job(source, classes=classes)).summary
    trained = model("segmentation", summary.classes, summary.coding)
    steps, codes = notes_of(trained)
    assert list(codes) == [name for name in trained.classes if name != "void"]
    assert ("255 to leave it out" in steps) == leaves_out
    meant = {trained.classes.index(name): code for name, code in codes.items()}
    for shown in [
        meant | {255: "255"} if leaves_out else meant,
        *({at: meant[at]} for at in meant),
    ]:
        write_scenes(tmp_path, "later", [drawn(list(shown.values()))])
        truth = read_for_model("later", trained, DataAccess(tmp_path)).ground_truth(0)
        assert truth.tolist() == scene(0, list(shown)).tolist()


@pytest.mark.parametrize(
    ("source", "classes"),
    [
        ((0, 1, 2), ABC),
        ((0, 1, 2), ["1", "2", "3"]),
        ((1, 2, 3), None),
        ((0, 1, 2), ["a", "0", "b"]),
    ],
)
def test_labels(tmp_path, source, classes):
    write_pictures(tmp_path, [f"{at}.png" for at in range(9)])
    summary = dry_run(
        tmp_path, job(numbered(source * 3), numbered(source), classes=classes)
    ).summary
    trained = model("classification", summary.classes, summary.coding)
    for at, label in enumerate(notes_of(trained)[1].values()):
        later = ManifestOptions(**numbered([label]))
        assert read_for_model(later, trained, DataAccess(tmp_path)).ground_truth(0) == at


def test_no_mask_value_is_promised_before_the_job_knows_it():
    assert "once the job has succeeded" in labelling_notes("segmentation", ABC, None)
