"""A random sample of the target's images, packed for someone to label. No torch."""

import io
import posixpath
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from cotea_core.data.access import DataAccess
from cotea_core.data.filenames import is_image_name
from cotea_core.data.images import load_image
from cotea_core.data.listing import Listing, read_manifest
from cotea_core.data.problems import Problems
from cotea_core.data.splits import UNLABELLED
from cotea_core.errors import CoteaError
from cotea_core.scoring.spreadsheet import ENCODING, Sheet
from cotea_core.spec import JobSpec

MAX_SAMPLE_BYTES = 4 * 2**30

_STEPS = {
    "classification": (
        "1. Open labels.csv. For each image, write its class in the `label` column, as the job "
        "spells it. Save the file as CSV, under the same name.\n"
    ),
    "segmentation": (
        "1. For images/0001.jpg, draw masks/0001.png, and so on. A mask has its image's size. "
        "Each pixel's value is its class's number, counted from 0, or 255 to leave it out.\n"
    ),
}
_ADVICE = (
    "2. Zip this folder, upload it, and score a model on the upload.\n\n"
    "The images are in random order, so you may stop at any point. Do not skip the hard ones: "
    "the score would come out too high.\n"
)


def write_sample(
    spec: JobSpec,
    file: Path | str,
    images: int = 100,
    seed: int = 0,
    classes: Sequence[str] | None = None,
    access: DataAccess | None = None,
) -> None:
    """Writes a zip. With the same seed, a larger sample starts with the smaller one."""
    problems = Problems()
    access = access or DataAccess()
    listing = read_manifest(spec.target.train, UNLABELLED, [], access, problems, task=spec.task)
    problems.raise_if_any()
    assert listing is not None
    with ZipFile(file, "w") as archive:
        originals = _add_images(archive, islice(_in_random_order(listing, seed), images))
        if spec.task == "classification":
            archive.writestr(ZipInfo("labels.csv"), _labels_file(originals))
        else:
            archive.mkdir("masks")
        notes = _STEPS[spec.task] + _ADVICE
        if classes := classes or spec.classes:
            notes += "\nClasses:\n" + "".join(f"{n}\t{name}\n" for n, name in enumerate(classes))
        archive.writestr(ZipInfo("README.txt"), notes)


def _in_random_order(listing: Listing, seed: int) -> Iterator[tuple[str, Path]]:
    """Each readable image once."""
    names = sorted({record.image for record in listing.records})
    random.Random(seed).shuffle(names)
    for name in names:
        try:
            load_image(path := listing.area.locate(name), (16, 16))
        except CoteaError:
            continue
        yield name, path


def _add_images(archive: ZipFile, images: Iterator[tuple[str, Path]]) -> dict[str, str]:
    """Gives each one's original name, by its new one: a number, which hints at no class."""
    originals, total = {}, 0
    for number, (name, path) in enumerate(images, 1):
        if (total := total + path.stat().st_size) > MAX_SAMPLE_BYTES:
            message = f"The sample is over {MAX_SAMPLE_BYTES:,} bytes. Ask for fewer images."
            raise CoteaError("sample_too_large", message)
        # Images are read by their content, so any image's extension will do.
        suffix = posixpath.splitext(name)[1].lower() if is_image_name(name) else ".jpg"
        originals[member := f"images/{number:04}{suffix}"] = name
        archive.writestr(ZipInfo(member), path.read_bytes())
    if not originals:
        raise CoteaError("no_readable_image", "None of the target's training images can be read.")
    return originals


def _labels_file(originals: dict[str, str]) -> bytes:
    sheet = Sheet(text := io.StringIO(newline=""), ["image", "label", "original"])
    for member, name in originals.items():
        sheet.add([member, "", name])
    return text.getvalue().encode(ENCODING)
