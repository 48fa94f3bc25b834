"""A model away from its server: as a zip, and as ONNX."""

import base64
import hashlib
import io
import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load, save

from cotea_core.errors import CoteaError
from cotea_core.inference.bundle import Layers, write_bundle
from cotea_core.inference.bundle_zip import pack_bundle
from cotea_core.inference.onnx_export import write_onnx
from cotea_core.inference.predictor import Predictor
from cotea_core.inference.validate import unpack_bundle, unpack_checked
from cotea_core.runtime.compiled_model import ModelScales
from cotea_core.tasks import TASKS
from cotea_core.tasks.segmentation.network import fit_segmenter
from tests.core.jobs import DINO

MANUAL = (Path(__file__).parents[2] / "docs/models.md").read_text()
OFFLINE_EXAMPLE, ONNX_EXAMPLE = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


@pytest.fixture
def run_example(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(trained.images("mnist")[0], "new.jpg")

    def run(example):
        exec(example, names := {})
        return names

    return run


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    """Large enough to be compiled. Its decoder is untrained, but gives masks of many parts."""
    torch.manual_seed(0)
    neck = "decoder"
    architecture = fit_segmenter(DINO, (96, 112), 0, neck, "backbone")
    folder, layers = (
        tmp_path_factory.mktemp("segmenter") / "bundle",
        Layers(TASKS["segmentation"].networks, architecture, 3, pretrained=True),
    )
    for name, values in layers.top.named_parameters():
        values.mul_(0 if name.endswith("bias") else 4)
    info = {"task": "segmentation", "classes": ["a", "b", "c"], "served": {}, "provenance": {}}
    write_bundle(folder, layers, ModelScales({}, {}), architecture=architecture, **info)
    return folder


def png(text):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text))))


def test_a_zip_predicts_in_the_manuals_three_lines(trained, predictor, run_example):
    pack_bundle(trained.bundle, Path("model.zip"))
    [answer], [expected] = run_example(OFFLINE_EXAMPLE)["answers"], predictor.predict(["new.jpg"])
    assert (answer.label, answer.confidence) == (expected.label, pytest.approx(expected.confidence))


def test_onnx_labels_as_the_predictor_does(trained, predictor, run_example):
    write_onnx(trained.bundle, Path("model.onnx"))
    example, images = run_example(ONNX_EXAMPLE), trained.images("optdigits")
    for number, size in enumerate([(301, 97), (40, 700)]):
        images.append(Path(f"{number}.png"))
        Image.open(images[number * 20]).resize(size).save(images[-1])
    assert example["classes"] == predictor.info.classes
    for image, answer in zip(images, predictor.predict(images), strict=True):
        [label], probabilities = example["predict"](image)
        assert label == answer.label == example["classes"][probabilities.argmax()]


def test_onnx_segments_a_turned_photo_as_the_predictor_does(segmenter, run_example):
    write_onnx(segmenter, Path("model.onnx"))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open("new.jpg").convert("RGB").resize((150, 260)).save("turned.jpg", exif=exif)
    [mask] = run_example(ONNX_EXAMPLE)["predict"]("turned.jpg")
    [answer] = Predictor(segmenter, threads=1).predict(["turned.jpg"], overlay=True)
    assert (
        mask.shape == png(answer.overlay).shape[:2] == (answer.height, answer.width) == (150, 260)
    )
    assert max(answer.shares.values()) < 0.9
    assert (mask == png(answer.mask)).mean() > 0.99


def rezipped(trained, archive, change, folder=""):
    files = {file.name: file.read_bytes() for file in trained.bundle.iterdir()}
    info = json.loads(files["bundle.json"])
    change(files, info)
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in (files | {"bundle.json": json.dumps(info)}).items():
            writer.writestr(folder + name, content)
    return archive


def test_a_zipped_folder_opens_and_only_its_own_files_are_taken(trained, tmp_path):
    def with_other_files(files, info):
        files["../../notes.txt"] = b"text"
        files.pop("int8.safetensors", None)
        del files["fingerprints.bin"]
        info["served"] = {}

    archive = rezipped(trained, tmp_path / "model.zip", with_other_files, "my model/")
    assert unpack_bundle(archive, tmp_path / "a/b").served.precision == "fp32"
    files = sorted(file.name for file in tmp_path.rglob("*.*"))
    assert files == ["bundle.json", "model.safetensors", "model.zip"]


def with_weights(name, value):
    def change(files, info):
        weights = load(files["model.safetensors"])
        weights[next(each for each in sorted(weights) if each.endswith(name))].fill_(value)
        files["model.safetensors"] = save(weights)
        info["weights_sha256"] = hashlib.sha256(files["model.safetensors"]).hexdigest()
        info["served"] = {}

    return change


def with_scale(scale):
    def change(files, info):
        weights = load(files["model.safetensors"])
        name = min(
            n for n, w in weights.items() if n.startswith("trunk.") and w.shape[1:] == (64, 3, 3)
        )
        key = name.replace(".", ":", 1).removesuffix(".weight")
        files["int8.safetensors"] = save({key: scale})

    return change


def test_scales_that_fit_are_taken(trained, tmp_path):
    for change in (lambda files, info: None, with_scale(torch.ones(3, 64))):
        archive = rezipped(trained, tmp_path / "model.zip", change)
        assert unpack_checked(archive, tmp_path).classes == trained.report.classes


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda files, info: files.pop("model.safetensors"), "must hold"),
        (lambda files, info: files.update({"model.safetensors": b"other"}), "checksum"),
        (lambda files, info: files.update({"int8.safetensors": b"other"}), "scales"),
        (with_scale(torch.ones(3, 1)), "scales"),
        (with_scale(torch.zeros(3, 64)), "scales"),
        (with_scale(torch.full((3, 64), torch.inf)), "scales"),
        (lambda files, info: info["provenance"].update(notes="a" * 2**23), "too large"),
        (lambda files, info: info.update(classes=list(map(str, range(25_001)))), "too many"),
        (lambda files, info: info.pop("classes"), "wrong at classes"),
        (lambda files, info: info["classes"].append("more"), "do not fit"),
        (lambda files, info: info["coding"].update(numbers={1: 255}), "a class that it lacks"),
        (lambda files, info: info.update(task="segmentation"), "another task"),
        (lambda files, info: info.update(format_version=99), "Upgrade cotea"),
        (lambda files, info: info.update(format_version=1), "format 1, which no release"),
        (lambda files, info: info["architecture"].update(width=10**9), "do not fit"),
        (lambda files, info: info["architecture"].update(image_size=4096), "out of range"),
        (lambda files, info: info["architecture"].update(backbone="local-dir:a"), "no backbone"),
        (with_weights("top.head.bias", torch.nan), "finite"),
        (with_weights("top.head.weight", 3e38), "does not run"),
    ],
)
def test_a_faulty_zip_is_refused_and_leaves_nothing(change, cause, trained, tmp_path):
    with pytest.raises(CoteaError, match=cause):
        unpack_bundle(rezipped(trained, tmp_path / "faulty.zip", change), tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("name", ["missing.zip", "short.zip", "."])
def test_the_predictor_says_what_is_no_bundle(name, tmp_path):
    (tmp_path / "short.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(CoteaError) as failure:
        Predictor(tmp_path / name, threads=1)
    assert failure.value.code == "invalid_bundle"
