"""What a manifest's stored numbers and colours stand for, decided over all its masks at once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise

from cotea_core.data.annotations.mask_files import MaskSummary
from cotea_core.data.files.problems import error_at, quoted
from cotea_core.data.manifests.records import VOID, Legend, colour_text, grey, is_grey

Masks = Mapping[str, MaskSummary]
"""Masks are keyed by their file's name."""
Values = dict[str, list[int | None]]
"""Each mask has a value for each of its codes, or None where the class map lacks the code."""

WHITES = frozenset({255, 65535})
_PALETTES = ("palette", "gif")
# Nobody picks greys this close to show classes apart, so they are the values themselves.
_VISIBLE_STEP = 8
_SOFT_EDGE_LEVELS = 8
_SOFT_LINE_LEVELS = 64
_STRAY_SHARE = 0.02


def stored_values(masks: Masks, legend: Legend) -> Values:
    """Gives the value of each code, or raises if the masks hold colours that nothing explains."""
    if legend.exhaustive or _has_legends_colours(masks.values(), legend):
        return {name: _listed_values(mask, legend) for name, mask in masks.items()}
    for name, mask in masks.items():
        if mask.kind == "colours":
            cause = (
                f"The mask is in colour ({quoted(list(map(colour_text, mask.colours)), 8)}). Say "
                'which colour is which class with `colour_map`, as {"#804080": "road"}, or save '
                "the masks as class numbers."
            )
            if legend.title:
                cause += f" No colour for each class was found in {legend.title}."
            raise error_at("needs_colour_map", cause, name)
    read_palette = _palette_reader(masks)
    values = {
        name: read_palette(mask) if mask.kind in _PALETTES else mask.codes
        for name, mask in masks.items()
    }
    # Among masks of 0 and 1, the white of a 1-bit file is their 1.
    others = {value for name in masks if masks[name].kind != "bits" for value in values[name]}
    if others - WHITES - {0} == {1}:
        values |= {
            name: [min(code, 1) for code in mask.codes]
            for name, mask in masks.items()
            if mask.kind == "bits"
        }
    return {name: [legend.recoded.get(each, each) for each in values[name]] for name in masks}


def _has_legends_colours(masks: Collection[MaskSummary], legend: Legend) -> bool:
    return bool(legend.colours) and (
        any(mask.kind == "colours" for mask in masks)
        or all(colour in legend.colours for mask in masks for colour in mask.colours)
    )


def _listed_values(mask: MaskSummary, legend: Legend) -> list[int | None]:
    numbers = {} if mask.kind == "colours" else legend.recoded
    renumbered = mask.trimmed and all(
        is_grey(each) and each & 255 in numbers for each in mask.colours
    )
    return [
        legend.colours.get(colour, numbers.get(colour & 255 if renumbered else code))
        for code, colour in zip(mask.codes, mask.colours, strict=True)
    ]


def _palette_reader(masks: Masks) -> Callable[[MaskSummary], Sequence[int]]:
    """Reads palette masks by index, or by colour if saving has renumbered them, as GIF does."""
    palettes = {name: mask for name, mask in masks.items() if mask.kind in _PALETTES}
    pairs = {
        pair for mask in palettes.values() for pair in zip(mask.codes, mask.colours, strict=True)
    }
    colours = {colour for _, colour in pairs}
    indices_agree = len({index for index, _ in pairs}) == len(pairs)
    trimmed = [name for name, mask in palettes.items() if mask.trimmed]
    if all(map(is_grey, colours)) and (
        not indices_agree or (len(colours) == len(pairs) and _greys_are_values(masks, colours))
    ):
        return lambda mask: [colour & 255 for colour in mask.colours]
    only_looks_differ = len(colours) == len(pairs) and len(trimmed) < len(palettes)
    if indices_agree or not trimmed or only_looks_differ:
        return lambda mask: mask.codes
    if len(colours) == 2 and 0 in colours:
        return lambda mask: [min(colour, 1) for colour in mask.colours]
    cause = (
        "The masks' palettes differ from file to file, so their indices mean nothing. Say which "
        f"of {quoted(list(map(colour_text, sorted(colours))))} is which class with `colour_map`."
    )
    raise error_at("needs_colour_map", cause, trimmed[0])


