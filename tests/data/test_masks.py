"""How masks are stored, and what their values mean."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pydantic import ValidationError

from cotea_core.data.dataset.job_manifests import read_job_manifests, typical_size
from cotea_core.data.files.access import DataAccess
from cotea_core.errors import CoteaError
from cotea_core.schemas.splits import Split
from tests.data.samples import encode, job, picture, prepare, write, write_classes
from tests.data.scenes import (
    PALETTE,
    coloured,
    dry_run,
    faults,
    grey,
    paletted,
    read_back,
    scene,
    scene_job,
    write_scenes,
)

# Not every mask has every value, which is when programs renumber a palette.
MANY = [scene(n, values) for n, values in enumerate([(0, 1, 2, 255), (0, 2), (1, 255), (0,), (2,)])]
TWO = [scene(n, values) for n, values in enumerate([(0, 1), (0,), (1,), (0, 1), (0, 0, 1)])]
COLOUR_MAP = {"#000000": "a", "128,0,0": "b", "(0, 128, 0)": "c", "#E0E0C0": None}


def white(mask):
    return mask * np.uint8(255)


def quantised(mask):
    """As a PNG optimiser stores grey: with a palette of the levels that occur."""
    levels, indices = np.unique(mask, return_inverse=True)
    return paletted(indices.astype(np.uint8), palette=np.repeat(levels, 3))


FORMS = {
    "grey": grey,
    "grey TIFF": lambda mask: grey(mask, "TIFF", compression="tiff_lzw"),
    "grey GIF": lambda mask: grey(mask, "GIF"),
    "grey BMP": lambda mask: grey(mask, "BMP"),
    "optimised grey": quantised,
    "grey as RGB": lambda mask: encode(Image.fromarray(mask).convert("RGB")),
    "grey with alpha": lambda mask: encode(Image.fromarray(mask).convert("LA")),
    "16-bit": lambda mask: grey(mask.astype(np.uint16)),
    "full 16-bit": lambda mask: grey(
        np.where(mask == 255, 65535, mask.astype(int)).astype(np.uint16)
    ),
    "float TIFF": lambda mask: grey(mask.astype(np.float32), "TIFF"),
    "palette": paletted,
    "palette TIFF": lambda mask: paletted(mask, "TIFF"),
    "palette GIF": lambda mask: paletted(mask, "GIF", optimize=False),
    "transparent palette": lambda mask: paletted(mask, transparency=0),
    "palette of greys": lambda mask: paletted(
        mask, palette=np.repeat(np.arange(256) * 100 % 251, 3)
    ),
    "palettes that differ": lambda mask: paletted(mask, palette=PALETTE + mask.max()),
}
TWO_CLASS_FORMS = {
    **FORMS,
    **{f"white {name}": lambda mask, save=save: save(white(mask)) for name, save in FORMS.items()},
    "1-bit": lambda mask: grey(mask > 0),
    "1-bit TIFF": lambda mask: grey(mask > 0, "TIFF", compression="group4"),
    "1-bit GIF": lambda mask: grey(mask > 0, "GIF"),
    "black and white palette": lambda mask: paletted(mask, palette=[0, 0, 0, 255, 255, 255]),
    "white and black palette": lambda mask: paletted(1 - mask, palette=[255, 255, 255, 0, 0, 0]),
    "optimised colour GIF": lambda mask: paletted(mask, "GIF"),
    "white on transparent": lambda mask: grey(np.dstack([white(mask * 0 + 1), white(mask)])),
}


def masks_of(root, spec, split="source_train"):
    return list(read_back(root, spec, split)[1].values())


def listed(masks):
    return [mask.tolist() for mask in masks]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_masks(tmp_path, form):
    write_scenes(tmp_path, "set", map(FORMS[form], MANY))
    for given in (None, ["a", "b", "c"]):
        classes, masks = read_back(tmp_path, scene_job("set", classes=given))
        assert (classes, list(masks.values())) == (given or ["0", "1", "2"], listed(MANY))


@pytest.mark.parametrize("form", TWO_CLASS_FORMS)
@pytest.mark.parametrize("masks", [TWO, TWO[::3]], ids=["some blank", "none blank"])
def test_two_classes_however_they_are_stored(tmp_path, form, masks):
    write_scenes(tmp_path, "set", map(TWO_CLASS_FORMS[form], masks))
    for given in (None, ["ground", "vessel"]):
        classes, found = read_back(tmp_path, scene_job("set", classes=given))
        assert (classes, list(found.values())) == (given or ["0", "1"], listed(masks))


@pytest.mark.parametrize(("forms", "masks"), [(FORMS, MANY), (TWO_CLASS_FORMS, TWO)])
def test_a_test_set_may_be_stored_unlike_the_source(tmp_path, forms, masks):
    rng = np.random.default_rng(0)
    for first, second in rng.choice(list(forms), (15, 2)):
        write_scenes(tmp_path, "source", map(forms[first], masks))
        write_scenes(tmp_path, "test", map(forms[second], masks))
        found = masks_of(tmp_path, scene_job("source", target_test="test"), "target_test")
        assert found == listed(masks), (first, second)


def test_one_bit_masks_may_lie_among_others(tmp_path):
    for other in (grey, lambda mask: grey(white(mask))):
        write_scenes(tmp_path, "set", [grey(TWO[0] > 0), *map(other, TWO[1:])])
        assert masks_of(tmp_path, scene_job("set")) == listed(TWO)


def test_white_is_ignored_beside_other_classes(tmp_path):
    masks = [scene(0, (0, 1, 255)), scene(1, (0, 1)), scene(2, (0, 255)), scene(3, (255,))]
    write_scenes(tmp_path, "source", masks)
    assert masks_of(tmp_path, scene_job("source")) == listed(masks)

    write_scenes(tmp_path, "test", masks[2:3])
    assert faults(tmp_path, scene_job("source", target_test="test")) == [
        ("ambiguous_mask", "test/masks/0.png")
    ]
    for ignored, expected in (([255], masks[2]), ([], masks[2] // 255)):
        spec = scene_job("source", target_test={"path": "test", "ignore_values": ignored})
        assert masks_of(tmp_path, spec, "target_test") == [expected.tolist()]

    write_scenes(tmp_path, "many", MANY)
    spec = scene_job("many", target_test="test")
    assert masks_of(tmp_path, spec, "target_test") == listed(masks[2:3])


def test_doubtful_whites_are_refused(tmp_path):
    write_scenes(tmp_path, "mixed", [TWO[0], white(TWO[3]), TWO[4]])
    assert faults(tmp_path, scene_job("mixed")) == [("ambiguous_mask", "mixed/masks/1.png")]
    write_scenes(tmp_path, "white", map(white, TWO))
    assert faults(tmp_path, scene_job("white", classes=list("abc")))[0][0] == "ambiguous_mask"
    write_scenes(tmp_path, "three", [scene(n) for n in range(3)])
    assert faults(tmp_path, scene_job("three", target_test="white"))[0][0] == "ambiguous_mask"


@pytest.mark.parametrize("stray", [1, 254])
def test_a_stray_pixel_does_not_turn_white_into_ignored(tmp_path, stray):
    masks = list(map(white, TWO))
    masks[3][0, 0] = stray
    write_scenes(tmp_path, "set", masks)
    for given in (None, ["a", "b"]):
        [problem] = dry_run(tmp_path, scene_job("set", classes=given)).problems
        assert problem.file == "set/masks/3.png"
        assert f"hold {stray}." in problem.message


def test_spread_grey_levels(tmp_path):
    masks = [scene(n) for n in range(3)]
    write_scenes(tmp_path, "set", [np.array([0, 128, 255], np.uint8)[mask] for mask in masks])
    assert "255 was ignored" in dry_run(tmp_path, scene_job("set")).summary.warnings[1]
    classes, found = read_back(tmp_path, scene_job({"path": "set", "ignore_values": []}))
    assert (classes, list(found.values())) == (["0", "128", "255"], listed(masks))
    spec = scene_job({"path": "set", "ignore_values": []}, target_test="set")
    assert masks_of(tmp_path, spec, "target_test") == listed(masks)
    source = {"path": "set", "colour_map": {"0": "rim", "128": "disc", "255": "cup"}}
    spec = scene_job(source, target_test="set", classes=["rim", "disc", "cup"])
    assert masks_of(tmp_path, spec) == masks_of(tmp_path, spec, "target_test") == listed(masks)


def test_ignored_values_and_counting_from_one(tmp_path):
    masks = [scene(n, (0, 1, 2, 255)) for n in range(3)]
    write_scenes(tmp_path, "set", masks)
    expected = [np.where(np.isin(mask, (0, 255)), 255, mask - 1).tolist() for mask in masks]
    for given in (None, ["a", "b"]):
        spec = scene_job({"path": "set", "ignore_values": [0]}, classes=given)
        assert masks_of(tmp_path, spec) == expected
    assert "1 was taken as 'a'" in dry_run(tmp_path, spec).summary.warnings[0]
    write_scenes(
        tmp_path, "signed", [grey(mask.astype(np.int8).astype(np.int32), "TIFF") for mask in masks]
    )
    assert masks_of(tmp_path, scene_job("signed")) == listed(masks)


@pytest.mark.parametrize(
    "save",
    [coloured, lambda mask: coloured(mask, "RGBA"), paletted, lambda mask: paletted(mask, "GIF")],
)
def test_colours_are_read_through_a_map(tmp_path, save):
    write_scenes(tmp_path, "set", map(save, MANY))
    write_scenes(tmp_path, "test", map(save, MANY[1:]))
    spec = scene_job({"path": "set", "colour_map": COLOUR_MAP}, target_test="test")
    classes, masks = read_back(tmp_path, spec)
    assert (classes, list(masks.values())) == (["a", "b", "c"], listed(MANY))
    assert masks_of(tmp_path, spec, "target_test") == listed(MANY[1:])


@pytest.mark.parametrize("save", [coloured, lambda mask: paletted(mask, "GIF")])
def test_colours_without_a_map_are_refused(tmp_path, save):
    write_scenes(tmp_path, "set", map(save, MANY))
    for given in (None, list("abc")):
        [problem] = dry_run(tmp_path, scene_job("set", classes=given)).problems
        assert problem.code == "needs_colour_map"
        assert "#800000" in problem.message
    short = {"path": "set", "colour_map": {"#000000": 0, "#800000": 1, "#e0e0c0": None}}
    problems = dry_run(tmp_path, scene_job(short)).problems
    assert [each.file for each in problems] == [f"set/masks/{n}.png" for n in (0, 1, 4)]
    assert all("#008000" in each.message for each in problems)


def test_a_renumbered_test_palette_is_read_by_the_sources_colours(tmp_path):
    write_scenes(tmp_path, "source", map(paletted, MANY))
    write_scenes(tmp_path, "test", [paletted(MANY[1], "GIF")])
    spec = scene_job("source", target_test="test")
    assert masks_of(tmp_path, spec, "target_test") == listed(MANY[1:2])


@pytest.mark.parametrize(
    "colour_map",
    [{"red": "a"}, {"300,0,0": "a"}, {"#000000": "a", "0,0,0": "b"}, {"0": "a", "1": 1}],
)
def test_a_faulty_colour_map_is_refused(colour_map):
    with pytest.raises(ValidationError, match="colour_map"):
        scene_job({"path": "set", "colour_map": colour_map})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "\ufeffsky\r\ntraffic light\r\n\r\nzone 1\r\n"),
        ("set/classes.txt", "id name\n2 zone 1\n0 sky\n1 traffic light\n255 void\n"),
        ("set/masks/classes.txt", "sky: 0\ntraffic light: 1\nzone 1: 2\n"),
        ("set/labels.txt", "__ignore__\nsky\ntraffic light\nzone 1\n"),
        ("set/_classes.csv", "Pixel Value, Class\n0, sky\n1, traffic light\n2, zone 1\n"),
        ("set/classes.csv", "name\nsky\ntraffic light\nzone 1\n"),
        ("set/classes.csv", "name,pixels\nsky,5\ntraffic light,1\nzone 1,2\nTotal,8\n"),
        ("set/classes.csv", "id,name,pixels\n0,sky,5\n1,traffic light,1\n2,zone 1,2\nTotal,,8\n"),
        ("set/id2label.json", '{"1": "traffic light", "0": "sky", "2": "zone 1"}'),
        ("set/classes.json", '["sky", "traffic light", "zone 1"]'),
        ("set/classes.json", '{"sky": 0, "traffic light": 1, "zone 1": 2, "void": 255}'),
    ],
)
def test_a_file_nearby_names_the_classes(tmp_path, name, text):
    write_scenes(tmp_path, "set", MANY)
    write(tmp_path, {name: text})
    classes, masks = read_back(tmp_path, scene_job("set"))
    assert (classes, list(masks.values())) == (["sky", "traffic light", "zone 1"], listed(MANY))
    assert masks_of(tmp_path, scene_job("set", classes=list("abc"))) == listed(MANY)
    turned = masks_of(tmp_path, scene_job("set", classes=["Zone_1", "traffic light", "sky"]))
    assert turned == [np.where(mask == 255, 255, 2 - mask).tolist() for mask in MANY]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\nc:0,0,0::\nb:128,0,0::\na:0,128,0::\n"),
        ("label_colors.txt", "0 0 0\tc\n128 0 0\t\tb\n0 128 0 a\n"),
        ("class_dict.csv", "name,r,g,b\nc,0,0,0\nb,128,0,0\na,0,128,0\n"),
        ("classes.json", '{"c": [0, 0, 0], "b": "#800000", "a": "0,128,0"}'),
    ],
)
def test_a_file_nearby_may_give_colours(tmp_path, name, text):
    masks = [scene(0), scene(1, (0,)), scene(2, (1, 2))]
    write(tmp_path, {f"set/{name}": text})
    for save in (coloured, paletted, grey):
        write_scenes(tmp_path, "set", map(save, masks))
        classes, found = read_back(tmp_path, scene_job("set"))
        assert (classes, list(found.values())) == (["c", "b", "a"], listed(masks))


@pytest.mark.parametrize("text", ["[", '["a", null, "c"]', '["a", "b\\u001b", "c"]'])
def test_a_faulty_file_of_classes_matters_only_if_it_is_needed(tmp_path, text):
    write_scenes(tmp_path, "set", MANY)
    write(tmp_path, {"classes.json": text})
    outside = dry_run(tmp_path, scene_job("set"))
    assert outside.ok
    assert "classes.json" in outside.summary.warnings[0]
    write(tmp_path, {"set/classes.json": text})
    assert faults(tmp_path, scene_job("set")) == [("invalid_row", "set/classes.json")]
    assert masks_of(tmp_path, scene_job("set", classes=list("abc"))) == listed(MANY)


def test_a_class_may_be_named_total(tmp_path):
    write_scenes(tmp_path, "set", MANY)
    write(tmp_path, {"set/classes.csv": "name,id\npaper,0\ndate,1\ntotal,2\n"})
    assert read_back(tmp_path, scene_job("set"))[0] == ["paper", "date", "total"]


def test_no_file_of_classes_is_read_outside_the_root(tmp_path):
    write_scenes(tmp_path, "root/set", MANY)
    write(tmp_path, {"classes.txt": "a\nb\nc\n", "root/labels.txt": "cat.jpg 0\ndog.jpg 1\n"})
    assert read_back(tmp_path / "root", scene_job("set"))[0] == ["0", "1", "2"]


def test_a_value_outside_the_classes_names_its_file(tmp_path):
    write_scenes(tmp_path, "source", MANY)
    write_scenes(tmp_path, "test", [scene(0), scene(1, (0, 7))])
    for given in (None, list("abc")):
        spec = scene_job("source", target_test="test", classes=given, skip_unreadable=True)
        result = dry_run(tmp_path, spec)
        [problem] = result.problems
        assert (problem.field, problem.file) == ("target.test", "test/masks/1.png")
        assert "the value 7" in problem.message
        assert len(result.summary.classes) == 3
        with pytest.raises(CoteaError) as caught:
            prepare(tmp_path, spec, tmp_path / "out")
        assert caught.value.problems == result.problems


def test_between_two_and_255_classes(tmp_path):
    def codes(values, **fields):
        write_scenes(
            tmp_path,
            "set",
            [grey(np.resize(values[n:], (8, 8))) for n in range(0, len(values), 32)] * 2,
        )
        return [code for code, _ in faults(tmp_path, scene_job("set", **fields))]

    assert codes(np.zeros(1, np.uint8)) == ["too_few_classes"]
    assert codes(np.zeros(1, np.uint8), classes=["a", "b"]) == ["too_few_classes"]
    assert codes(np.arange(255, dtype=np.uint8)) == []
    assert codes(np.arange(1000, 1256, dtype=np.uint16)) == ["too_many_classes"]


def drawn(levels, size=96):
    image = Image.new("L", (size, size), levels[0])
    for at, level in enumerate(levels[1:]):
        ImageDraw.Draw(image).ellipse((5 + 44 * at, 20, 45 + 44 * at, 70), level)
    ImageDraw.Draw(image).line((0, 90, 90, 75), levels[-1])
    return image


def write_large(root, mask):
    for number in range(3):
        photo = encode(Image.new("L", (96, 96), number))
        write(root, {f"set/images/{number}.png": photo, f"set/masks/{number}.jpg": mask})


@pytest.mark.parametrize("quality", [60, 75, 95])
def test_black_and_white_survives_jpeg(tmp_path, quality):
    write_large(tmp_path, encode(drawn([0, 255]).convert("RGB"), "JPEG", quality=quality))
    assert masks_of(tmp_path, scene_job("set"))[0] == (np.array(drawn([0, 255])) // 255).tolist()
    assert "JPEG" in dry_run(tmp_path, scene_job("set")).summary.warnings[0]


@pytest.mark.parametrize("levels", [[0, 1], [0, 1, 2], [0, 2, 255], [0, 128, 255]])
def test_other_jpeg_masks_are_refused(tmp_path, levels):
    write_large(tmp_path, encode(drawn(levels), "JPEG", quality=90))
    assert {code for code, _ in faults(tmp_path, scene_job("set"))} == {"lossy_mask"}


def test_smoothed_masks_and_photos_are_refused(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8)
    smoothed = drawn([0, 255], 130).resize((96, 96), Image.Resampling.BILINEAR)
    for mask in (encode(smoothed), grey(noise), grey(noise[..., 0] / np.float32(7), "TIFF")):
        write_large(tmp_path, mask)
        for given in (None, ["a", "b"]):
            found = faults(tmp_path, scene_job("set", classes=given))
            assert {code for code, _ in found} == {"soft_mask"}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_a_mask_has_its_images_upright_size(tmp_path, format):
    exif = Image.Exif()
    exif[0x0112] = 6
    exif = exif.tobytes()
    mask = np.resize(scene(0), (12, 8))
    sideways = np.ascontiguousarray(np.rot90(mask))
    write_scenes(tmp_path, "set", [mask, grey(sideways, exif=exif), scene(2)])
    for number in range(2):
        photo = encode(Image.new("L", (12, 8), 99 * number), format, exif=exif)
        write(tmp_path, {f"set/images/{number}.png": photo})
    spec = scene_job("set")
    assert masks_of(tmp_path, spec) == listed([mask, mask, scene(2)])
    assert typical_size(read_job_manifests(spec, DataAccess(tmp_path))) == (12, 8)

    write(tmp_path, {"set/masks/0.png": grey(sideways), "set/masks/2.png": grey(mask)})
    turned, resized = dry_run(tmp_path, spec).problems
    assert (turned.code, turned.file, resized.code) == ("mask_size", "set/masks/0.png", "mask_size")
    assert "12 x 8 pixels, but 'set/images/0.png' is 8 x 12. Turn" in turned.message


def test_the_summary_counts_pixels_and_hashes_masks(tmp_path):
    write_scenes(tmp_path, "set", MANY)
    spec = scene_job("set", source_test="set")
    before = dry_run(tmp_path, spec).summary
    counts = {str(value): int((np.array(MANY) == value).sum()) for value in range(3)}
    assert (before.unit, before.splits["source_train"].per_class) == ("pixels", counts)
    write(tmp_path, {"set/masks/0.png": grey(MANY[0][::-1])})
    after = dry_run(tmp_path, spec).summary
    changed = [name for name in after.splits if after.splits[name] != before.splits[name]]
    assert changed == ["source_train", "source_test"]


def test_holding_out_leaves_each_class_a_training_image(tmp_path):
    write_scenes(
        tmp_path, "set", [scene(n, (0, 1, n + 2) if n < 12 else (0, 1)) for n in range(20)]
    )
    chosen = set()
    for seed in range(3):
        data = prepare(tmp_path, scene_job("set", seed=seed), tmp_path / "out")
        assert len(data.masks(Split.SOURCE_TEST)) == 4
        assert all(data.summary.splits["source_train"].per_class.values())
        chosen.add(tuple(data.names("source_test")))
    assert len(chosen) > 1


def test_skipping_covers_masks_and_gives_what_clean_data_gives(tmp_path):
    write_scenes(tmp_path, "set", MANY)
    spec = scene_job("set", "set/images/../../other", skip_unreadable=True)
    write(tmp_path, {"other/a.png": picture("a")})
    clean = read_back(tmp_path, spec)
    write(tmp_path, {f"set/images/{name}.png": picture(name) for name in ("cut", "alone")})
    write(tmp_path, {"set/masks/cut.png": grey(MANY[0])[:-30], "set/images/bad.png": b"no"})
    write(tmp_path, {"set/masks/bad.png": grey(scene(0, (0, 9)))})
    assert read_back(tmp_path, spec) == clean
    assert {(each.code, each.file) for each in dry_run(tmp_path, spec).skipped} == {
        ("missing_mask", "set/images/alone.png"),
        ("unreadable_image", "set/images/bad.png"),
        ("unreadable_mask", "set/masks/cut.png"),
    }
    assert len(faults(tmp_path, scene_job("set", "other"))) == 3


def test_no_mask_but_the_sources_reaches_training(tmp_path):
    def training_files(folder):
        prepare(tmp_path, scene_job("source", "target", target_test="test"), folder)
        return {file.name: file.read_bytes() for file in folder.glob("*_train.*")}

    for name in ("source", "target", "test"):
        write_scenes(tmp_path, name, MANY)
    before = training_files(tmp_path / "a")
    write_scenes(tmp_path, "target", [b"not a mask"] * 5)
    (tmp_path / "target/masks/link").symlink_to("nowhere")
    write_scenes(tmp_path, "test", [paletted(scene(n, (1, 2))) for n in range(5)])
    assert training_files(tmp_path / "b") == before


def test_originals_are_read_again_only_as_they_were(tmp_path):
    write_scenes(tmp_path, "upload/set", MANY)
    access = DataAccess(tmp_path / "elsewhere", datasets=lambda _: tmp_path / "upload")
    data = prepare(access, scene_job({"dataset": "id"}), tmp_path / "out")
    file = tmp_path / "upload" / data.names("source_test")[0]
    assert data.read_image("source_test", 0, access) == file.read_bytes()
    for change in (lambda: file.write_bytes(picture("new")), file.unlink):
        change()
        with pytest.raises(CoteaError) as caught:
            data.read_image("source_test", 0, access)
        assert caught.value.code == "data_changed"
    with pytest.raises(ValueError, match="no masks"):
        data.masks(Split.TARGET_TRAIN)


def test_the_wrong_task_is_named(tmp_path):
    write_scenes(tmp_path, "scenes", MANY)
    write_classes(tmp_path, "pets", {"cat": 3, "mask": 3})
    pair = "scenes/images/0.png", "scenes/masks/0.png"
    write(tmp_path, {"pairs.csv": "image,mask\n" + ",".join(pair), "pairs.txt": " ".join(pair)})
    write(tmp_path, {"pets.csv": "image,label\npets/cat/0.png,cat", "pets.txt": "pets/cat/0.png 0"})
    write_classes(tmp_path, "farm", {"cow": 3, "hen": 3})
    for source in (
        "scenes",
        "pairs.csv",
        "pairs.txt",
        {"items": [{"image": pair[0], "mask": pair[1]}]},
    ):
        assert (
            '"task": "segmentation"' in dry_run(tmp_path, job(source, "pets")).problems[0].message
        )
    for source in ("farm", "pets.csv", "pets.txt", {"items": [{"image": pair[0], "label": 1}]}):
        [problem] = dry_run(tmp_path, scene_job(source, "scenes")).problems
        assert '"task": "classification"' in problem.message
    assert dry_run(tmp_path, job("pets", "pets")).ok
    for case in "ab":
        write_scenes(tmp_path, f"cases/{case}", MANY)
    assert faults(tmp_path, job("cases", "pets")) == [("wrong_task", "cases/a")]
