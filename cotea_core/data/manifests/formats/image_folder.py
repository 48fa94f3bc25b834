"""Folders of images: flat, or `[split/]class/image`."""

import posixpath
from collections.abc import Iterator

from cotea_core.data.files.problems import error_at, problem_at, quoted
from cotea_core.data.manifests.records import Reader, Reading, Record, known_split
from cotea_core.data.manifests.walk import Folder, list_folder, role_of, walk
from cotea_core.errors import Problem
from cotea_core.schemas.labels import tidy

_METADATA_FILES = ("metadata.jsonl", "metadata.csv")
_LABELS_FILE = "labels.csv"


def read_folder(name: str, reading: Reading, read_file: Reader) -> Iterator[Record | Problem]:
    """Reads a folder of images. A metadata file, read by `read_file`, overrides its folder."""
    yield from _Walk(reading, read_file).read(name)


class _Walk:
    def __init__(self, reading: Reading, read_file: Reader) -> None:
        self._reading = reading
        self._read_file = read_file
        self._ignored: list[str] = []
        self._nested: list[str] = []

    def read(self, name: str) -> Iterator[Record | Problem]:
        tops, split = self._tops(list_folder(name, self._reading)), None
        class_folders: dict[str, str] = {}
        filled: set[str | None] = set()
        for found in walk(tops, self._reading, None, self._label_of):
            if isinstance(found, Problem):
                yield found
                continue
            folder, label, depth = found
            if not depth:
                split = known_split(posixpath.basename(folder.name))
            if label and depth == 1:
                class_folders.setdefault(label, folder.name)
            for row in self._rows(folder, label, depth):
                filled.add(label)
                yield (
                    row._replace(split=split) if isinstance(row, Record) and not row.split else row
                )
        if empty := [folder for label, folder in class_folders.items() if label not in filled]:
            self._reading.warnings.append(
                f"Class folders that hold no images were left out: {quoted(empty, 5)}."
            )
        if self._ignored:
            self._reading.warnings.append(
                f"Files without an image's extension were left out: {quoted(self._ignored, 5)}."
            )
        if self._nested:
            self._reading.warnings.append(
                "Folders inside a class folder count as that class: "
                f"{quoted(self._nested, 5)}. If they are the classes, give their parent."
            )

    def _tops(self, folder: Folder) -> list[Folder]:
        """The folders whose subfolders are classes: below wrappers, and the splits asked for."""
        trail = [folder.path]
        while not self._metadata(folder):
            splits = {name: split for name in folder.folders if (split := known_split(name))}
            # One such name alone may be a class, as VisDA's `train` is.
            if len(splits) > 1:
                chosen = self._reading.choose_splits(set(splits.values()), folder.name)
                taken = [name for name in splits if splits[name] in chosen]
                if left := [name for name in folder.folders + folder.images if name not in taken]:
                    self._reading.warnings.append(f"Other splits were left out: {quoted(left)}.")
                return [self._inner(folder, name) for name in taken]
            if folder.images or len(folder.folders) != 1:
                break
            only = self._inner(folder, folder.folders[0])
            if (only.images and not only.folders) or only.path in trail:
                break
            folder = only
            trail.append(only.path)
        return [folder]

    def _inner(self, folder: Folder, entry: str) -> Folder:
        return list_folder(folder.child(entry), self._reading, folder.depth + 1)

    def _label_of(self, entry: str, outer: str | None) -> str | None:
        return outer or (tidy(entry) if self._reading.labelled else None)

    def _rows(self, folder: Folder, label: str | None, depth: int) -> Iterator[Record | Problem]:
        if metadata := self._metadata(folder):
            folder.folders.clear()  # The file speaks for all that lies below.
        if len(metadata) > 1:
            cause = f"It has both {quoted(metadata)}. Give the path of the one to use."
            yield problem_at("ambiguous_manifest", cause, folder.name)
            return
        if metadata:
            yield from self._read_file(folder.child(metadata[0]), self._reading)
            return
        if label and {"image", "mask"} <= set(map(role_of, folder.folders)):
            cause = (
                f"{quoted(folder.folders)} look like images and their masks, not like one class. "
                'List the images, or, to learn from the masks, set "task": "segmentation".'
            )
            raise error_at("wrong_task", cause, folder.name)
        self._ignored += map(folder.child, folder.others)
        if label and depth > 1 and folder.images:
            self._nested.append(folder.name)
        for image in folder.images:
            yield Record(folder.child(image), label)

    def _metadata(self, folder: Folder) -> list[str]:
        if self._reading.options.format == "folder":
            return []
        found = [name for name in folder.documents if name in _METADATA_FILES]
        # Beside class folders, such a file could as well list the classes.
        labels_images = self._reading.labelled and folder.folders == ["images"]
        return found or [
            name for name in folder.documents if labels_images and name == _LABELS_FILE
        ]
