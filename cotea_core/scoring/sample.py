"""A random sample of the target's images, packed for someone to label. No torch."""

import hashlib
import io
import posixpath
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from cotea_core.data.access import DataAccess
from cotea_core.data.coding import Coding
from cotea_core.data.filenames import is_image_name
from cotea_core.data.images import load_image
from cotea_core.data.listing import Listing, read_manifest
from cotea_core.data.problems import Problems
from cotea_core.data.splits import UNLABELLED
from cotea_core.data.summary import SplitSummary
from cotea_core.errors import CoteaError
from cotea_core.scoring.notes import labelling_notes
from cotea_core.scoring.spreadsheet import ENCODING, Sheet
from cotea_core.spec import JobSpec

MAX_SAMPLE_BYTES = 4 * 2**30
_MOST_FAILURES_IN_A_ROW = 200


def write_sample(
    spec: JobSpec,
    file: Path | str,
    images: int = 100,
    seed: int = 0,
    classes: Sequence[str] | None = None,
    coding: Coding | None = None,
    access: DataAccess | None = None,
    tick: Callable[[], None] = lambda: None,
) -> None:
    """Writes a zip. With the same seed, a larger sample starts with the smaller one.

    `classes` and `coding` are the finished job's, for the notes. `tick` may raise to stop the work.
    """
    listing = _list_target(spec, access or DataAccess(), tick)
    with ZipFile(file, "w") as archive:
        originals = _add_images(archive, islice(_in_random_order(listing, seed, tick), images))
        if spec.task == "classification":
            blanks = ((member, "") for member in originals)
            archive.writestr(ZipInfo("labels.csv"), _table("label", blanks))
        else:
            archive.mkdir("masks")
        archive.writestr(ZipInfo("originals.csv"), _table("original", originals.items()))
        notes = labelling_notes(spec.task, classes or spec.classes or [], coding)
        archive.writestr(ZipInfo("README.txt"), notes)


def has_target_images(
    spec: JobSpec, trained_on: SplitSummary, access: DataAccess, tick: Callable[[], None]
) -> bool:
    """Whether the target's training images here are byte for byte those that a job trained on."""
    digests = []
    try:
        listing = _list_target(spec, access, tick)
    except CoteaError:
        return False
    for record in listing.records:
        tick()
        with (
            suppress(CoteaError, OSError),
            (path := listing.area.locate(record.image)).open("rb") as file,
        ):
            if trained_on.skipped:  # The job left out those that cannot be decoded.
                load_image(path, (16, 16))
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest() == trained_on.content_hash


def _list_target(spec: JobSpec, access: DataAccess, tick: Callable[[], None]) -> Listing:
    problems = Problems()
    listing = read_manifest(
        spec.target.train, UNLABELLED, [], access, problems, tick, task=spec.task
    )
    problems.raise_if_any()
    assert listing is not None
    return listing


def _in_random_order(
    listing: Listing, seed: int, tick: Callable[[], None]
) -> Iterator[tuple[str, Path]]:
    """Each readable image once."""
    names, failures = sorted({record.image for record in listing.records}), 0
    random.Random(seed).shuffle(names)
    for name in names:
        tick()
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


def _table(column: str, rows: Iterable[tuple[str, str]]) -> bytes:
    sheet = Sheet(text := io.StringIO(newline=""), ["image", column])
    for row in rows:
        sheet.add(row)
    return text.getvalue().encode(ENCODING)
