"""timm's pretrained models: their host, their licence and their download."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import timm
from huggingface_hub.errors import OfflineModeIsEnabled

from cotea_core.errors import CoteaError, invalid_field, is_disk_full
from cotea_core.networks.device import exhausted_memory

T = TypeVar("T")

# The Hub's client has already retried for most of a minute each time.
_PAUSES_SECONDS = (15, 60)
_PERMISSIVE_LICENCES = {"apache-2.0", "bsd-3-clause", "cc-by-4.0", "mit"}
_NON_COMMERCIAL = re.compile(r"-nc\b|non-?commercial")

log = logging.getLogger(__name__)


def require_on_hub(name: str, field: str) -> None:
    """Refuses weights from elsewhere, since operators open their firewall to this one host."""
    if (config := timm.get_pretrained_cfg(name)) and not config.hf_hub_id:
        message = f"The weights of {name} are not on Hugging Face, the only host that cotea calls."
        raise invalid_field(field, f"{message} Choose another backbone.")


def licence_of(name: str) -> str:
    config = timm.get_pretrained_cfg(name)
    return str((config and config.license) or "unknown")


def licence_warnings(names: Iterable[str]) -> Iterator[str]:
    """Yields a warning for each backbone whose weights are not known to be free for any use."""
    for name in dict.fromkeys(names):
        licence = licence_of(name)
        if licence not in _PERMISSIVE_LICENCES:
            verb = "forbids" if _NON_COMMERCIAL.search(licence) else "may restrict"
            yield (
                f"The licence of {name} ({licence}) {verb} commercial use, and the model is "
                "made from its weights. Read the licence, or choose another backbone."
            )


def download_with_retries(name: str, load: Callable[[], T]) -> T:
    """Calls `load`, again after a transient fault. Raises `weights_unavailable` with the remedy."""
    pauses = iter(_PAUSES_SECONDS)
    while True:
        try:
            return load()
        except Exception as error:
            if is_disk_full(error) or exhausted_memory(error):
                raise
            cause, transient = _diagnose(error)
            message = f"The pretrained weights of {name} could not be loaded: {cause}"
            if not transient or (pause := next(pauses, None)) is None:
                raise CoteaError("weights_unavailable", message) from error
        log.warning("%s Trying again in %d seconds.", message, pause)
        time.sleep(pause)


def _diagnose(error: BaseException) -> tuple[str, bool]:
    """Returns a failed download's cause with its remedy, and whether a retry may help."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403):
        return (
            f"Hugging Face refused them ({status}). If the model is gated, accept its terms "
            "there. Set HF_TOKEN to a valid token where the job runs."
        ), False
    if status == 404:
        return "Hugging Face does not have them (404). Check HF_ENDPOINT, if it is set.", False
    if status == 429:
        return "Hugging Face limits requests (429). Set HF_TOKEN, or retry later.", True
    if status and status >= 500:
        return f"Hugging Face is down ({status}). Retry later.", True
    if isinstance(error, OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set, and they are not in the cache. Unset it once.", False
    # By name, since each version of the client has another HTTP library.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if kinds & {"ConnectionError", "TransportError", "XetDownloadError"}:
        return "Hugging Face cannot be reached. Check the network, or set HF_ENDPOINT.", True
    if error.__cause__:
        return _diagnose(error.__cause__)
    return f"{type(error).__name__}. Check that HF_HOME is writable and its files are whole.", False


def require_pretrained(name: str, field: str) -> None:
    known = timm.list_pretrained(f"{name.partition('.')[0]}.*")
    if name not in known and (not known or "." in name):
        examples = ", ".join(known[:5] or ["resnet50.tv_in1k", "mobilenetv3_large_100.ra_in1k"])
        raise invalid_field(field, f"timm has no pretrained {name!r}. It has, say, {examples}.")
    require_on_hub(name, field)


def create_backbone(
    name: str, size: int | tuple[int, int] | None, *, pretrained: bool, **options: Any
) -> Any:
    config = timm.get_pretrained_cfg(name)
    if size and config and config.fixed_input_size:
        options["img_size"] = size
    create = partial(timm.create_model, name, pretrained=pretrained, num_classes=0, **options)
    return download_with_retries(name, create) if pretrained else create()
