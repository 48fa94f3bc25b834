"""The loader gives what a person sees."""

import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, JpegImagePlugin

from cotea_core.data.images.load import load_image, load_sizes
from cotea_core.errors import CoteaError
from cotea_core.schemas import limits
from tests.data.samples import encode

COLOURS = np.array([[(220, 30, 30), (30, 200, 30)], [(30, 30, 220), (240, 240, 240)]], np.uint8)
UPRIGHT = Image.fromarray(COLOURS).resize((96, 64), Image.Resampling.NEAREST)
# How a camera stores the upright picture under each orientation, from the EXIF standard.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def square(content, side):
    return load_image(content, (side, side)).pixels


def corners(content):
    return square(content, 16)[2::11, 2::11].astype(int)


def png(samples, colour_type, depth=16, chunks=()):
    """Pillow cannot write 16-bit colour."""
    height, width = samples.shape[:2]
    rows = b"".join(b"\0" + row.tobytes() for row in samples)
    header = struct.pack(
        ">IIBBBBB", width * max(8 // depth, 1), height, depth, colour_type, 0, 0, 0
    )
    chunks = [(b"IHDR", header), *chunks, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks
    )


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    stored = Image.fromarray(STORED[orientation](np.asarray(UPRIGHT)))
    assert np.abs(corners(encode(stored, format, exif=exif.tobytes())) - COLOURS).max() < 12


def test_damaged_exif_does_not_lose_the_image():
    content = encode(UPRIGHT, exif=b"Exif\0\0not a tiff header")
    assert (corners(content) == COLOURS).all()


def test_a_phones_heic_comes_out_upright():
    # COLOURS, stored on its side with orientation 6.
    assert np.abs(corners(Path(__file__).with_name("quadrants.heic")) - COLOURS).max() < 12


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "MPO", {"save_all": True, "append_images": [Image.new("RGB", (96, 64))]}),
        ("RGB", "GIF", {"save_all": True, "append_images": [Image.new("RGB", (96, 64))]}),
        ("RGB", "BMP", {}),
        ("RGB", "PPM", {}),
        ("RGB", "JPEG2000", {}),
        ("CMYK", "JPEG", {}),
        ("CMYK", "TIFF", {}),
        ("LAB", "TIFF", {}),
        ("RGBA", "PNG", {}),
    ],
)
def test_formats_and_modes(mode, format, options):
    assert np.abs(corners(encode(UPRIGHT.convert(mode), format, **options)) - COLOURS).max() < 12


@pytest.mark.parametrize(
    "content",
    [
        encode(Image.new("RGBA", (4, 4), (9, 0, 0, 0))),
        encode(Image.new("LA", (4, 4), (9, 0))),
        encode(Image.new("P", (4, 4), 0), transparency=0),
        encode(Image.new("P", (4, 4), 0), "GIF", transparency=0),
        encode(Image.new("RGB", (4, 4), (1, 2, 3)), transparency=(1, 2, 3)),
        png(np.full((4, 4), 300, ">u2"), 0, chunks=[(b"tRNS", struct.pack(">H", 300))]),
        png(np.full((4, 2), 0x33, "u1"), 0, depth=4, chunks=[(b"tRNS", struct.pack(">H", 3))]),
        png(np.full((4, 4, 4), (300, 0, 0, 0), ">u2"), 6),
    ],
    ids=["RGBA", "LA", "palette", "GIF", "RGB key", "16-bit key", "4-bit key", "16-bit RGBA"],
)
def test_transparency_shows_white(content):
    assert (square(content, 4) == 255).all()


