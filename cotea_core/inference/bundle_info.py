"""A bundle's description. No torch."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from cotea_core.errors import CoteaError
from cotea_core.networks.architecture import Architecture
from cotea_core.presets import TaskName

FORMAT_VERSION = 1
INFO_FILE = "bundle.json"
WEIGHTS_FILE = "model.safetensors"


class _Versioned(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION


class BundleInfo(_Versioned, frozen=True):
    task: TaskName
    classes: list[str]
    architecture: Architecture
    """Also fixes the preprocessing; the normalisation's constants are among the weights."""
    weights_sha256: str
    provenance: dict[str, Any]

    @property
    def backbone(self) -> str:
        return self.architecture.backbone

    @property
    def image_size(self) -> int:
        return self.architecture.image_size


def read_bundle_info(folder: Path) -> BundleInfo:
    content = (folder / INFO_FILE).read_bytes()
    version = _Versioned.model_validate_json(content).format_version
    if version > FORMAT_VERSION:
        raise CoteaError(
            "bundle_too_new",
            f"The model has format {version}, and this cotea reads up to {FORMAT_VERSION}. "
            "Upgrade cotea.",
        )
    return BundleInfo.model_validate_json(content)
