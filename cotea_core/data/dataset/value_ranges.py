"""Finding a job's value ranges from a sample of each domain's training images."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cotea_core.data.annotations.base import Entry
from cotea_core.data.dataset.decoding import ImageReader
from cotea_core.data.files.problems import quoted
from cotea_core.data.images.convert import (
    MARKED_SHARE,
    WHITE_16_BIT,
    is_data,
    is_on_white,
    marked_share,
    robust_extent,
    usual_white,
)
from cotea_core.data.images.load import load_samples
from cotea_core.schemas.data_summary import NO_RANGES, SecondRange, ValueRange, ValueRanges
from cotea_core.schemas.splits import TRAINING_SPLITS, Split

_SAMPLE_IMAGES = 200
# Fewer deep images than this share of a domain are strays, such as a few 16-bit photos.
_LEAST_DEEP_SHARE = 0.02
_MOST_PIXELS_A_SIDE = 512
_ODD_IMAGES = 0.02
_MARGIN = 0.05
# Domains are in different units if a shared range would leave one less than this part of it.
_LEAST_SHARE = 1 / 3
# Of one domain's images plus the other's, as shares, that may be given the wrong range.
_MOST_CONFUSED = 0.1
# Where fewer of a domain's images lie on 65535, they are taken for tiles at the edge of the data.
_LEAST_ON_WHITE = 1 / 3
# Two values are alike if they differ by less than this part of their size.
_ALIKE = 0.25
_FEWEST_GREY_LEVELS = 3
_LEAST_UNCLIPPED = 0.25


class ImageValues(NamedTuple):
    low: float
    high: float
    level: float
    """The value that `MARKED_SHARE` of the image exceeds."""
    fractional: bool
    on_white: bool


class _Extent(NamedTuple):
    low: float
    high: float
    fractional: bool


def fit_job_ranges(
    images: ImageReader, entries: Mapping[Split, list[Entry]], deep_digests: Container[bytes]
) -> tuple[ValueRanges, list[str]]:
    """Gives the ranges and any warnings. It decodes nothing unless training images are deep."""

    def measure_sample(split: Split, among: list[Entry]) -> dict[str, ImageValues]:
        # Entries are in order of content, so the first are a fair sample whatever their names.
        sample = among[:_SAMPLE_IMAGES]
        found = images.map(lambda content: measure(load_samples(content)), split, sample)
        return {entry.name: values for entry, values in zip(sample, found, strict=True) if values}

    every = {split: entries.get(split, []) for split in Split}
    deep = {split: [it for it in every[split] if it.digest in deep_digests] for split in Split}
    domains = [it for it in TRAINING_SPLITS if len(deep[it]) > _LEAST_DEEP_SHARE * len(every[it])]
    if not domains:
        return NO_RANGES, [
            f"{split.field}: The job trains on 8-bit images, so each deep image is scaled "
            f"on its own, and may lose its brightness: {quoted(names, 5)}."
            for split in Split
            if (names := sorted(each.name for each in deep[split]))
        ]
    measured = {split: measure_sample(split, deep[split]) for split in Split}
    fitted_to = [list(measured[split].values()) for split in domains]
    warnings: list[str] = []
    if shallow := [split for split in TRAINING_SPLITS if split not in domains]:
        like = measure_sample(shallow[0], every[shallow[0]])
        ranges = fit_to_8_bit(fitted_to[0], list(like.values()))
    else:
        ranges, warnings = fit_ranges(*fitted_to)
    warnings += [
        f"{split.field}: {len(names)} of {len(values)} deep images that were measured "
        f"lose their contrast in the job's value range: {quoted(names, 5)}. If they are in "
        "other units than the training images, convert them."
        for split, values in measured.items()
        if (names := sorted(name for name in values if loses_contrast(values[name], ranges)))
    ]
    with_8_bit = any(len(deep[split]) < len(every[split]) for split in TRAINING_SPLITS)
    return ranges.model_copy(update={"with_8_bit": with_8_bit}), warnings


def measure(samples: np.ndarray) -> ImageValues | None:
    """The extent and level of an image's values, or None if it holds nothing but nodata."""
    if (extent := robust_extent(samples)) is None:
        return None
    step = math.ceil(max(samples.shape[:2]) / _MOST_PIXELS_A_SIDE)
    values = samples[::step, ::step].astype(np.float32)
    lifted = np.where(is_data(values), np.fmax(values, extent[0]), min(extent[0], 0))
    level = float(np.quantile(lifted, 1 - MARKED_SHARE, method="higher"))
    fractional = marked_share(values, None) > MARKED_SHARE
    return ImageValues(*extent, level, fractional, is_on_white(samples, extent[1]))


def loses_contrast(image: ImageValues, ranges: ValueRanges) -> bool:
    """Whether the image's range clips most of its values, or leaves it nearly one grey level."""
    shown, second = ranges.main, ranges.second
    if second and (image.fractional if second.above is None else image.level > second.above):
        shown = second
    if shown is None:
        return False
    span = image.high - image.low
    kept = float(np.ptp(np.clip([image.low, image.high], shown.black, shown.white)))
    # A dark object keeps its contrast with a white background.
    has_contrast = not image.on_white and span > _ALIKE * max(abs(image.low), abs(image.high))
    is_flattened = has_contrast and 255 * kept / shown.span < _FEWEST_GREY_LEVELS
    return is_flattened or kept < _LEAST_UNCLIPPED * span


