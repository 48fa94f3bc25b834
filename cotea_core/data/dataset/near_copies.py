"""Which images are one picture in another format, size, brightness or orientation."""

import hashlib
import re
from collections.abc import Iterable, Iterator

import numpy as np

from cotea_core.data.annotations.base import Entry
from cotea_core.data.dataset.decoding import ImageReader
from cotea_core.data.dataset.feature_cache import CacheLookup, FeatureCache
from cotea_core.data.images.load import LOADER_VERSION, is_deep, load_image, load_samples
from cotea_core.data.manifests.records import known_split
from cotea_core.progress import Progress
from cotea_core.schemas.splits import Split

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

# Distances run from 0 for one picture to 1 for unrelated ones.
_FURTHEST = 0.38
# The limit falls with the square of the distance to this many neighbours, so that images which
# merely look like many others, as digits and solar cells do, are not taken for copies.
_CROWD = 32
_ROUNDING = 0.01
# However alike all images are, as from a fixed camera, a very close pair counts if its distance is
# under this share of that to the next few neighbours.
_FAR_NEARER = 0.5
_FEW = 4
_FURTHEST_IN_CROWD = 0.04
_MOST_TINT_CHANGE = 16
_LARGEST_GROUP = 2 * _CROWD
_BUCKET = 512
_TREES = 8
_CHUNK = 4096
_SKETCH = 32


def appearance_of(content: bytes) -> bytes:
    """Packs the signs of an image's DCT, its colours' shares and a hash. Thread-safe.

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


def read_appearances(
    images: ImageReader, split: Split, entries: Iterable[Entry], cache: FeatureCache | None
) -> dict[bytes, bytes]:
    """Gives the appearance of each decodable image by its SHA-256, from the cache if possible."""
    by_digest = {entry.digest: entry for entry in entries}

    def compute(digests: list[bytes]) -> Iterator[np.ndarray | None]:
        for found in images.map(appearance_of, split, [by_digest[each] for each in digests]):
            yield np.frombuffer(found, np.uint8) if found else None

    lookup = CacheLookup(cache, {digest: digest + _CACHE_SUFFIX for digest in by_digest})
    return {digest: row.tobytes() for digest, row in lookup.get_or_compute(compute).items()}


def fingerprints_of(images: Iterable[tuple[bytes | None, bytes, str]]) -> np.ndarray:
    """Builds fingerprints from each image's appearance (if decodable), SHA-256 and name."""
    rows = (
        (appearance or _NO_APPEARANCE + digest[:8]) + _photo_of(name)
        for appearance, digest, name in images
    )
    return np.frombuffer(b"".join(rows), FINGERPRINT)


