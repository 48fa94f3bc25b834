"""Which column of a table, or key of a JSON object, holds what."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from cotea_core.data.files.access import is_image_name
from cotea_core.data.files.problems import error_at, quoted
from cotea_core.data.manifests.records import Reading
from cotea_core.data.manifests.walk import role_of

# The first name of each kind wins over the others, which are equals.
_IMAGE_NAMES = (
    *("filename", "image", "imagepath", "imagefile", "imagefilename", "imagename", "imageuri"),
    *("imageurl", "img", "imgpath", "path", "filepath", "file", "uri", "url", "gcsfilepath"),
)
_SPLIT_NAMES = ("split", "subset", "mluse")


class Columns(NamedTuple):
    image: int
    label: int | None
    split: int | None


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """A column's name without case or separators, so that `Image Path` matches `image_path`."""
    return re.sub(r"[\W_]+", "", name).casefold()


def names_images(name: str, reading: Reading) -> bool:
    given = reading.options.image_column
    return column_key(name) in ((column_key(given),) if given else _IMAGE_NAMES)


def find_columns(
    names: Sequence[str], example: Sequence[object], reading: Reading, file: str, line: int
) -> Columns:
    """Finds the image, label and split columns, by their names or else from an `example` row."""
    choice = _Choice(names, file, line)
    with_images = [
        index
        for index, value in enumerate(example[: len(names)])
        if isinstance(value, str) and is_image_name(value.strip())
    ]
    image = choice.by_name("image_column", reading.options.image_column, _IMAGE_NAMES, with_images)
    unlike_masks = [at for at in with_images if role_of(names[at]) != "mask"]
    if image is None and 1 in (len(with_images), len(unlike_masks)):
        image = (unlike_masks or with_images)[0]
    if image is None:
        cause = f"None of {quoted(names)} is known to hold image paths. Set `image_column`."
        raise error_at("unknown_column", cause, file, line)
    split = next((at for at, name in enumerate(names) if column_key(name) in _SPLIT_NAMES), None)
    if not reading.labelled:
        return Columns(image, None, split)

    noun, option = reading.annotations.noun, reading.annotations.column_option
    label = choice.by_name(
        option, reading.annotation_column, reading.annotations.columns, with_images
    )
    others = [at for at, name in enumerate(names) if name and at not in (image, split)]
    if label is None and not reading.complete:
        return Columns(image, None, split)
    # A lone column of numbers could as well be a width or an id.
    if label is None and len(others) == 1 and _is_word(example, others[0]):
        label = others[0]
        reading.warnings.append(f"{file}: {names[label]!r} was taken to hold the {noun}.")
    if label is None:
        cause = f"None of {quoted(names)} is known to hold {noun}. Add them, or set `{option}`."
        raise error_at("unknown_column", cause, file, line)
    return Columns(image, label, None if split == label else split)


def _is_word(example: Sequence[object], at: int) -> bool:
    value = example[at] if at < len(example) else None
    return isinstance(value, str) and any(map(str.isalpha, value))


class _Choice(NamedTuple):
    names: Sequence[str]
    file: str
    line: int

    def by_name(
        self, option: str, given: str | None, usual: Sequence[str], likely: Sequence[int]
    ) -> int | None:
        keys = list(map(column_key, self.names))
        if given:
            found = [at for at, key in enumerate(keys) if key == column_key(given)]
            found = [at for at in found if self.names[at] == given] or found
            if not found:
                cause = f"`{option}` is {given!r}, but there are only {quoted(self.names)}."
                raise error_at("unknown_column", cause, self.file, self.line)
        else:
            found = [at for at, key in enumerate(keys) if key in usual]
            found = [at for at in found if at in likely] or found
            found = [at for at in found if keys[at] == usual[0]] or found
        if len(found) > 1:
            rivals = quoted([self.names[at] for at in found])
            cause = f"Any of {rivals} could be meant. Set `{option}` to a name that only one has."
            raise error_at("ambiguous_column", cause, self.file, self.line)
        return found[0] if found else None