def fit_to_8_bit(deep: Sequence[ImageValues], shallow: Sequence[ImageValues]) -> ValueRanges:
    """The range that makes one domain's deep images look like the other's 8-bit ones."""
    if not (deep and shallow):
        return ValueRanges(main=_stretched(deep) if deep else None)
    return ValueRanges(main=_matched(deep, _extent(shallow), ValueRange(black=0, white=255), 255))


def fit_ranges(
    source: Sequence[ImageValues], target: Sequence[ImageValues]
) -> tuple[ValueRanges, list[str]]:
    """One range for two deep domains, or one each if their units differ; and any warnings."""
    if not (source and target):
        return fit_to_8_bit([*source, *target], []), []
    shared, own = _stretched(source, target), [_stretched(source), _stretched(target)]
    if min(each.span for each in own) >= _LEAST_SHARE * shared.span:
        return ValueRanges(main=shared), []
    confused, above, target_is_marked = _best_mark(source, target)
    advice = "If their units differ, convert one domain to the other's."
    narrow, wide = (source, target) if own[0].span < own[1].span else (target, source)
    if confused > _MOST_CONFUSED or _lie_among(narrow, wide):
        return ValueRanges(main=shared), [
            f"The source's values run {own[0]} and the target's {own[1]}, but single images do "
            f"not show which domain they are from, so both share one range. {advice}"
        ]
    extent = _extent(source)
    white = usual_white(extent.low, extent.high, floating=extent.fractional)
    ranges = [own[0], _matched(target, extent, own[0], white)]
    main, second = ranges if target_is_marked else ranges[::-1]
    warning = f"Each domain has its own value range, but a few images take the other's. {advice}"
    fitted = ValueRanges(main=main, second=SecondRange(**second.model_dump(), above=above))
    return fitted, [warning] if confused else []


def _lie_among(images: Sequence[ImageValues], others: Sequence[ImageValues]) -> bool:
    """Whether most images peak as one of the others does, as when only the class mix differs."""
    low, high, _ = _extent(images)
    reach = _ALIKE * max(high - low, abs(high))
    found = [
        any(it.fractional == each.fractional and abs(it.high - each.high) <= reach for it in others)
        for each in images
    ]
    return bool(np.mean(found) > 0.5)


def _extent(images: Sequence[ImageValues]) -> _Extent:
    """The extent of all the images' values, but for an odd few that lie far outside the rest."""
    lows, highs = np.sort([each.low for each in images]), np.sort([each.high for each in images])
    odd = math.ceil(_ODD_IMAGES * len(images)) if len(images) >= 10 else 0
    low, high = lows[odd], highs[-1 - odd]
    reach = 2 * (high - low) or np.inf
    low, high = lows[lows >= low - reach][0], highs[highs <= high + reach][-1]
    if np.mean([each.on_white for each in images]) >= _LEAST_ON_WHITE:
        high = max(high, WHITE_16_BIT)
    return _Extent(float(low), float(high), any(each.fractional for each in images))


def _stretched(*domains: Sequence[ImageValues]) -> ValueRange:
    extents = [_extent(each) for each in domains]
    low, high = min(each.low for each in extents), max(each.high for each in extents)
    margin = _MARGIN * (high - low or abs(high) or 1)
    # Zero stays black unless that would waste half of the grey levels.
    return _rounded(0 if 0 <= low <= high / 2 else low - margin, high + margin)


def _matched(
    images: Sequence[ImageValues], like: _Extent, shown: ValueRange, like_white: int | None
) -> ValueRange:
    """The range under which `images` have the grey levels that `like` has under `shown`."""
    low, high, fractional = _extent(images)
    span = like.high - like.low
    # A plain change of bit depth comes first, since it also holds where a domain lacks a class.
    if like_white and (white := usual_white(low, high, floating=fractional)):
        ratio, slack = white / like_white, 0.1 * shown.span
        fits = like.low - slack <= low / ratio and high / ratio <= like.high + slack
        if fits and (high - low) / ratio >= _LEAST_SHARE * span:
            return _rounded(shown.black * ratio, shown.white * ratio)
    if not (span and high > low):
        return _stretched(images)
    ratio = (high - low) / span
    return _rounded(low + (shown.black - like.low) * ratio, low + (shown.white - like.low) * ratio)


def _best_mark(
    source: Sequence[ImageValues], target: Sequence[ImageValues]
) -> tuple[float, float | None, bool]:
    """The least confusion of the domains, its threshold, and whether the target has the mark."""
    levels = np.unique([each.level for each in (*source, *target)])
    lower, upper = levels[:-1], levels[1:]
    # Units differ by a factor, so the middle of a gap is geometric where it can be.
    middles = np.where(lower > 0, np.sqrt(np.abs(lower * upper)), (lower + upper) / 2)
    marks = []
    for above in (*middles.tolist(), None):
        in_source, in_target = (
            np.mean([each.fractional if above is None else each.level > above for each in images])
            for images in (source, target)
        )
        marks.append((float(1 - abs(in_target - in_source)), above, bool(in_target > in_source)))
    return min(marks, key=lambda mark: mark[0])


def _rounded(black: float, white: float) -> ValueRange:
    """A range rounded to about a ten-thousandth of its span, which reads well in a report."""
    digits = 3 - math.floor(math.log10(white - black))
    return ValueRange(black=round(black, digits), white=round(white, digits))
