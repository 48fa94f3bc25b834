"""The layout of the paper's Office-Home and DomainNet splits.

`ImageSets/<domain>.txt` lists ids, which are paths. Their labels are in
`Annotations/Image/<concept list>/<domain>/<class>.txt`, as lines of `id number`.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from cotea_core.data.files.access import Area, is_junk
from cotea_core.data.files.problems import error_at, quoted
from cotea_core.data.manifests.formats.list_file import read_list, split_line
from cotea_core.data.manifests.records import Reading, Record
from cotea_core.data.manifests.text import filled_lines
from cotea_core.errors import Problem


def is_image_set(name: str, area: Area) -> bool:
    in_place = posixpath.basename(posixpath.dirname(name)) == "ImageSets"
    return in_place and area.find(_annotations_of(name)) is not None


def collection_of(name: str) -> str:
    return posixpath.normpath(f"{name}/../..")


def read_image_set(name: str, reading: Reading) -> Iterator[Record | Problem]:
    labels = _read_labels(name, reading.area) if reading.labelled else {}
    for row in read_list(name, reading):
        if isinstance(row, Problem):
            yield row
        else:
            # Joined by id: the two kinds of file need not be in the same order.
            found = labels.get(_id_key(row.image), [])
            yield reading.record(row.image, found, None, name, row.line)


def _read_labels(name: str, area: Area) -> dict[str, list[str]]:
    domain = posixpath.splitext(posixpath.basename(name))[0]
    concept_lists = _children(_annotations_of(name), area)
    folders = [f"{each}/{domain}" for each in concept_lists if area.find(f"{each}/{domain}")]
    if len(folders) != 1:
        cause = (
            f"It needs one folder Annotations/Image/<concept list>/{domain} for its labels, "
            f"but has {quoted(folders) or 'none'}."
        )
        raise error_at("missing_label", cause, name)
    rows = {
        posixpath.splitext(posixpath.basename(file))[0]: [
            split_line(text) for _, text in filled_lines(file, area)
        ]
        for file in _children(folders[0], area)
    }
    # One edition writes the class's number and another always 1, so the file's name is surer.
    file_per_class = all(len({number for _, number in each}) <= 1 for each in rows.values())
    labels = defaultdict(list)
    for concept, each in rows.items():
        for image, number in dict.fromkeys(each):
            labels[_id_key(image)].append(concept if file_per_class else number)
    return labels


def _annotations_of(name: str) -> str:
    return posixpath.normpath(f"{collection_of(name)}/Annotations/Image")


def _children(name: str, area: Area) -> list[str]:
    folder = area.find(name)
    entries = folder.iterdir() if folder and folder.is_dir() else ()
    return sorted(f"{name}/{entry.name}" for entry in entries if not is_junk(entry.name))


def _id_key(image: str) -> str:
    return image.replace("\\", "/")