def parse_fingerprints(content: bytes) -> np.ndarray:
    """Reads stored fingerprints. Any bytes will do, so an untrusted bundle needs no check."""
    return np.frombuffer(content, FINGERPRINT, len(content) // FINGERPRINT.itemsize)


def _photo_of(name: str) -> bytes:
    """Roboflow names each version of a photo `<photo>.rf.<hash>.jpg`, however it was changed."""
    if ".rf." not in name or not (match := _ROBOFLOW_NAME.fullmatch(name)):
        return bytes(8)
    # Photos of two classes often have the same name.
    folder = "" if known_split(match["folder"] or "") else match["folder"] or ""
    return hashlib.sha256(f"{folder}/{match['photo']}".encode(errors="replace")).digest()[:8]


def group_copies(fingerprints: np.ndarray, progress: Progress) -> list[int]:
    """Gives, for each image, the row of the first one in its group of copies."""
    first = list(range(len(fingerprints)))
    members = {row: [row] for row in first}

    def join(row: int, other: int, limit: float) -> None:
        low, high = sorted((first[row], first[other]))
        if low != high and len(members[low]) + len(members[high]) <= limit:
            for member in members[high]:
                first[member] = low
            members[low] += members.pop(high)

    # A limit keeps the frames of a slow video from joining up, each to the next.
    for field, limit in (("content", np.inf), ("photo", _LARGEST_GROUP)):
        seen: dict[int, int] = {}
        for row, key in enumerate(fingerprints[field].tolist()):
            if key:
                join(row, seen.setdefault(key, row), limit)
    _, rows = np.unique(fingerprints["content"], return_index=True)
    for row, other in rows[_alike_pairs(fingerprints[rows], progress)].tolist():
        join(row, other, _LARGEST_GROUP)
    return first


def find_copies(new: np.ndarray, known: np.ndarray, progress: Progress) -> np.ndarray:
    """Whether each of the `new` fingerprints is that of a copy of a `known` image."""
    if not (len(new) and len(known)):
        return np.zeros(len(new), bool)
    both = np.concatenate([new, known])
    contents, rows = np.unique(both["content"], return_index=True)
    pairs = contents[_alike_pairs(both[rows], progress)]
    copied = [known["content"], pairs[np.isin(pairs, known["content"])[:, ::-1]]]
    of_known_photo = (new["photo"] != 0) & np.isin(new["photo"], known["photo"])
    return np.asarray(np.isin(new["content"], np.concatenate(copied)) | of_known_photo)


def _alike_pairs(fingerprints: np.ndarray, progress: Progress) -> np.ndarray:
    """Finds the pairs of near copies, closest first. Only images in one bucket are compared."""
    limits = np.ones(len(fingerprints))
    found: dict[tuple[int, int], float] = {}
    for rows in _buckets(fingerprints):
        progress.poll()
        distances = _distances(fingerprints[rows])
        ranks = np.minimum([_FEW, _CROWD], min(len(rows) - 1, len(rows) // 2 + 1))
        few, crowd = np.partition(distances, ranks)[:, ranks].T
        # A plain image has so few signs that rounding one of them makes a large distance.
        one_sign = 1 / np.unpackbits(fingerprints["signs"][rows], axis=2).sum((1, 2)).clip(1)
        in_crowd = np.minimum(_FAR_NEARER * few - one_sign, _FURTHEST_IN_CROWD)
        limit = np.maximum(_FURTHEST * crowd**2 - _ROUNDING, in_crowd)
        limits[rows] = np.minimum(limits[rows], limit)
        first, second = np.nonzero(np.triu(distances < limits[rows], 1))
        pairs = zip(rows[first].tolist(), rows[second].tolist(), strict=True)
        found.update(zip(pairs, distances[first, second].tolist(), strict=True))
    tints = fingerprints["tint"].astype(np.int16)
    kept = [
        pair
        for pair, distance in sorted(found.items(), key=lambda item: item[::-1])
        if distance < min(limits[pair[0]], limits[pair[1]])
        and np.abs(tints[pair[0]] - tints[pair[1]]).max() <= _MOST_TINT_CHANGE
    ]
    return np.array(kept, np.intp).reshape(-1, 2)


def _buckets(fingerprints: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the leaves of random projection trees: sets of rows where copies tend to meet."""
    count = len(fingerprints)
    if count <= 4 * _BUCKET:  # Comparing all of them costs less than the trees would.
        yield from [np.arange(count)] if count else []
        return
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((SIDE**2 // 4, _SKETCH), np.float32)
    sketches = np.empty((count, _SKETCH), np.float32)
    for start in range(0, count, _CHUNK):
        # The even frequencies are the same in a flipped image, and this sum in a turned one.
        even = _unit_signs(fingerprints[start : start + _CHUNK])[:, ::2, ::2]
        sketches[start : start + _CHUNK] = (even + even.swapaxes(1, 2)).reshape(
            len(even), -1
        ) @ directions
    waiting = [np.arange(count)] * _TREES
    while waiting:
        if len(rows := waiting.pop()) <= _BUCKET:
            yield np.sort(rows)
        else:
            heights = sketches[rows] @ rng.standard_normal(_SKETCH, np.float32)
            waiting += np.array_split(rows[np.argsort(heights, kind="stable")], 2)


def _distances(fingerprints: np.ndarray) -> np.ndarray:
    """Gives each pair's cosine distance, in the best of the eight ways to flip and turn one."""
    signs = _unit_signs(fingerprints)
    best = np.zeros((len(signs), len(signs)), np.float32)
    for other in (signs, signs.swapaxes(1, 2)):
        # A flip changes the signs of the odd frequencies along its axis.
        even, odd_across, odd_down, odd = (
            signs[:, down::2, across::2].reshape(len(signs), -1)
            @ other[:, down::2, across::2].reshape(len(signs), -1).T
            for down, across in np.ndindex(2, 2)
        )
        np.maximum(best, even + odd + np.abs(odd_across + odd_down), out=best)
        np.maximum(best, even - odd + np.abs(odd_across - odd_down), out=best)
    # Rounding makes the distances among equal fingerprints all zero.
    return np.asarray((1 - best).round(3).clip(0))


def _unit_signs(fingerprints: np.ndarray) -> np.ndarray:
    """Unpacks each fingerprint's signs to a square of norm 1, or of zeros for a flat image."""
    bits = np.unpackbits(fingerprints["signs"], axis=2).view(np.int8)
    signs = (bits[:, 0] - bits[:, 1]).astype(np.float32)
    signs /= np.linalg.norm(signs, axis=1, keepdims=True).clip(1)
    return np.asarray(signs.reshape(-1, SIDE, SIDE))