def test_half_transparency_is_blended():
    assert (square(encode(Image.new("RGBA", (4, 4), (0, 0, 0, 102))), 2) == 153).all()


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_deep_samples_are_scaled_by_the_range_that_holds_them(bits):
    grey = np.rint(np.array([[0, 0.2], [0.4, 0.8]]) * (2**bits - 1)).astype(">u2")
    opaque = np.full_like(grey, 65535)
    for content in (
        png(grey, 0),
        png(np.dstack([grey] * 3).astype(">u2"), 2),
        png(np.dstack([grey, opaque]).astype(">u2"), 4),
        png(np.dstack([grey] * 3 + [opaque]).astype(">u2"), 6),
        encode(Image.fromarray(grey.astype("<u2")), "TIFF"),
    ):
        assert square(content, 2)[..., 1].tolist() == [[0, 51], [102, 204]]


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (np.array([[0, 0.2], [np.nan, 0.8]], np.float32), [[0, 51], [0, 204]]),
        (np.array([[-1000, -600], [-200, 1000]], np.int32), [[0, 51], [102, 255]]),
    ],
)
def test_floating_and_signed_samples(samples, expected):
    assert square(encode(Image.fromarray(samples), "TIFF"), 2)[..., 0].tolist() == expected


def test_a_colour_profile_is_applied_and_a_damaged_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    assert np.abs(corners(encode(UPRIGHT, icc_profile=swapped)) - COLOURS[..., ::-1]).max() < 3
    assert (corners(encode(UPRIGHT, icc_profile=b"damaged")) == COLOURS).all()


def test_resizing_is_antialiased():
    stripes = np.tile(np.array([0, 255], np.uint8), (64, 32))
    assert np.abs(square(encode(Image.fromarray(stripes)), 5).astype(int) - 128).max() < 8


def test_a_large_jpeg_is_decoded_small_and_alike_everywhere(tmp_path, monkeypatch):
    content = encode(UPRIGHT.resize((3000, 2200)), "JPEG")
    sizes = []
    load = JpegImagePlugin.JpegImageFile.load_prepare
    monkeypatch.setattr(
        JpegImagePlugin.JpegImageFile, "load_prepare", lambda i: (sizes.append(i.size), load(i))
    )
    together = load_sizes(content, [(32, 48), (224, 224), (600, 300)])
    assert sizes == [(750, 550), (1500, 1100)]
    (tmp_path / "a.jpg").write_bytes(content)
    with ThreadPoolExecutor(3) as pool:
        alone = pool.map(load_image, [tmp_path / "a.jpg"] * 3, together)
        for one, other in zip(alone, together.values(), strict=True):
            assert np.array_equal(one.pixels, other.pixels)
            assert one.size == other.size == (2200, 3000)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "Not an image"),
        (encode(UPRIGHT, "EPS"), "Not an image"),
        (encode(UPRIGHT, "JPEG")[:-60], "cut short"),
        (encode(UPRIGHT)[:-60], "cut short"),
    ],
    ids=["empty", "text", "EPS", "JPEG", "PNG"],
)
def test_an_unreadable_image_gives_the_reason(content, cause):
    with pytest.raises(CoteaError, match=cause):
        square(content, 8)


@pytest.mark.parametrize("limit", ["MAX_IMAGE_PIXELS", "MAX_IMAGE_BYTES"])
def test_a_huge_image_is_refused_before_it_is_decoded(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 50)
    with pytest.raises(CoteaError) as caught:
        square(encode(UPRIGHT)[:-60], 8)
    assert caught.value.code == "image_too_large"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "WEBP"])
@given(edits=st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), max_size=4))
def test_damage_gives_pixels_or_a_reason(format, edits):
    content = bytearray(encode(UPRIGHT, format))
    for position, value in edits:
        content[position % len(content)] = value
    try:
        outcome = square(bytes(content), 8).shape
    except CoteaError as error:
        outcome = error.code
    assert outcome in ((8, 8, 3), "unreadable_image", "image_too_large")


def test_the_data_layer_needs_neither_torch_nor_the_heic_plugin():
    script = (
        "import sys; sys.modules.update(torch=None, pillow_heif=None)\n"
        "import cotea_core.data.files.archives, cotea_core.data.dataset.prepared\n"
        "print(cotea_core.data.images.load.load_image(sys.stdin.buffer.read(), (4, 4))"
        ".pixels.shape)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], input=encode(UPRIGHT))
    assert output.strip() == b"(4, 4, 3)"
