"""A row per image, as JSON Lines and as CSV, and a segmentation's masks as a zip. No torch."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZipFile

from cotea_core.errors import CoteaError
from cotea_core.inference.predictions import MaskPrediction, Prediction
from cotea_core.presets import TaskName
from cotea_core.scoring.spreadsheet import ENCODING, Sheet

JSON_LINES_FILE = "predictions.jsonl"
CSV_FILE = "predictions.csv"
MASKS_FILE = "masks.zip"


class PredictionFiles:
    def __init__(self, files: ExitStack, folder: Path, task: TaskName, classes: Sequence[str]):
        self._lines = files.enter_context((folder / JSON_LINES_FILE).open("w", encoding="utf-8"))
        self._columns = ["image", "label", "confidence", "truth", "error"]
        if task == "segmentation":
            self._columns = ["image", "mask", "width", "height", *map(_share, classes), "error"]
            self._masks = files.enter_context(ZipFile(folder / MASKS_FILE, "w"))
        table = files.enter_context((folder / CSV_FILE).open("w", encoding=ENCODING, newline=""))
        self._sheet = Sheet(table, self._columns)
        self._rows = 0

    def add(
        self, image: str, answer: Prediction | MaskPrediction | CoteaError, truth: str | None = None
    ) -> None:
        self._rows += 1
        row: dict[str, Any] = {"image": image}
        cells: dict[str, object] = {}
        if isinstance(answer, CoteaError):
            row["error"] = {"code": answer.code, "message": answer.message}
            cells = {"error": answer.message}
        elif isinstance(answer, MaskPrediction):
            row["mask"] = self._add_mask(image, answer)
            row |= answer.model_dump(include={"width", "height", "shares"})
            cells = {_share(name): round(share, 6) for name, share in answer.shares.items()}
        else:
            row |= answer.model_dump()
            cells = {"confidence": round(answer.confidence, 6)}
        if truth is not None:
            row["truth"] = truth
        self._lines.write(json.dumps(row) + "\n")
        self._sheet.add(map((row | cells).get, self._columns))

    def _add_mask(self, image: str, answer: MaskPrediction) -> str:
        """The row's number makes the name unique, and any system can unpack it."""
        stem = re.sub(r"[^\w-]", "_", PurePosixPath(image).stem)[:50]
        name = f"{self._rows:06}_{stem}.png"
        self._masks.writestr(name, base64.b64decode(answer.mask))
        return name


@contextmanager
def open_prediction_files(
    folder: Path, task: TaskName, classes: Sequence[str]
) -> Iterator[PredictionFiles]:
    with ExitStack() as files:
        yield PredictionFiles(files, folder, task, classes)


def _share(name: str) -> str:
    return f"share of {name}"
