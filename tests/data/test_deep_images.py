"""A job scales all its deep images by ranges that it finds in its training images."""

import shutil

import numpy as np
import pytest
from PIL import Image

from cotea_core.data.dataset.feature_cache import FeatureCache
from cotea_core.data.images.load import load_image
from tests.data.deep_images import LEVELS, UNITS, scene, tiff, with_hot_pixels, write_set
from tests.data.samples import encode, job, prepare, write
from tests.data.test_images import png

SPEC = job("source", "target", source_test="test")


def write_job(root, source, target, **options):
    for folder, units in (("source", source), ("test", source), ("target", target)):
        write_set(root, folder, units, **options)


def greys(data, split):
    """For each class, from dark to bright, the grey level of each of its images."""
    levels = np.median(data.inputs(split, "pixels")[:, -3:], axis=(1, 2, 3))
    classes = np.array([name.split("/")[1] for name in data.names(split)])
    return np.array([levels[classes == name] for name in LEVELS if name in classes])


def assert_alike_and_apart(data):
    source, target = greys(data, "source_train"), greys(data, "target_train")
    assert np.diff(source.mean(1)).min() > 70
    assert np.abs(np.hstack([source, target]) - source.mean(1, keepdims=True)).max() < 10


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("12-bit", "12-bit"),
        ("kelvin", "kelvin"),
        ("celsius", "celsius"),
        ("8-bit", "12-bit"),
        ("8-bit", "kelvin"),
        ("12-bit", "8-bit"),
        ("16-bit", "12-bit"),
        ("12-bit", "16-bit"),
        ("12-bit", "float"),
        ("12-bit", "float counts"),
        ("kelvin", "celsius"),
    ],
)
def test_brightness_survives_and_agrees_between_domains(source, target, tmp_path):
    write_job(tmp_path, source, target)
    data = prepare(tmp_path, SPEC, tmp_path / "out")
    assert_alike_and_apart(data)
    assert not data.summary.warnings


@pytest.mark.parametrize("fill", [-9999, 0, -1234, np.nan, np.inf, -np.inf, -3.4e38, 65535])
def test_nodata_over_half_of_each_image_does_not_move_the_range(fill, tmp_path):
    def half_missing(samples, rng):
        samples[:13] = fill
        return samples

    write_job(tmp_path, "kelvin", "kelvin", spoil=half_missing)
    assert_alike_and_apart(prepare(tmp_path, SPEC, tmp_path / "out"))


def test_small_bright_objects_are_not_taken_for_hot_pixels(tmp_path):
    rng = np.random.default_rng(0)
    for name, level in LEVELS.items():
        for number in range(6):
            samples = scene(0.03, "12-bit", rng, side=192)
            samples[90:96, 90:96] = level * 4095
            write(tmp_path, {f"source/{name}/{number}.tif": tiff(samples)})
    summary = prepare(tmp_path, job("source", "source"), tmp_path / "out").summary
    assert 0.88 * 4095 < summary.value_ranges.main.white < 4095


def test_16_bit_colour_keeps_its_brightness(tmp_path):
    for name, level in LEVELS.items():
        for number in range(6):
            samples = np.full((8, 8, 3), level * 4095 + number, ">u2")
            write(tmp_path, {f"source/{name}/{number}.png": png(samples, 2)})
    data = prepare(tmp_path, job("source", "source", source_test="source"), tmp_path / "out")
    assert_alike_and_apart(data)


def test_a_target_that_lacks_a_class_is_not_stretched_over_it(tmp_path):
    write_job(tmp_path, "8-bit", "12-bit")
    shutil.rmtree(tmp_path / "target/bright")
    data = prepare(tmp_path, SPEC, tmp_path / "out")
    assert np.abs(greys(data, "target_train") - greys(data, "source_train")[:2]).max() < 5


def test_test_sets_names_and_an_odd_image_do_not_move_the_range(tmp_path):
    write_job(tmp_path, "12-bit", "12-bit")
    first = prepare(tmp_path, SPEC, tmp_path / "first").summary.value_ranges
    write_set(tmp_path, "test", "16-bit")
    (tmp_path / "target/bright").rename(tmp_path / "target/zebra")
    write(tmp_path, {"source/dark/odd.tif": tiff(np.full((24, 24), 50_000, np.uint16))})
    assert prepare(tmp_path, SPEC, tmp_path / "second").summary.value_ranges == first


def test_units_that_single_images_do_not_show_are_shared_with_a_warning(tmp_path):
    levels = {"dark": 0.0, "middle": 0.55, "bright": 0.88}
    write_job(tmp_path, "16-bit", "12-bit", levels=levels)
    summary = prepare(tmp_path, SPEC, tmp_path / "out").summary
    assert summary.value_ranges.second is None
    assert "both share one range" in summary.warnings[0]


