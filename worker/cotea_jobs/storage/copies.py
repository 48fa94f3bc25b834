"""This host's copies of remote artifacts, shared by its processes."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote

from cotea_jobs.storage.disk import held_folder, if_free, one_at_a_time, sync_tree

CONTENT = "content"
_SIZE_FILE = "size"
"""Written last and removed first, so it marks a whole copy. Its time is that of the last use."""


class LocalCopies:
    """Past `max_bytes`, the least recently used copies go. The latest and any in use stay."""

    def __init__(self, root: Path, max_bytes: int) -> None:
        self._root, self._max_bytes = root, max_bytes

    @contextmanager
    def hold(self, key: str, fill: Callable[[Path], object]) -> Iterator[Path]:
        """If there is no copy, `fill` must create `CONTENT` in the empty folder that it gets."""
        entry = self._entry(key)
        try:
            with held_folder(entry):
                self._fill_once(entry, fill)
                (entry / _SIZE_FILE).touch()
                self.trim()
                yield entry / "files" / CONTENT
        finally:
            self.trim()

    def keys(self) -> list[str]:
        return [unquote(entry.name) for entry in self._root.glob("*")]

    def drop(self, key: str) -> bool:
        """False if the copy is in use."""
        entry = self._entry(key)
        with if_free(entry) as is_free:
            if is_free:
                (entry / _SIZE_FILE).unlink(missing_ok=True)
                shutil.rmtree(entry)
        return is_free

    def trim(self) -> None:
        whole = []
        for key in self.keys():
            file = self._entry(key) / _SIZE_FILE
            try:
                whole.append((file.stat().st_mtime_ns, int(file.read_text()), key))
            except (FileNotFoundError, ValueError):
                self.drop(key)
        total = sum(size for _, size, _ in whole)
        for _, size, key in sorted(whole)[:-1]:
            if total > self._max_bytes and self.drop(key):
                total -= size

    def _entry(self, key: str) -> Path:
        return self._root / quote(key, safe="")

    def _fill_once(self, entry: Path, fill: Callable[[Path], object]) -> None:
        with one_at_a_time(entry / "filling"):
            if (entry / _SIZE_FILE).exists():
                return
            files = entry / "files"
            with suppress(FileNotFoundError):
                shutil.rmtree(files)
            files.mkdir()
            fill(files)
            sync_tree(files)
            size = sum(path.lstat().st_size for path in files.rglob("*"))
            (entry / _SIZE_FILE).write_text(str(size))
