"""Every way to say which mask belongs to which image."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco_tools

from cotea_core.data.annotations.mask_files import draw
from cotea_core.data.dataset.job_manifests import read_job_manifests
from cotea_core.data.files.access import DataAccess
from cotea_core.data.manifests.records import Drawing
from cotea_core.errors import CoteaError
from tests.data.samples import manifest_warnings, write, write_pictures
from tests.data.scenes import (
    dry_run,
    faults,
    grey,
    paletted,
    read_back,
    scene,
    scene_job,
    write_scenes,
)

KEYS = ("1", "10", "21")
MASKS = [scene(key) for key in KEYS]


def pairs(root, spec, split="source_train"):
    manifests = read_job_manifests(spec, DataAccess(root))
    manifests.problems.raise_if_any()
    return {record.image: record.mask for record in manifests.listings[split].records}


def touch(root, *patterns):
    write(root, {pattern.format(key): b"" for pattern in patterns for key in KEYS})


def expected(image, mask=None):
    return {image.format(key): mask and mask.format(key) for key in KEYS}


@pytest.mark.parametrize(
    ("image", "mask", "others"),
    [
        ("images/{}.jpg", "masks/{}.png", [".DS_Store", "masks/._{}.png", "preview.png"]),
        ("Images/a b.{}.JPG", "Ground Truth/a b.{}.tif", []),
        ("seg_data/img/{}.jpg", "seg_data/labels/{}_mask.png", ["seg_data/labels/{}_colour.png"]),
        ("images/{}_training.tif", "masks/{}_manual1.gif", []),
        (
            "training/images/{}_training.tif",
            "training/1st_manual/{}_manual1.gif",
            ["training/mask/{}_training_mask.gif", "test/images/{}_test.tif"],
        ),
        ("images/{}_test.tif", "masks/{}_test_mask.gif", []),
        ("images/{}.jpg", "mask/{}_mask.png", []),
        # DRIVE's test set, HRF, STARE and CHASE_DB1
        (
            "images/{}_test.tif",
            "1st_manual/{}_manual1.gif",
            ["2nd_manual/{}_manual2.gif", "mask/{}_test_mask.gif"],
        ),
        ("images/{}_dr.JPG", "manual1/{}_dr.tif", ["mask/{}_dr_mask.tif"]),
        ("stare-images/im00{}.ppm", "labels-ah/im00{}.ah.ppm", ["labels-vk/im00{}.vk.ppm"]),
        ("Image_{}L.jpg", "Image_{}L_1stHO.png", ["Image_{}L_2ndHO.png"]),
        ("{}.jpg", "{}_mask.png", []),
        ("{}.jpg", "{}.png", []),
        ("{}_sat.jpg", "{}_mask.png", []),
        ("img{}.png", "mask{}.png", []),
        ("{}.jpg", "masks/{}.png", []),
        ("images/image_{}.png", "annotations/trimaps/mask_{}.png", []),
        ("images/{}.png", "labels/{}_L.png", []),
        ("images/run{}/0.jpg", "masks/run{}/0.png", []),
        ("case{}/images/0.jpg", "case{}/masks/0.png", []),
        ("case{}/image.png", "case{}/mask.png", []),
        ("PNGImages/{}.png", "PedMasks/{}_mask.png", []),
        ("train/images/{}.jpg", "train/masks/{}.png", ["val/images/{}.jpg", "val/masks/{}.png"]),
        (
            "img_dir/train/{}.jpg",
            "ann_dir/train/{}.png",
            ["img_dir/val/{}.jpg", "ann_dir/val/{}.png"],
        ),
        ("train/{}.png", "trainannot/{}.png", ["test/{}.png", "testannot/{}.png"]),
        ("train_images/{}.png", "train_masks/{}.png", ["test_images/{}.png"]),
        ("X_Training_Input/X_{}.jpg", "X_Training_GroundTruth/X_{}_segmentation.png", []),
        (
            "images/{}_leftImg8bit.png",
            "masks/{}_gtFine_labelIds.png",
            ["masks/{}_gtFine_color.png"],
        ),
    ],
)
def test_folders_are_paired_and_a_targets_masks_are_no_images(tmp_path, image, mask, others):
    touch(tmp_path / "set", image, mask, *others)
    spec = scene_job("set")
    assert pairs(tmp_path, spec) == expected(f"set/{image}", f"set/{mask}")
    assert pairs(tmp_path, spec, "target_train") == expected(f"set/{image}")


@pytest.mark.parametrize("image", ["images/{}.jpg", "{}.jpg", "run{}/0.jpg", "label_{}.png"])
def test_a_target_may_have_images_alone(tmp_path, image):
    write_scenes(tmp_path, "source", MASKS)
    touch(tmp_path / "set", image)
    assert pairs(tmp_path, scene_job("source", "set"), "target_train") == expected(f"set/{image}")


def test_masks_are_found_from_the_folder_of_images_or_an_option(tmp_path):
    touch(tmp_path, "images/val/{}.jpg", "masks/val/{}.png", "x/pics/{}.jpg", "x/drawn/{}.png")
    assert pairs(tmp_path, scene_job("images/val")) == expected(
        "images/val/{}.jpg", "masks/val/{}.png"
    )
    for path in ("x", "x/pics"):
        spec = scene_job({"path": path, "masks": "x/drawn"})
        assert pairs(tmp_path, spec) == expected("x/pics/{}.jpg", "x/drawn/{}.png")
        assert pairs(tmp_path, spec, "target_train") == expected("x/pics/{}.jpg")
    assert "`masks`" in dry_run(tmp_path, scene_job("x")).problems[0].message


def test_a_field_of_view_is_no_ground_truth(tmp_path):
    names = ["test/images/01_test.tif", "test/mask/01_test_mask.gif"]
    names += [f"training/images/{n}_training.tif" for n in (21, 22)]
    names += [f"training/mask/{n}_training_mask.gif" for n in (21, 22)]
    write(tmp_path, dict.fromkeys([*names, "training/1st_manual/21_manual1.gif"], b""))
    for path in (".", "training", "training/images"):
        found = pairs(tmp_path, scene_job(path))
        assert list(found.values()) == ["training/1st_manual/21_manual1.gif", None]
    for path in (".", "test", "test/images"):
        with pytest.raises(CoteaError, match=r"target\.test: .*No image has a mask"):
            pairs(tmp_path, scene_job("training", target_test=path))
    assert pairs(tmp_path, scene_job({"path": "test", "masks": "test/mask"})) == {
        names[0]: names[1]
    }


def test_a_test_field_takes_the_split_that_has_masks(tmp_path):
    touch(tmp_path, *(f"{split}/images/{{}}.jpg" for split in ("train", "val", "test")))
    touch(tmp_path, "train/masks/{}.png", "val/masks/{}.png")
    found = pairs(tmp_path, scene_job(".", source_test="."), "source_test")
    assert found == expected("val/images/{}.jpg", "val/masks/{}.png")


def test_unclear_pairs_are_never_guessed(tmp_path):
    touch(tmp_path, "two/images/{}.jpg", "two/masks/{}.png", "two/labels/{}.png")
    assert faults(tmp_path, scene_job("two"))[0] == ("several_masks", "two/images/1.jpg")
    touch(tmp_path, "set/images/a/{}.jpg", "set/masks/a/{}.png")
    touch(tmp_path, "set/images/b/9.jpg", "set/masks/c/9.png", "set/masks/b/9_2.png")
    assert pairs(tmp_path, scene_job("set"))["set/images/b/9.jpg"] is None
    assert "set/masks/c/9.png" in dry_run(tmp_path, scene_job("set")).summary.warnings[0]
    touch(tmp_path, "apart/images/a{}.jpg", "apart/masks/b{}.png")
    problem = dry_run(tmp_path, scene_job("apart")).problems[0]
    assert "a1.jpg" in problem.message
    assert "b1.png" in problem.message


IMAGE, MASK = "my images/a  {}.jpg", "masks/a  {}.png"
LINES = {
    "m.txt": ("", f"{IMAGE} {MASK}"),
    "tabs.txt": ("Pairs\n\n", f"{IMAGE}\t{MASK}".replace("/", "\\")),
    "quoted.lst": ("", f'"{IMAGE}" "{MASK}"'),
    "commas.txt": ("", f"{IMAGE},{MASK}"),
    "bare.csv": ("", f"train,{IMAGE},{MASK}"),
    "m.csv": ("\ufeffMask Path;Image;label\r\n", f"{MASK};{IMAGE};cat"),
    "unusual.csv": ("gt_file,photo\n", f"{MASK},{IMAGE}"),
    "m.jsonl": ("", '{{"file_name": "my images/a  {}.jpg", "mask": "masks/a  {}.png"}}'),
}


@pytest.mark.parametrize("name", LINES)
def test_files_list_pairs(tmp_path, name):
    head, line = LINES[name]
    touch(tmp_path / "set", IMAGE, MASK)
    write(tmp_path / "set", {name: head + "\n".join(line.format(key, key) for key in KEYS)})
    spec = scene_job(f"set/{name}")
    assert pairs(tmp_path, spec) == expected(f"set/{IMAGE}", f"set/{MASK}")
    assert pairs(tmp_path, spec, "target_train") == expected(f"set/{IMAGE}")


def test_items_list_pairs_inside_the_root(tmp_path):
    write_scenes(tmp_path, "set", MASKS)
    items = [{"image": f"images/{n}.png", "mask": f"masks/{n}.png"} for n in range(3)]
    spec = scene_job({"items": items, "root": "set"})
    assert read_back(tmp_path, spec) == read_back(tmp_path, scene_job("set"))
    for mask, code in (
        ("../../0.png", "outside_root"),
        ("masks/9.png", "missing_mask"),
        ("masks/0.npy", "invalid_row"),
        ("images/0.png", "invalid_row"),
    ):
        source = {"items": [*items[1:], {"image": "images/0.png", "mask": mask}], "root": "set"}
        assert faults(tmp_path, scene_job(source, "set"))[0][0] == code


def test_sagemaker(tmp_path):
    masks = [scene(0, (0, 2)), scene(1, (0, 1)), scene(2)]
    write_scenes(tmp_path, "set", map(paletted, masks))
    classes = {"0": ("BACKGROUND", "#ffffff"), "1": ("cat", "#2ca02c"), "2": ("dog", "#1f77b4")}
    rows = [
        {
            "source-ref": f"s3://bucket/images/{n}.png",
            "pets-ref": f"s3://bucket/masks/{n}.png",
            "pets-ref-metadata": {
                "internal-color-map": {
                    key: {"class-name": name, "hex-color": colour}
                    for key, (name, colour) in classes.items()
                    if int(key) in mask
                }
            },
        }
        for n, mask in enumerate(masks)
    ]
    write(tmp_path, {"output.manifest": "\n".join(map(json.dumps, rows))})
    spec = scene_job({"path": "output.manifest", "prefixes": {"s3://bucket": "set"}})
    names, found = read_back(tmp_path, spec)
    assert (names, list(found.values())) == (
        ["BACKGROUND", "cat", "dog"],
        [m.tolist() for m in masks],
    )


RAW_IDS = np.resize(np.arange(34, dtype=np.uint8), (8, 8))
EVALUATED = [7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33]
TRAIN_IDS = [[EVALUATED.index(id) if id in EVALUATED else 255 for id in row] for row in RAW_IDS]


@pytest.mark.parametrize("wrap", ["", "_trainvaltest"])
def test_cityscapes_to_acdc(tmp_path, wrap):
    images, masks = (f"{name}{wrap}/{name}" if wrap else name for name in ("leftImg8bit", "gtFine"))
    for split in ("train", "val", "test"):
        for frame in (f"{split}/ulm/ulm_00000{n}_000019" for n in range(2)):
            write_pictures(tmp_path, [f"city/{images}/{frame}_leftImg8bit.png"])
            write_pictures(
                tmp_path,
                [f"city/{masks}/{frame}_gtFine_{kind}.png" for kind in ("color", "instanceIds")],
            )
            write(
                tmp_path,
                {f"city/{masks}/{frame}_gtFine_labelIds.png": grey(RAW_IDS * (split != "test"))},
            )
        for weather in ("fog", "night"):
            frame = "GOPR0475/GOPR0475_frame_000041"
            write_pictures(tmp_path, [f"acdc/rgb_anon/{weather}/{split}/{frame}_rgb_anon.png"])
            write_pictures(
                tmp_path, [f"acdc/rgb_anon/{weather}/{split}_ref/{frame}_rgb_ref_anon.png"]
            )
            if split != "test":
                write(
                    tmp_path,
                    {
                        f"acdc/gt/{weather}/{split}/{frame}_gt_labelTrainIds.png": grey(
                            np.uint8(TRAIN_IDS)
                        )
                    },
                )
    spec = scene_job("city", "acdc", source_test="city", target_test="acdc")
    for split, folder in (
        ("source_train", "train"),
        ("source_test", "val"),
        ("target_test", "val"),
    ):
        classes, found = read_back(tmp_path, spec, split)
        assert list(found.values()) == [TRAIN_IDS] * 2
        assert all(f"/{folder}/" in name for name in found)
    assert (len(classes), classes[0], classes[16]) == (19, "road", "train")
    assert [name.split("/")[2:4] for name in pairs(tmp_path, spec, "target_train")] == [
        ["fog", "train"],
        ["night", "train"],
    ]
    narrow = scene_job(f"city/{images}/val", target_test="acdc/rgb_anon/night")
    assert list(read_back(tmp_path, narrow)[1].values()) == [TRAIN_IDS] * 2
    assert list(read_back(tmp_path, narrow, "target_test")[1].values()) == [TRAIN_IDS]


def test_fog_beside_cityscapes_is_another_domain(tmp_path):
    image = "leftImg8bit{0}/train/ulm/ulm_{{}}_leftImg8bit{0}{1}.png"
    plain, foggy = image.format("", ""), image.format("_foggy", "_beta_0.02")
    mask = "gtFine/train/ulm/ulm_{}_gtFine_labelIds.png"
    touch(tmp_path, plain, foggy, mask)
    assert pairs(tmp_path, scene_job(".")) == expected(plain, mask)
    assert "leftImg8bit_foggy/" in manifest_warnings(tmp_path, scene_job("."))[0]
    assert pairs(tmp_path, scene_job("leftImg8bit_foggy")) == expected(foggy, mask)
    touch(tmp_path / "bad", foggy, image.format("_rain", "_alpha_0.01"))
    assert faults(tmp_path, scene_job("bad"))[0] == ("ambiguous_manifest", "bad")


def test_voc(tmp_path):
    top = tmp_path / "VOCdevkit/VOC2012"
    masks = {f"2007_00003{n}": scene(n, (0, 15, 20, 255)) for n in range(4)}
    ids = list(masks)
    write_pictures(top, [f"JPEGImages/{id}.jpg" for id in (*ids, "2012_000001")])
    write_pictures(top, [f"SegmentationObject/{id}.png" for id in ids])
    write(top, {f"SegmentationClass/{id}.png": paletted(mask) for id, mask in masks.items()})
    assert len(pairs(tmp_path, scene_job("VOCdevkit"))) == 4

    sets = {"train": ids[:3], "val": ids[3:], "trainval": ids, "test": ["2012_000001"]}
    write(
        top,
        {f"ImageSets/Segmentation/{name}.txt": "\r\n".join(each) for name, each in sets.items()},
    )
    spec = scene_job("VOCdevkit", source_test="VOCdevkit/VOC2012")
    classes, found = read_back(tmp_path, spec)
    assert (len(classes), classes[15]) == (21, "person")
    assert list(found.values()) == [masks[id].tolist() for id in ids[:3]]
    assert list(read_back(tmp_path, spec, "source_test")[1].values()) == [masks[ids[3]].tolist()]
    for source in (
        "VOCdevkit/VOC2012/ImageSets/Segmentation/trainval.txt",
        {"path": ".", "split": "trainval"},
    ):
        assert len(pairs(tmp_path, scene_job(source))) == 4


def rle(mask):
    code = coco_tools.encode(np.asfortranarray(mask, np.uint8))
    return {"size": code["size"], "counts": code["counts"].decode()}


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
def test_shapes_are_drawn_as_pycocotools_draws_them():
    rng = np.random.default_rng(0)
    for _ in range(300):
        height, width = rng.integers(1, 70, 2).tolist()
        polygons = [
            rng.uniform(-10, 80, 2 * rng.integers(3, 9)).round(rng.integers(3)).tolist()
            for _ in range(rng.integers(1, 4))
        ]
        truth = coco_tools.decode(coco_tools.merge(coco_tools.frPyObjects(polygons, height, width)))
        changes = np.flatnonzero(np.diff(truth.T.ravel(), prepend=0))
        runs = {
            "size": [height, width],
            "counts": np.diff(changes, prepend=0, append=truth.size).tolist(),
        }
        for shape in (polygons, rle(truth), runs):
            assert np.array_equal(draw(Drawing((height, width), [(1, shape)])), truth)


def coco(*shapes, category=90):
    annotations = [
        {"image_id": 7, "category_id": 3, "segmentation": [[2, 2, 4, 2, 4, 4, 2, 4]]},
        {"image_id": 7, "category_id": 90, "segmentation": [[0, 0, 6, 0, 6, 6, 0, 6]]},
        *({"image_id": 8, "category_id": category, "segmentation": each} for each in shapes),
    ]
    return {
        "info": {},
        "images": [
            {"id": id, "file_name": f"{id}.png", "width": 8, "height": 8} for id in (7, 8, 9)
        ],
        "annotations": annotations,
        "categories": [{"id": 90, "name": "plate"}, {"id": 3, "name": "egg"}],
    }


@pytest.mark.parametrize(
    ("file", "images", "path"),
    [
        (
            "annotations/instances_train2017.json",
            "train2017",
            "annotations/instances_train2017.json",
        ),
        ("annotations/instances_train2017.json", "train2017", "."),
        ("train/_annotations.coco.json", "train", "."),
        ("result.json", "images", "result.json"),
    ],
)
def test_coco(tmp_path, file, images, path):
    write_pictures(tmp_path, [f"{images}/{id}.png" for id in (7, 8, 9)])
    write(tmp_path, {file: json.dumps(coco(rle(np.eye(8))), indent=1)})
    classes, found = read_back(tmp_path, scene_job(path))
    nested = np.zeros((8, 8), int)
    nested[:6, :6], nested[2:4, 2:4] = 2, 1
    assert classes == ["background", "egg", "plate"]
    assert list(found.values()) == [each.tolist() for each in (nested, 2 * np.eye(8), nested * 0)]
    spec = scene_job({"path": path, "ignore_values": [0]}, classes=["plate", "egg"])
    assert (
        next(iter(read_back(tmp_path, spec)[1].values())) == np.array([255, 1, 0])[nested].tolist()
    )


@pytest.mark.parametrize(
    ("document", "code"),
    [
        (coco([]), "unreadable_mask"),
        (coco([[0, 0, 1, 1, 2]]), "unreadable_mask"),
        (coco([[0, 0, 1e12, 0, 5, 5]]), "unreadable_mask"),
        (coco({"size": [8, 8], "counts": [60, 60]}), "unreadable_mask"),
        (coco(rle(np.eye(4))), "unreadable_mask"),
        (coco(rle(np.eye(8)), category=5), "unknown_class"),
        (coco() | {"annotations": [{"image_id": 7, "category_id": 3}]}, "missing_mask"),
        (coco() | {"images": [{"id": 7, "file_name": "7.png"}]}, "invalid_row"),
        (
            coco() | {"images": [{"id": 7, "file_name": "7.png", "width": 9, "height": 8}]},
            "mask_size",
        ),
    ],
)
def test_faulty_coco(tmp_path, document, code):
    write_pictures(tmp_path, [f"{id}.png" for id in (7, 8, 9)])
    write(tmp_path, {"coco.json": json.dumps(document)})
    assert [each for each, _ in faults(tmp_path, scene_job("coco.json"))] == [code]


def test_a_test_field_takes_cocos_labelled_split(tmp_path):
    for kind, split in [("instances", "train"), ("instances", "val"), ("image_info", "test")]:
        document = coco() if kind == "instances" else {"images": coco()["images"]}
        write(tmp_path, {f"annotations/{kind}_{split}2017.json": json.dumps(document)})
        write(tmp_path, {f"{split}2017/{id}.png": b"" for id in (7, 8, 9)})
    spec = scene_job(".", {"path": ".", "split": "test"}, source_test=".")
    assert min(pairs(tmp_path, spec, "source_test")) == "val2017/7.png"
    assert min(pairs(tmp_path, spec, "target_train")) == "test2017/7.png"


def test_damaged_manifests_fail_cleanly(tmp_path):
    write_pictures(tmp_path, [f"{id}.png" for id in (7, 8, 9)])
    write_scenes(tmp_path, "set", MASKS)
    rng = np.random.default_rng(0)
    files = [
        ("coco.json", "coco.json", json.dumps(coco(rle(np.eye(8))))),
        (
            "set",
            "set/classes.json",
            '[{"id": 0, "name": "a"}, {"id": 1, "r": 1, "name": "b"}, "c"]',
        ),
        ("set", "set/class_dict.csv", "id,name,r,g,b\n0,a,0,0,0\n1,b,9,0,0\n2,c,0,9,0"),
    ]
    outcomes = set()
    for path, file, text in files:
        words = text.replace(",", " ,").replace("]", " ]").replace("}", " }").split(" ")
        for _ in range(60):
            changed = list(words)
            changed[rng.integers(len(words))] = rng.choice(
                ["null", "[]", "{}", "-1", '"x"', "1e999", ""]
            )
            write(tmp_path, {file: " ".join(changed)})
            outcomes.add(dry_run(tmp_path, scene_job(path)).ok)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("folder", "images", "is_reported"),
    [
        ("coco/annotations", "coco/train2017", False),
        ("coco/annotations", "coco/images/train2017", False),
        ("coco", "coco/images", False),
        ("site/night", "site/images", True),
        ("coco/annotations", ".", True),
    ],
)
def test_only_an_unusual_folder_of_coco_images_is_reported(tmp_path, folder, images, is_reported):
    write_pictures(tmp_path, [f"{images}/{id}.png" for id in (7, 8, 9)])
    write(tmp_path, {(file := f"{folder}/instances_train2017.json"): json.dumps(coco())})
    warnings = manifest_warnings(tmp_path, scene_job(file))
    assert any("all read from" in warning for warning in warnings) == is_reported
