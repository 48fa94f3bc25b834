"""Predictions as JSON Lines, as a zip of masks, and as CSV that is safe in a spreadsheet."""

import base64
import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any
from zipfile import ZipFile

from cotea_core.errors import CoteaError
from cotea_core.schemas.predictions import MaskPrediction, Prediction
from cotea_core.schemas.presets import TaskName

# Without its mark, Excel reads UTF-8 in the system's own encoding.
ENCODING = "utf-8-sig"

# Where the locale's delimiter is not the comma, a cell also starts after each of these.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])')
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")

JSON_LINES_FILE = "predictions.jsonl"
CSV_FILE = "predictions.csv"
MASKS_FILE = "masks.zip"


class Sheet:
    def __init__(self, file: IO[str], header: Iterable[str]) -> None:
        """`file` was opened with `ENCODING` and `newline=""`."""
        self._writer = csv.writer(file)
        self.add(header)

    def add(self, cells: Iterable[object]) -> None:
        self._writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in cells)


def as_text(cell: str) -> str:
    """With an apostrophe before whatever a spreadsheet would run as a formula."""
    return cell if _NUMBER.fullmatch(cell) else _FORMULA.sub(r"\1'", cell)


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
