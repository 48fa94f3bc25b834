"""A random sample of the target's images, packed for someone to label. It needs no torch."""

import hashlib
import io
import posixpath
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from cotea_core.data.dataset.job_manifests import ANNOTATION_READERS
from cotea_core.data.files.access import DataAccess, is_image_name
from cotea_core.data.files.problems import Problems
from cotea_core.data.images.load import load_image
from cotea_core.data.manifests.read import Listing, read_manifest
from cotea_core.errors import CoteaError
from cotea_core.progress import UNWATCHED, Progress
from cotea_core.schemas.data_summary import SplitSummary
from cotea_core.schemas.labels import Coding
from cotea_core.schemas.splits import Split
from cotea_core.scoring.prediction_files import ENCODING, Sheet
from cotea_core.spec import JobSpec

_ADVICE = (
    "2. Zip this folder, upload it, and score a model on the upload.\n\n"
    "The images are in random order, so you may stop at any point. Do not skip the hard ones: "
    "the score would come out too high. originals.csv has the images' own names, which may give "
    "their classes away: open it only afterwards.\n"
)

MAX_SAMPLE_BYTES = 4 * 2**30
_MOST_FAILURES_IN_A_ROW = 200


def labelling_notes(task: str, classes: Sequence[str], coding: Coding | None) -> str:
    """Gives the text of README.txt. `coding` is None until the job has succeeded."""
    step, codes = ANNOTATION_READERS[task].how_to_annotate(classes, coding)
    lines = [f"{codes[at]}\t{classes[at]}" for at in sorted(codes)] or classes
    listed = "".join(f"{line}\n" for line in lines)
    return step + _ADVICE + (listed and f"\nClasses:\n{listed}")


def write_sample(
    spec: JobSpec,
    file: Path | str,
    images: int = 100,
    seed: int = 0,
    classes: Sequence[str] | None = None,
    coding: Coding | None = None,
    access: DataAccess | None = None,
    progress: Progress = UNWATCHED,
) -> None:
    """Writes a zip. With the same seed, a larger sample starts with the smaller one.

    `classes` and `coding` are the finished job's, for the notes.
    """
    listing = _list_target(spec, access or DataAccess(), progress)
    with ZipFile(file, "w") as archive:
        originals = _add_images(archive, islice(_in_random_order(listing, seed, progress), images))
        ANNOTATION_READERS[spec.task].add_blanks(archive, originals)
        archive.writestr(ZipInfo("originals.csv"), _table(originals))
        notes = labelling_notes(spec.task, classes or spec.classes or [], coding)
        archive.writestr(ZipInfo("README.txt"), notes)


def has_target_images(
    spec: JobSpec, trained_on: SplitSummary, access: DataAccess, progress: Progress
) -> bool:
    """Says whether the target's training images are byte for byte those that a job trained on."""
    digests = []
    try:
        listing = _list_target(spec, access, progress)
    except CoteaError:
        return False
    for record in listing.records:
        progress.poll()
        with (
            suppress(CoteaError, OSError),
            (path := listing.area.locate(record.image)).open("rb") as file,
        ):
            if trained_on.skipped:  # The job left out those that cannot be decoded.
                load_image(path, (16, 16))
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest() == trained_on.content_hash


def _list_target(spec: JobSpec, access: DataAccess, progress: Progress) -> Listing:
    problems = Problems()
    listing = read_manifest(
        spec.target.train, Split.TARGET_TRAIN, [], access, problems, progress, task=spec.task
    )
    problems.raise_if_any()
    assert listing is not None
    return listing


def _in_random_order(listing: Listing, seed: int, progress: Progress) -> Iterator[tuple[str, Path]]:
    """Yields each readable image once."""
    names, failures = sorted({record.image for record in listing.records}), 0
    random.Random(seed).shuffle(names)
    for name in names:
        progress.poll()
        try:
            load_image(path := listing.area.locate(name), (16, 16))
        except CoteaError as error:
            if (failures := failures + 1) < _MOST_FAILURES_IN_A_ROW:
                continue
            cause = f"{failures} of the target's images in a row cannot be read, such as {name!r}"
            raise CoteaError("no_readable_image", f"{cause}: {error.message}") from error
        failures = 0
        yield name, path


def _add_images(archive: ZipFile, images: Iterator[tuple[str, Path]]) -> dict[str, str]:
    """Stores the images under numbers, which hint at no class, and maps those to their names."""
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


def _table(originals: dict[str, str]) -> bytes:
    sheet = Sheet(text := io.StringIO(newline=""), ["image", "original"])
    for row in originals.items():
        sheet.add(row)
    return text.getvalue().encode(ENCODING)