def _greys_are_values(masks: Masks, colours: set[int]) -> bool:
    levels = sorted(colour & 255 for colour in colours)
    palettes = [mask for mask in masks.values() if mask.kind in _PALETTES]
    plain = {code for mask in masks.values() if mask.kind not in _PALETTES for code in mask.codes}
    if set(levels) <= {0, 255} and all(mask.kind == "gif" for mask in palettes):
        return True
    # By its indices, such a mask would be the reverse of what it shows.
    if levels == [0, 255] and any((m.codes[0], m.colours[0]) == (0, grey(255)) for m in palettes):
        return True
    return plain.issuperset(levels) or (
        any(mask.trimmed for mask in palettes)
        and any(high - low < _VISIBLE_STEP for low, high in pairwise(levels))
    )


def settle_white(values: Values, legend: Legend, two_classes: bool) -> Values:
    """White is the second class of black and white masks, and otherwise marks what to ignore.

    `two_classes` says whether the job could have just two.
    """
    present, ignored = present_values(values), legend.ignored or frozenset()
    whites = WHITES - legend.names.keys() - ignored
    changes = dict.fromkeys({value for value in present if value < 0} | ignored, VOID)
    if two_classes and is_black_and_white(present - changes.keys()):
        changes |= dict.fromkeys(whites, 1)
    elif legend.ignored != frozenset():
        changes |= dict.fromkeys(whites, VOID)
    if two_classes and legend.ignored is None and present - WHITES == {0, 1}:
        _refuse_two_codings(values)
    return {
        name: [None if value is None else changes.get(value, value) for value in each]
        for name, each in values.items()
    }


def present_values(values: Values) -> set[int]:
    return {value for each in values.values() for value in each if value is not None}


def is_black_and_white(present: set[int]) -> bool:
    return bool(present & WHITES) and present <= WHITES | {0}


def _refuse_two_codings(values: Values) -> None:
    examples = defaultdict(list)
    for name, each in values.items():
        examples[0 in each, 1 in each, not WHITES.isdisjoint(each)].append(name)
    whites, ones = examples[True, False, True], examples[True, True, False]
    if whites and ones and not (examples[True, True, True] or examples[False, True, True]):
        cause = (
            f"The mask holds 0 and 255, but {ones[0]!r} holds 0 and 1. Save them alike; or, if "
            '255 marks pixels to ignore, say so with "ignore_values": [255].'
        )
        raise error_at("ambiguous_mask", cause, whites[0])


def refuse_soft_edges(masks: Masks) -> None:
    """Raises for smoothed black and white masks, where each grey would become a class."""
    for name, mask in masks.items():
        pixels = Counter(dict(zip(mask.codes, mask.pixels, strict=True)))
        greys = pixels.keys() - {0, 255}
        # A thin line can lose its white altogether.
        two_tone = {level for level, _ in pixels.most_common(2)} == {0, 255} or (
            len(greys) >= _SOFT_LINE_LEVELS and 2 * pixels[0] > pixels.total()
        )
        spread = len(greys) >= _SOFT_EDGE_LEVELS and min(greys) < 128 < max(greys)
        if mask.kind == "numbers" and two_tone and spread:
            cause = (
                f"The mask is black and white with {len(greys)} greys between, as after smoothing "
                "or JPEG. Threshold the masks, and resize them by nearest neighbour."
            )
            raise error_at("soft_mask", cause, name)


def refuse_stray_values(masks: Masks, values: Values) -> None:
    """Raises for black and white masks with a few odd pixels, whose white would be ignored."""
    pixels: Counter[int | None] = Counter()
    for name, each in values.items():
        for value, count in zip(each, masks[name].pixels, strict=True):
            pixels[value] += count
    odd = present_values(values) - WHITES - {0, VOID}
    if odd and sum(pixels[each] for each in odd) < _STRAY_SHARE * pixels[255]:
        name = next(name for name, each in values.items() if min(odd) in each)
        cause = (
            f"The masks are black and white but for a few pixels, which here hold {min(odd)}. "
            'Correct those; or, if 255 marks pixels to ignore, set "ignore_values": [255].'
        )
        raise error_at("ambiguous_mask", cause, name)
