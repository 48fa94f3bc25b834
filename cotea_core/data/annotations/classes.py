"""One class list for the job, with each manifest's labels and each stored teacher matched to it."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median

from cotea_core.data.annotations.spelling import Spellings, without_marks
from cotea_core.data.files.problems import Problems, problem_at, quoted
from cotea_core.data.manifests.read import problem_of
from cotea_core.data.manifests.records import Record
from cotea_core.errors import Problem, invalid_field
from cotea_core.schemas import limits
from cotea_core.schemas.bundle import BundleInfo
from cotea_core.schemas.labels import Coding, class_key, natural_order, number_of, tidy
from cotea_core.schemas.splits import SOURCE_FIELD

# A class is as large as the others if it has this share of their median, and this many images.
_FULL_SHARE = 0.75
_FULL_IMAGES = 5


@dataclass
class ClassMatch:
    classes: list[str] = field(default_factory=list)
    indices: dict[str, dict[str, int]] = field(default_factory=dict)
    """This maps each manifest's field, and a label as it is written there, to a class index."""
    coding: Coding = field(default_factory=Coding)
    warnings: list[str] = field(default_factory=list)


class _Labels:
    """The distinct labels of one manifest."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.first_records: dict[str, Record] = {}
        self.sizes: Counter[str] = Counter()
        folders: defaultdict[str, set[str]] = defaultdict(set)
        for record in records:
            if record.label is not None:
                self.first_records.setdefault(record.label, record)
                self.sizes[record.label] += 1
                if len(folders[record.label]) < 2:
                    folders[record.label].add(posixpath.basename(posixpath.dirname(record.image)))
        numbers = {label: number for label in folders if (number := number_of(label)) is not None}
        self.numbers = numbers if len(numbers) == len(folders) else {}
        """The labels' numbers are kept only if every label is a number."""
        names = {label: tidy(min(each)) for label, each in folders.items() if len(each) == 1}
        distinct = {name for name in names.values() if name and number_of(name) is None}
        self.folder_names = names if self.numbers and len(distinct) == len(folders) else {}
        """The benchmarks' lists hold only numbers, but keep each class in a folder of its name."""


def match_classes(
    records: Mapping[str, Sequence[Record]],
    given: Sequence[str] | None,
    title: str,
    problems: Problems,
    learned: Coding | None,
) -> ClassMatch:
    """`records` holds the labelled manifests by their fields; `title` names the class list."""
    labels = {name: _Labels(each) for name, each in records.items()}
    source = labels.get(SOURCE_FIELD, _Labels([]))
    match = ClassMatch(list(given or ()))
    if given and learned and (learned.numbers or None not in map(number_of, given)):
        numbered = {number: given[index] for number, index in learned.numbers.items()}
    elif given:
        # A test set must not change how the source is read.
        numbering = [source] if source.numbers else labels.values()
        numbers = {number for each in numbering for number in each.numbers.values()}
        first = first_number(given, numbers, "Labels", "write the names instead", match.warnings)
        numbered = {} if first is None else dict(enumerate(given, first))
    else:
        spellings = {source.folder_names.get(label, label) for label in source.first_records}
        match.classes = sorted(spellings, key=natural_order)
        numbered = {source.numbers[label]: name for label, name in source.folder_names.items()}
    if not match.classes or not check_class_list(
        match.classes, bool(given), limits.MAX_CLASSES, problems
    ):
        return match

    origins = {
        source.folder_names.get(label, label): record
        for label, record in (() if given else source.first_records.items())
    }
    finder = ClassFinder(match.classes, title, origins)
    if not given:
        match.warnings += finder.near_misses(labels)
    misspelt = _misspelt_in_source(labels, finder)
    problems.add(SOURCE_FIELD, misspelt.values())
    if source.numbers:
        places = {number: finder.candidates(name)[0] for number, name in sorted(numbered.items())}
        match.coding = Coding(numbers=places)
    for name, each in labels.items():
        match.indices[name] = _match_labels(each, numbered, finder, name, problems, misspelt)
    return match