def test_cached_rows_of_another_range_are_not_reused(tmp_path):
    write_job(tmp_path, "12-bit", "12-bit")
    with FeatureCache(tmp_path / "cache", 2**24) as cache:
        first = prepare(tmp_path, SPEC, tmp_path / "first", cache=cache)
        write_set(tmp_path, "target", "16-bit", levels={"dark": 0.02, "bright": 0.1})
        second = prepare(tmp_path, SPEC, tmp_path / "second", cache=cache)
    assert (greys(second, "source_train") < 0.7 * greys(first, "source_train")).all()


def test_an_8_bit_job_takes_no_range_and_warns_of_deep_test_images(tmp_path):
    write_job(tmp_path, "8-bit", "8-bit")
    write_set(tmp_path, "test", "12-bit")
    summary = prepare(tmp_path, SPEC, tmp_path / "out").summary
    assert summary.value_ranges.main is None
    assert summary.warnings[0].startswith("source.test: The job trains on 8-bit images")


@pytest.mark.parametrize(
    ("units", "stray"),
    [("float", 1.01), ("float", -9999), ("12-bit", 65535), ("12-bit", 40_000), ("kelvin", 0)],
)
def test_without_a_range_one_stray_pixel_does_not_change_an_image(units, stray):
    light = np.tile(np.repeat([0, 0.5, 1], 8), (24, 1))
    samples = UNITS[units](light)
    samples[0, 0] = stray
    assert np.abs(load_image(tiff(samples), (24, 24)).pixels[1:, :, 0] - 255 * light[1:]).max() < 1


def summary_of(root, images):
    write(root, {f"{name}.tif": tiff(samples) for name, samples in images.items()})
    return prepare(root, job("source", "target"), root / "out").summary


def grey(samples, *ranges):
    return load_image(tiff(samples), samples.shape, *ranges).pixels[..., 0].astype(int)


def both_domains(draw, levels):
    return {
        f"{domain}/{level}/{number}": draw(level)
        for domain in ("source", "target")
        for level in levels
        for number in range(6)
    }


@pytest.mark.parametrize("side", [64, 1024])
def test_spots_of_four_pixels_keep_their_brightness(side, tmp_path):
    rng = np.random.default_rng(0)

    def spot(level):
        samples = rng.normal(100, 5, (side, side)).astype(np.uint16)
        samples[20:30, 20:30] = 65535
        samples[11:13, 11:13] = level
        return with_hot_pixels(samples, rng)

    summary = summary_of(tmp_path, both_domains(spot, (900, 3600)))
    assert [grey(spot(level), summary.value_ranges)[11, 11] for level in (900, 3600)] == [61, 243]
    assert not summary.warnings


def backlit(level):
    samples = np.full((32, 32), 65535, np.uint16)
    samples[8:24, 8:24] = level
    return samples


@pytest.mark.parametrize("level", [0, 10, 60, 200])
def test_without_a_range_a_white_background_is_white(level):
    assert grey(backlit(level * 257))[[0, 16], 16].tolist() == [255, level]


def test_the_range_reaches_a_white_background(tmp_path):
    rng = np.random.default_rng(0)
    images = both_domains(lambda level: backlit(rng.normal(level, 50, (16, 16))), (9000, 15_000))
    summary = summary_of(tmp_path, images)
    assert grey(backlit(15_000), summary.value_ranges)[[0, 16], 16].tolist() == [244, 56]
    assert not summary.warnings


def test_another_class_mix_is_not_taken_for_other_units(tmp_path):
    rng = np.random.default_rng(0)
    counts = {("source", 3600): 57, ("source", 900): 3, ("target", 900): 20}
    images = {
        f"{domain}/{level}/{number}": rng.normal(level, 50, (24, 24)).astype(np.uint16)
        for (domain, level), count in counts.items()
        for number in range(count)
    }
    ranges = summary_of(tmp_path, images).value_ranges
    assert ranges.second is None
    assert (
        grey(images["source/3600/0"], ranges) - grey(images["source/900/0"], ranges)
    ).min() > 140


@pytest.mark.parametrize(
    ("folder", "units", "field"),
    [
        ("target/other", "float", "target.train"),
        ("test", "float", "source.test"),
        ("test", "16-bit", "source.test"),
    ],
)
def test_images_in_units_that_the_range_flattens_are_named(folder, units, field, tmp_path):
    write_job(tmp_path, "12-bit", "12-bit")
    light = np.tile(np.linspace(0, 1, 24), (24, 1))
    write(tmp_path, {f"{folder}/dark/stray.tif": tiff(UNITS[units](light))})
    [warning] = prepare(tmp_path, SPEC, tmp_path / "out").summary.warnings
    assert warning.startswith(f"{field}: 1 of 19 deep images")
    assert "stray.tif" in warning
    assert "other units" in warning


def test_a_16_bit_tiff_in_which_zero_is_white_is_inverted_but_not_for_format_2():
    image = Image.fromarray(np.full((8, 8), 100 * 257, np.uint16))
    content = encode(image, "TIFF", tiffinfo={262: 0})
    assert load_image(content, (8, 8)).pixels[0, 0, 0] == 155
    assert load_image(content, (8, 8), None).pixels[0, 0, 0] == 100
