"""What every reader takes and yields."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cotea_core.data.files.access import Area
from cotea_core.data.files.problems import error_at, problem_at, quoted
from cotea_core.errors import Problem
from cotea_core.progress import Progress
from cotea_core.schemas.labels import tidy
from cotea_core.schemas.manifest import Item, ManifestOptions

VOID = -1
"""The value of a pixel that has no class."""

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "validation"),
}


@dataclass(frozen=True)
class Legend:
    title: str = ""
    """The name of the legend's origin, for messages."""
    names: Mapping[int, str] = field(default_factory=dict)
    """The class name of each value, in the order of the classes."""
    colours: Mapping[int, int] = field(default_factory=dict)
    """The value of each colour, which is 0xRRGGBB."""
    recoded: Mapping[int, int] = field(default_factory=dict)
    """The value of each stored number that is not its own value."""
    renamable: bool = False
    """Whether the job's `classes` may give the values other names."""
    exhaustive: bool = False
    """Whether a stored number or colour that it does not list is an error."""
    ignored: frozenset[int] | None = None
    """The values that the job says to ignore, if it speaks of any."""

    @property
    def named_values(self) -> list[int]:
        return [value for value in self.names if value not in (self.ignored or ())]

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(self.names[value] for value in self.named_values))


def packed(red: int, green: int, blue: int) -> int:
    return red << 16 | green << 8 | blue


def grey(level: int) -> int:
    """The packed colour of a grey level, or −1 for a level beyond 8 bits."""
    return packed(level, level, level) if 0 <= level <= 255 else -1


def is_grey(colour: int) -> bool:
    return colour == grey(colour & 255)


def colour_text(colour: int) -> str:
    return f"#{colour:06x}"


@dataclass(frozen=True, eq=False)
class Drawing:
    """A mask that a manifest holds as shapes."""

    size: tuple[int, int]
    shapes: Sequence[tuple[int, Any]]
    """Each shape's mask value, and its `segmentation` as COCO writes it."""


MaskSource = str | Drawing


class Record(NamedTuple):
    image: str
    """The image's name in the area or, until the listing resolves it, its path as written."""
    label: str | None
    split: str | None = None
    file: str | None = None
    """The manifest that lists the image, if any."""
    line: int | None = None
    mask: MaskSource | None = None
    """The mask's shapes, or its file, which is named as `image` is."""


@dataclass(frozen=True)
class AnnotationFormat:
    """How manifests write one task's annotations."""

    noun: str
    column_option: str
    columns: Sequence[str]
    """The annotation column's usual names. The first wins over the others, which are equals."""
    of_item: Callable[[Item], object]
    split_line: Callable[[str], tuple[str, str]]
    """Splits a line of a list into its image and its annotation."""
    annotate: Callable[[Record, object], Record | Problem]
    """Adds to a record the label or mask that its row gives."""
    read_folder: Callable[[str, "Reading", "Reader"], Iterator[Record | Problem]]
    find_legend: Callable[[Sequence[Record], "Reading"], Legend]


@dataclass
class Reading:
    """One of a job's manifests, while it is read."""

    area: Area
    options: ManifestOptions
    annotations: AnnotationFormat
    role: str
    """What the manifest is read for: `train` or `test`."""
    labelled: bool
    """Whether labels are read. If not, no label can cause an error."""
    complete: bool
    """Whether every image needs a label."""
    progress: Progress
    classes: frozenset[str] = frozenset()
    """The job's `classes`, which vouch for labels that look like something else."""
    warnings: list[str] = field(default_factory=list)
    legend: Legend | None = None
    """What the format says of its masks' values."""
    split_taken: bool = False

    @property
    def annotation_column(self) -> str | None:
        column: str | None = getattr(self.options, self.annotations.column_option)
        return column

    def warn_of_title(self, file: str, line: int) -> None:
        """Warns that a line was taken for a title, since it could also be a mistyped path."""
        self.warnings.append(f"{file}, line {line}: It names no image, and was taken for a title.")

    def record(
        self, image: object, value: object, split: object, file: str | None, line: int | None
    ) -> Record | Problem:
        """A record from the values of a row, of whatever types the format gave them."""
        if not isinstance(image, str) or not image.strip():
            return problem_at("invalid_row", "The row has no image path.", file, line)
        record = Record(image.strip(), None, _split_text(split), file, line)
        return self.annotations.annotate(record, value) if self.labelled else record

    def take_splits(
        self,
        present: Collection[str | None],
        file: str | None,
        annotated: Collection[str | None] = (),
    ) -> set[str | None]:
        """Chooses splits, and warns of the rest. Test rows must be `annotated` to be preferred."""
        offered = set(present)
        if self.labelled and not self.options.split and "validation" in annotated:
            offered -= {"test"}.difference(annotated)
        chosen, self.split_taken = self.choose_splits(offered, file), True
        if left := [split or "unassigned" for split in present if split not in chosen]:
            self.warnings.append(f"Other splits were left out: {quoted(sorted(left))}.")
        return chosen

    def choose_splits(self, present: Collection[str | None], file: str | None) -> set[str | None]:
        """Which of a manifest's splits to take. None stands for rows that name no split."""
        asked = _split_text(self.options.split)
        if asked == "all" or (asked is None and len(present) <= 1):
            return set(present)
        # A mistyped split would otherwise lose its rows.
        unusual = sorted(split for split in present if split and not known_split(split))
        if unusual and not asked:
            cause = f"It is unclear what these splits are for: {quoted(unusual)}. Set `split`."
            raise error_at("unknown_split", cause, file)
        preferences: list[set[str | None]] = (
            [{asked}]
            if asked
            else [{"train", None}]
            if self.role == "train"
            else [{"test"}, {"validation"}]
        )
        for wanted in preferences:
            if chosen := wanted.intersection(present):
                return chosen
        names = quoted(sorted(split for split in present if split)) or "none"
        cause = f"There is no split {asked or self.role!r}; it has {names}. Set `split`."
        raise error_at("unknown_split", cause, file)


Reader = Callable[[str, Reading], Iterator[Record | Problem]]
"""A function that reads the manifest with the given name."""


def known_split(name: str) -> str | None:
    """`train`, `test` or `validation`, if the name is a usual one for that."""
    return _SPLIT_NAMES.get(name.strip().lower())


def _split_text(value: object) -> str | None:
    if value is None or value == "":
        return None
    text = tidy(str(value)).lower()
    return None if text in ("", "unassigned") else known_split(text) or text