def first_number(
    classes: Sequence[str], numbers: Collection[int], noun: str, remedy: str, warnings: list[str]
) -> int | None:
    """Gives the number of the first class, or None if the numbers are the classes' names.

    A sample may lack the first class and the last, so whatever is a guess gets a warning.
    """
    names = {number_of(class_key(name)) for name in classes}
    if names.issuperset(numbers):
        return None
    low, high, count = min(numbers), max(numbers), len(classes)
    if (low, high) == (1, count):
        warnings.append(f"{noun} run from 1 to {count}, so 1 was taken as {classes[0]!r}.")
        return 1
    if 0 <= high < count and (low > 0 or None not in names):
        warnings.append(
            f"{noun} run from {low} to {high}, and were counted from 0, so {high} was taken as "
            f"{classes[high]!r}. If that is wrong, {remedy}."
        )
    return 0


def check_class_list(classes: list[str], given: bool, limit: int, problems: Problems) -> bool:
    """Whether the list is short enough to match labels against."""
    job_field = "classes" if given else SOURCE_FIELD
    if len(classes) > limit:
        cause = (
            f"There are {len(classes):,} classes; the limit is {limit:,}. "
            "Check that the labels are not ids or captions."
        )
        problems.add(job_field, [problem_at("too_many_classes", cause, None)])
        return False
    if len(classes) < 2:
        found = f"The only class is {classes[0]!r}" if classes else "There is no class"
        cause = f"{found}. Give images of two classes or more."
        problems.add(job_field, [problem_at("too_few_classes", cause, None)])
    alike = defaultdict(list)
    for name in classes:
        alike[name if given else class_key(name)].append(name)
    for names in alike.values():
        if len(names) > 1:
            cause = (
                f"{names[0]!r} is listed twice. List each class once."
                if given
                else f"{quoted(names)} may be one class or several. Spell them alike, or list the "
                "job's `classes`: with one of these to merge them, or all to keep them apart."
            )
            problems.add(job_field, [problem_at("ambiguous_class", cause, None)])
    return True


class ClassFinder:
    """Finds a name in a class list, by its exact spelling or else by a loose one."""

    def __init__(
        self, classes: list[str], title: str = "", origins: Mapping[str, Record] | None = None
    ) -> None:
        """`origins` has the first image of each class that the source's labels named."""
        self.origins = origins or {}
        self.classes = classes
        self.title = title
        self._exact = {name: [index] for index, name in enumerate(classes)}
        self._alike: dict[str, list[int]] = {}
        for index, name in enumerate(classes):
            self._alike.setdefault(class_key(name), []).append(index)

    def candidates(self, name: str) -> list[int]:
        return self._exact.get(name) or self._alike.get(class_key(name), [])

    @cached_property
    def spellings(self) -> Spellings:
        return Spellings(self.classes)

    def placed(self, name: str) -> str:
        """Formats a class's name for a message, with where the source has it."""
        return _placed(name, self.origins.get(name))

    def near_misses(self, labels: Mapping[str, _Labels] | None = None) -> list[str]:
        """Gives a warning if some of the source's classes seem to be one, spelt in two ways."""
        alike = self.spellings.near_misses()
        doubtful = _doubtful(alike, labels) if labels and alike else alike
        pairs = [" and ".join(map(self.placed, pair)) for pair in doubtful]
        warning = (
            f"{SOURCE_FIELD}: These are learnt as different classes, but may be one that is "
            f"misspelt: {quoted(pairs, show=str)}. Spell them alike, or list the job's `classes`."
        )
        return [warning] if pairs else []


def _doubtful(alike: list[tuple[str, str]], labels: Mapping[str, _Labels]) -> list[tuple[str, str]]:
    """Keeps the pairs of alike names that the labelled images do not show to be two classes."""
    tests = {
        name: {class_key(each.folder_names.get(label, label)): n for label, n in each.sizes.items()}
        for name, each in labels.items()
    }
    sizes = tests.pop(SOURCE_FIELD)
    suspects = {class_key(name) for pair in alike for name in pair}
    others = [size for key, size in sizes.items() if key not in suspects]
    full = max(_FULL_SHARE * median(others), _FULL_IMAGES) if others else float("inf")

    def are_both_meant(pair: tuple[str, str]) -> bool:
        """A typo splits one class's images between two names, and other sets seldom repeat it."""
        keys = set(map(class_key, pair))
        return without_marks(pair[0]) != without_marks(pair[1]) and (
            all(sizes[key] >= full for key in keys)
            or any(keys <= it.keys() for it in tests.values())
        )

    return [pair for pair in alike if not are_both_meant(pair)]


