"""A manifest's paths are local if they exist on this machine, and otherwise the server's."""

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


def anchor_manifest(manifest: Any, folder: Path) -> Any:
    """Resolves a manifest's paths in `folder`, that of the job's file, if they exist there.

    One that is not valid is left for the job's own check.
    """
    try:
        options = ManifestOptions.model_validate(
            {"path": manifest} if isinstance(manifest, str) else manifest
        )
    except ValueError:
        return manifest
    if options.dataset or not os.path.exists(resolve_in(folder, _leading_path(options))):
        return manifest
    if (
        options.items
        and not options.root
        and resolve_in(folder, first := options.items[0].image) != first
    ):
        options = options.model_copy(update={"root": "."})
    moved = with_paths(options, partial(resolve_in, folder))
    return moved.path if isinstance(manifest, str) else moved.model_dump(exclude_unset=True)


def resolve_in(folder: Path, path: str) -> str:
    """The path joined to `folder` if it exists there, and otherwise as it is."""
    joined = os.path.join(*folder.parts, _native(path))
    return joined if os.path.exists(joined) else path


def to_local(manifest: Manifest) -> Manifest:
    """The manifest with its paths relative to the working folder, as local readers take them."""

    def relative(path: str) -> str:
        native = _native(path)
        if not os.path.exists(native):
            return path
        if ".." in Path(native).parts:  # After a link it leads elsewhere than it reads.
            native = os.path.realpath(native)
        return Path(os.path.relpath(native)).as_posix()

    return _in_the_same_form(manifest, with_paths(options_of(manifest), relative))


def to_server(manifest: Manifest) -> Manifest:
    """The manifest without the `server:` before its paths, as the server takes them."""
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
