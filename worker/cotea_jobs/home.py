"""The home holds users' images and models, so other users of the machine must not read it."""

import stat
from contextlib import suppress
from pathlib import Path

_FOLDERS = ("artifacts", "cache", "copies", "scratch", "tmp")
_DATABASE = "cotea.db"


def make_private_home(home: Path) -> Path:
    """An existing folder may stay open to others. What the service keeps in it does not."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if home.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH):
        for name in _FOLDERS:
            (home / name).mkdir(mode=0o700, exist_ok=True)
        (home / _DATABASE).touch(mode=0o600)  # SQLite gives its other files the same mode.
        for path in (*(home / name for name in _FOLDERS), *home.glob(f"{_DATABASE}*")):
            with suppress(FileNotFoundError, PermissionError):  # It just went, or is another's.
                path.chmod(path.stat().st_mode & stat.S_IRWXU)
    return home
