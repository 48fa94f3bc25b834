"""Whose a manifest's paths are: this machine's if they exist here, and otherwise the server's."""


# Users' paths stay text: a Path would take the slash out of `s3://`, and raise for a long name.
# ruff: noqa: PTH110, PTH111, PTH118

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cotea_core.errors import CoteaError
from cotea_core.schemas.manifest import Manifest, ManifestOptions, options_of

ON_SERVER = "server:"

_PATH_OPTIONS = ("path", "root", "masks")
_SURELY_LOCAL = ("./", "../", "~")


def is_local(manifest: Manifest) -> bool:
    options = options_of(manifest)
    if options.dataset or (options.path or options.root or "").startswith(ON_SERVER):
        return False
    path = _leading_path(options)
    if os.path.exists(_native(path)):
        return True
    if path.startswith(_SURELY_LOCAL):
        raise CoteaError("cannot_read", f"{path} does not exist on this machine.")
    return False


def anchored(manifest: Any, folder: Path) -> Any:
    """A manifest as a job's file has it, with those paths that exist beside the file leading there.

    One that is not valid is left for the job's own check.
    """
    try:
        options = ManifestOptions.model_validate(
            {"path": manifest} if isinstance(manifest, str) else manifest
        )
    except ValueError:
        return manifest
    if options.dataset or not os.path.exists(beside(folder, _leading_path(options))):
        return manifest
    if (
        options.items
        and not options.root
        and beside(folder, first := options.items[0].image) != first
    ):
        options = options.model_copy(update={"root": "."})
    moved = with_paths(options, partial(beside, folder))
    return moved.path if isinstance(manifest, str) else moved.model_dump(exclude_unset=True)


def beside(folder: Path, path: str) -> str:
    """As seen from `folder`, if it exists there."""
    there = os.path.join(*folder.parts, _native(path))
    return there if os.path.exists(there) else path


def here(manifest: Manifest) -> Manifest:
    """With paths as this machine's readers take them."""

    def relative(path: str) -> str:
        native = _native(path)
        if not os.path.exists(native):
            return path
        if ".." in Path(native).parts:  # After a link it leads elsewhere than it reads.
            native = os.path.realpath(native)
        return Path(os.path.relpath(native)).as_posix()

    return _in_the_same_form(manifest, with_paths(options_of(manifest), relative))


def there(manifest: Manifest) -> Manifest:
    """With paths as the server takes them."""
    options = with_paths(options_of(manifest), lambda path: path.removeprefix(ON_SERVER) or ".")
    return _in_the_same_form(manifest, options)


def with_paths(options: ManifestOptions, change: Callable[[str], str]) -> ManifestOptions:
    changes: dict[str, Any] = {
        name: change(value)
        for name in _PATH_OPTIONS
        if isinstance(value := getattr(options, name), str)
    }
    if options.prefixes:
        changes["prefixes"] = {start: change(path) for start, path in options.prefixes.items()}
    return options.model_copy(update=changes)


def _leading_path(options: ManifestOptions) -> str:
    first = options.items[0].image if options.items else "."
    return options.path or os.path.join(options.root or "", first)


def _native(path: str) -> str:
    return os.path.expanduser(path.replace("\\", "/"))


def _in_the_same_form(manifest: Manifest, options: ManifestOptions) -> Manifest:
    return options.path if isinstance(manifest, str) and options.path else options
