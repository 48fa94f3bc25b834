"""CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable
from typing import IO

# Without its mark, Excel reads UTF-8 in the system's own encoding.
ENCODING = "utf-8-sig"

# Where the locale's delimiter is not the comma, a cell also starts after each of these.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])')
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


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
