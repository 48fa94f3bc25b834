"""`cotea predict`, through a server or from a bundle."""

import os
import sys
import unicodedata
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

from cotea_cli.arguments import Exit
from cotea_cli.inputs.local import predict_each
from cotea_cli.output.progress import share_bar
from cotea_cli.output.terminal import Terminal, counted
from cotea_cli.remote import Call, refuse_to_replace, remote
from cotea_client.files import files_under, whole_file
from cotea_client.predicting import Result
from cotea_core.data.files.access import is_image_name
from cotea_core.errors import CoteaError
from cotea_core.schemas.predictions import AnyPrediction
from cotea_jobs.schemas.bodies import Failure


class MaskFiles:
    """Checks every name before the first image is predicted."""

    def __init__(self, images: Sequence[str], options: Namespace) -> None:
        self._masks: Path | None = options.masks
        self._overlays: Path | None = options.overlays
        folders = [folder for folder in (self._masks, self._overlays) if folder]
        self._names = png_names(images) if folders else {}
        taken = {Path(image).resolve() for image in self._names}
        for file in (folder / name for folder in folders for name in self._names.values()):
            if (real := file.resolve()) in taken:
                message = f"{file} is in use. Give masks and overlays a folder of their own each."
                raise CoteaError("invalid_argument", message)
            taken.add(real)
            refuse_to_replace(file, options)

    def save(self, image: str, result: AnyPrediction) -> dict[str, str]:
        """Writes the mask and the overlay that were asked for, and gives their paths."""
        if not self._names:
            return {}
        if not result.has_mask:
            message = "The model classifies, so it has no masks. Drop --masks and --overlays."
            raise CoteaError("invalid_argument", message)
        saved = {}
        for kind, folder, write in (
            ("mask_file", self._masks, result.save_mask),
            ("overlay_file", self._overlays, result.save_overlay),
        ):
            if folder:
                with whole_file(file := folder / self._names[image]) as draft:
                    write(draft)
                saved[kind] = str(file)
        return saved


def png_names(images: Sequence[str]) -> dict[str, str]:
    """Names a PNG for each image, by its path below their common folder. No two are alike."""
    paths = [Path(os.path.abspath(image)) for image in images]  # noqa: PTH100  # Links stay.
    top = os.path.commonpath({path.parent for path in paths})
    inner = [path.relative_to(top) for path in paths]
    stems = Counter(_folded(str(path.with_suffix(""))) for path in inner)
    names, taken = {}, set()
    for image, path in zip(images, inner, strict=True):
        stem = str(path.with_suffix(""))
        name = stem if stems[_folded(stem)] == 1 else str(path)
        while _folded(name) in taken:
            name += "_"
        taken.add(_folded(name))
        names[image] = f"{name}.png"
    return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


@remote
def predict(call: Call) -> Exit:
    options, terminal = call.options, call.terminal
    images = _find_images(
        options.paths, [each for each in (options.masks, options.overlays) if each]
    )
    files, wants_overlays = MaskFiles(images, options), options.overlays is not None
    if options.bundle:
        with redirect_stdout(sys.stderr):
            results = predict_each(options.bundle, images, wants_overlays)
            rows, failed = _handle_results(terminal, images, results, files)
        model = str(options.bundle)
    else:
        stream = call.client.predict_each(images, call.model(options.model), wants_overlays)
        rows, failed = _handle_results(terminal, images, stream, files)
        model = stream.model
    terminal.json({"model": model, "predictions": rows})
    if failed:
        terminal.note(f"{failed:,} of {counted(len(images), 'image')} could not be read.", "red")
    return Exit.REFUSED if failed == len(images) else Exit.PARTIAL if failed else Exit.OK


def _find_images(paths: Sequence[str], outputs: Sequence[Path]) -> list[str]:
    """Lists the images under `paths`, without the masks that an earlier run left there."""
    images = []
    for path in paths:
        if Path(path).is_dir():
            inner = [os.path.relpath(output, path) for output in outputs]
            skipped = tuple(f"{Path(path, name)}{os.sep}" for name in inner if name != ".")
            found = filter(is_image_name, files_under(str(Path(path))))
            images += [file for file in found if not file.removeprefix("./").startswith(skipped)]
        elif Path(path).exists():
            images.append(path)
        else:
            raise CoteaError("cannot_read", f"{path} does not exist.")
    if not images:
        raise CoteaError("cannot_read", f"There are no images in {', '.join(paths)}.")
    return list(dict.fromkeys(images))


def _handle_results(
    terminal: Terminal, images: Sequence[str], results: Iterable[Result], files: MaskFiles
) -> tuple[list[dict[str, Any]], int]:
    """Saves and prints each result as it comes. Gives the rows for JSON, and how many failed."""
    rows, failed = [], 0
    # Lines that scroll by show progress well enough, and would tear a bar.
    shows_lines = terminal.results.is_terminal and not terminal.wants_json
    with nullcontext() if shows_lines else share_bar(terminal, "Predicting") as progress:
        for done, (image, result) in enumerate(zip(images, results, strict=True), 1):
            saved = {}
            if isinstance(result, Failure):
                failed += 1
                terminal.note(f"{image}: {result.error.message}", "red")
            else:
                saved = files.save(image, result)
                terminal.columns(image, *saved.values(), *result.summary())
            if terminal.wants_json:
                left_out = {kind.removesuffix("_file") for kind in saved}
                rows.append({"file": image, **result.model_dump(exclude=left_out), **saved})
            if progress:
                progress.advance(done / len(images))
    return rows, failed
