"""Where `cotea predict` saves each image's mask and overlay."""

import os
import unicodedata
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cotea_cli.remote import refuse_to_replace
from cotea_client.files import whole_file
from cotea_core.errors import CoteaError
from cotea_core.inference.predictions import MaskPrediction, Prediction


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

    def save(self, image: str, result: Prediction | MaskPrediction) -> dict[str, str]:
        """Gives the files that it wrote."""
        if not self._names:
            return {}
        if not isinstance(result, MaskPrediction):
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
    """Each image's path below their common folder, as a PNG's. No two are alike on any disk."""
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