def _place_of(label: str, record: Record) -> tuple[str, int | None]:
    """Locates a label by its manifest and line, or else its folder, or else its image."""
    parts = record.image.split("/")
    depth = next((at for at in range(len(parts) - 1, 0, -1) if tidy(parts[at - 1]) == label), None)
    return record.file or "/".join(parts[:depth]), record.line


def _placed(label: str, record: Record | None) -> str:
    if record is None:
        return repr(label)
    file, line = _place_of(label, record)
    return f"{label!r} ({file}, line {line})" if line else f"{label!r} ({file})"


def _misspelt_in_source(labels: Mapping[str, _Labels], finder: ClassFinder) -> dict[str, Problem]:
    """Where the test sets agree on a spelling that the source lacks, the fault is the source's."""
    tests = [each.first_records for name, each in labels.items() if name != SOURCE_FIELD]
    if len(tests) < 2:
        return {}
    used = {finder.classes[at] for test in tests for it in test for at in finder.candidates(it)}
    found = {}
    for label, record in tests[0].items():
        if finder.candidates(label) or not all(label in test for test in tests):
            continue
        near = finder.spellings.nearest(label)
        if near and near in finder.origins and near not in used:
            cause = (
                f"The class {near!r} seems to be misspelt: both test sets have "
                f"{_placed(label, record)} instead. Spell them alike."
            )
            found[label] = problem_at(
                "unknown_class", cause, *_place_of(near, finder.origins[near])
            )
    return found


def _match_labels(
    labels: _Labels,
    numbered: Mapping[int, str],
    finder: ClassFinder,
    job_field: str,
    problems: Problems,
    reported: Collection[str],
) -> dict[str, int]:
    by_folder = {label: finder.candidates(name) for label, name in labels.folder_names.items()}
    if not all(by_folder.values()):
        by_folder = {}
    indices = {}
    for label, record in labels.first_records.items():
        if labels.numbers and numbered:
            name = numbered.get(labels.numbers[label])
            found = finder.candidates(name) if name else []
        else:
            found = by_folder.get(label) or finder.candidates(label)
        names = quoted([finder.classes[index] for index in found])
        if label in reported:
            continue
        if not found and (near := finder.spellings.nearest(label)):
            code = "unknown_class"
            cause = (
                f"which is not among {finder.title}. The nearest is {finder.placed(near)}. "
                f"If that and {_placed(label, record)} are one class, spell them alike."
            )
        elif not found:
            code = "unknown_class"
            cause = (
                f"which is not among {finder.title}: {quoted(finder.classes)}. The labels of "
                f"{job_field} are {quoted(labels.first_records)}. "
            ) + (
                "The job's `classes` name the numbers in order, from 0."
                if labels.numbers or number_of(finder.classes[0]) is not None
                else "Rename the class, or leave its images out."
            )
        elif len(found) > 1:
            code, cause = "ambiguous_class", f"which could be any of {names}. Spell it as one."
        elif found[0] not in by_folder.get(label, found):
            code = "ambiguous_class"
            cause = (
                f"which stands for {names}, but lies in the folder {labels.folder_names[label]!r}. "
                "Number the classes alike in every manifest, and list `classes` in that order."
            )
        else:
            indices[label] = found[0]
            continue
        problems.add(job_field, [problem_of(record, code, f"has the label {label!r}, {cause}")])
    return indices


def class_columns(model: BundleInfo, classes: Sequence[str], domain: str) -> list[int]:
    """Gives the place of each of the job's `classes` among a stored model's logits."""
    finder = ClassFinder(model.classes)
    found = {name: finder.candidates(name) for name in classes}
    if unknown := [name for name in classes if len(found[name]) != 1]:
        raise invalid_field(
            f"teachers.{domain}",
            f"The model cannot teach {unknown[:10]}: its classes are {model.classes[:10]}. "
            "Use a model that knows all of the source's classes.",
        )
    return [found[name][0] for name in classes]
