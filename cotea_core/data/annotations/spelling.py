"""Class names that may be misspellings of each other."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations

from cotea_core.schemas.labels import class_key

_STRAY_MARKS = ".,;:!?'\"`()[]"
_LONGEST_NAME = 100
# More names than this that differ in one place are a series, such as `type_a` to `type_d`.
_MOST_SPELLINGS = 3
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])|\d+|[^\w\s-]")
_DIGITS = re.compile(r"\d+")
_ROMAN = re.compile(r"[ivx]+")


class Spellings:
    """Names, indexed by each form that lacks one letter, so that no two need be compared."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_form: defaultdict[str, list[str]] = defaultdict(list)
        for name in names:
            for form in _forms(name):
                self._by_form[form].append(name)

    def nearest(self, name: str) -> str | None:
        """Finds a name that is about one letter away from this one."""
        near = (other for form in _forms(name) for other in self._few(form))
        return min(
            (other for other in near if _DIGITS.findall(other) == _DIGITS.findall(name)),
            key=lambda other: (not _is_typo(name, other), other),
            default=None,
        )

    def near_misses(self) -> list[tuple[str, str]]:
        """Finds the pairs that are more likely one name, mistyped, than two."""
        pairs = {pair for form in self._by_form for pair in combinations(self._few(form), 2)}
        return sorted(pair for pair in pairs if _is_typo(*pair))

    def _few(self, form: str) -> list[str]:
        names = self._by_form.get(form, [])
        return names if len(names) <= _MOST_SPELLINGS else []


def without_marks(name: str) -> str:
    """Gives the name's key, without punctuation at its ends."""
    return class_key(name).strip(_STRAY_MARKS)


def _forms(name: str) -> Iterator[str]:
    key = without_marks(name)
    places = range(len(key) if 3 <= len(key) <= _LONGEST_NAME else 0)
    return iter({key, *(key[:at] + key[at + 1 :] for at in places if not key[at].isdigit())})


def _is_typo(first: str, second: str) -> bool:
    """Whether one name seems a typo of the other. Short words, as `horse` and `house`, do not."""
    words = [
        [word.casefold() for word in _WORD.findall(name.strip(_STRAY_MARKS))]
        for name in (first, second)
    ]
    if len(words[0]) != len(words[1]):
        words = [["".join(each)] for each in words if min(map(len, each), default=0) > 2]
        if len(words) < 2:
            return False
    differing = [sorted(pair, key=len) for pair in zip(*words, strict=True) if len(set(pair)) > 1]
    if len(differing) != 1:
        return not differing and class_key(first) != class_key(second)
    short, long = differing[0]
    if not (short + long).isalpha() or _ROMAN.fullmatch(long):
        return False
    at = next((at for at, letter in enumerate(short) if letter != long[at]), len(short))
    if len(short) < len(long):
        is_plural_or_doubled = long == short + "s" or long[at] == long[at - 1]
        # A first letter often negates, as in `atypical`.
        return at > 0 and len(long) >= (4 if is_plural_or_doubled else 5)
    if short[at + 1 :] == long[at + 1 :]:
        return at > 1 and len(long) >= 6 + (at == len(long) - 1)
    is_swap = short[at : at + 2] == long[at : at + 2][::-1] and short[at + 2 :] == long[at + 2 :]
    return is_swap and len(long) >= 4
