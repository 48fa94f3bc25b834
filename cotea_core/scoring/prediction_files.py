"""Predictions as JSON Lines, as a zip of masks, and as CSV that is safe in a spreadsheet."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any
from zipfile import ZipFile

from cotea_core.errors import CoteaError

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
    """Puts an apostrophe before whatever a spreadsheet would run as a formula."""
    return cell if _NUMBER.fullmatch(cell) else _FORMULA.sub(r"\1'", cell)


class PredictionFiles:
    """Writes a row for each image. `files` closes them."""

    def __init__(self, files: ExitStack, folder: Path, columns: Sequence[str]) -> None:
        self._files, self._folder, self._rows = files, folder, 0
        self._columns = ["image", *columns, "error"]
        self._lines = files.enter_context((folder / JSON_LINES_FILE).open("w", encoding="utf-8"))
        table = files.enter_context((folder / CSV_FILE).open("w", encoding=ENCODING, newline=""))
        self._sheet = Sheet(table, self._columns)

    def add(self, image: str, fields: dict[str, Any], cells: dict[str, Any]) -> None:
        """In the CSV, `cells` stand in for the `fields` of the same names."""
        self._rows += 1
        row = {"image": image, **fields}
        self._lines.write(json.dumps(row) + "\n")
        self._sheet.add(map((row | cells).get, self._columns))

    def add_error(self, image: str, error: CoteaError) -> None:
        described = {"code": error.code, "message": error.message}
        self.add(image, {"error": described}, {"error": error.message})

    def add_mask(self, image: str, png: bytes) -> str:
        """Stores the next row's mask, under a unique name that any system can unpack."""
        stem = re.sub(r"[^\w-]", "_", PurePosixPath(image).stem)[:50]
        self._masks.writestr(name := f"{self._rows + 1:06}_{stem}.png", png)
        return name

    @cached_property
    def _masks(self) -> ZipFile:
        return self._files.enter_context(ZipFile(self._folder / MASKS_FILE, "w"))
