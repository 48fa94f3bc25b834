"""A few bytes for each image, from which its near copies can be recognised."""

import hashlib
import re
from collections.abc import Iterable

import numpy as np

from cotea_core.data.images import LOADER_VERSION, is_deep, load_image, load_samples
from cotea_core.data.readers.records import known_split

SIDE = 24
"""A fingerprint has this many spatial frequencies along each axis."""
_THUMBNAIL = 64
# A frequency weaker than this share of the contrast could change its sign in a JPEG.
_NOISE = 0.15
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_COSINES = np.cos(np.outer(range(SIDE), np.arange(0.5, _THUMBNAIL)) * np.pi / _THUMBNAIL)
_DCT = (_COSINES / np.linalg.norm(_COSINES, axis=1, keepdims=True)).astype(np.float32)
_ROBOFLOW_NAME = re.compile(r"(?:.*/)??(?:(?P<folder>[^/]*)/)?(?P<photo>[^/]+)\.rf\.\w{16,}\.\w+")
_CACHE_SUFFIX = hashlib.sha256(f"{LOADER_VERSION}/appearance/2".encode()).digest()[:16]

FINGERPRINT = np.dtype(
    [("signs", "u1", (2, SIDE**2 // 8)), ("tint", "u1", 3), ("content", ">u8"), ("photo", ">u8")]
)
"""Bundles store these. `content` is a hash of the pixels, or of a file that cannot be decoded.

`photo` is 0 unless the name says which photo the file is a version of.
"""
_NO_APPEARANCE = bytes(FINGERPRINT["signs"].itemsize + FINGERPRINT["tint"].itemsize)


def appearance_of(content: bytes) -> bytes:
    """The signs of the image's spatial frequencies, its colours' shares and a hash. Thread-safe.

    Signs give fine detail as much say as the layout, which all solar cells or digits share.
    """
    pixels = load_image(content, (_THUMBNAIL, _THUMBNAIL)).pixels.astype(np.float32)
    grey = pixels @ _LUMA
    frequencies = (_DCT @ (grey - grey.mean()) @ _DCT.T).ravel()
    floor = max(_NOISE * float(grey.std()), 0.5)
    signs = np.packbits([frequencies > floor, frequencies < -floor], axis=1)
    colour = pixels.mean((0, 1)) + 1
    tint = (255 * colour / colour.sum()).astype(np.uint8)
    # Scaling to 8 bits can give deep images of different brightness one thumbnail.
    values = load_samples(content) if is_deep(content) else pixels
    return signs.tobytes() + bytes(tint) + hashlib.sha256(values.tobytes()).digest()[:8]


def appearance_key(digest: bytes) -> bytes:
    """Where the cache keeps the appearance of the file with this SHA-256."""
    return digest + _CACHE_SUFFIX


def fingerprints_of(images: Iterable[tuple[bytes | None, bytes, str]]) -> np.ndarray:
    """From each image's appearance, if it could be decoded, its SHA-256 and its name."""
    rows = (
        (appearance or _NO_APPEARANCE + digest[:8]) + _photo_of(name)
        for appearance, digest, name in images
    )
    return np.frombuffer(b"".join(rows), FINGERPRINT)


def parse_fingerprints(content: bytes) -> np.ndarray:
    """Any bytes will do, so a bundle that anyone wrote needs no check."""
    return np.frombuffer(content, FINGERPRINT, len(content) // FINGERPRINT.itemsize)


def _photo_of(name: str) -> bytes:
    """Roboflow names each version of a photo `<photo>.rf.<hash>.jpg`, however it was changed."""
    if ".rf." not in name or not (match := _ROBOFLOW_NAME.fullmatch(name)):
        return bytes(8)
    # Photos of two classes often have the same name.
    folder = "" if known_split(match["folder"] or "") else match["folder"] or ""
    return hashlib.sha256(f"{folder}/{match['photo']}".encode(errors="replace")).digest()[:8]
