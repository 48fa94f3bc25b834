"""timm's pretrained backbones: their licence, their download, and parts for splitting them."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar, cast

import timm
import torch
import torch.nn.functional as F
from huggingface_hub.errors import OfflineModeIsEnabled
from timm.models import VisionTransformer
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from cotea_core.errors import CoteaError, invalid_field, is_disk_full
from cotea_core.networks.device import exhausted_memory

T = TypeVar("T")

CLASS_TOKENS = 2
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


class UpperBlocks(nn.Module):
    """A vision transformer's top blocks, which give their last class tokens, concatenated.

    The last block alone is more particular to the pretraining, and crosses domains less well.
    """

    def __init__(self, blocks: nn.Sequential, norm: nn.Module) -> None:
        super().__init__()
        self.blocks = blocks
        self.norm = norm

    def forward(self, tokens: Tensor) -> Tensor:
        class_tokens = []
        *lower, last = self.blocks
        for block in lower:
            tokens = block(tokens)
            class_tokens.append(tokens[:, 0])
        class_tokens.append(_class_token_after(last, tokens))
        features = self.norm(torch.stack(class_tokens[-CLASS_TOKENS:], 1))
        return F.rms_norm(features, features.shape[-1:]).flatten(1)


def _class_token_after(block: nn.Module, tokens: Tensor) -> Tensor:
    """Runs the block's MLP, two thirds of its work, on the class token alone."""
    if type(block) is not Block:
        return cast(Tensor, block(tokens))[:, 0]
    token = tokens[:, 0] + block.drop_path1(block.ls1(block.attn(block.norm1(tokens))[:, 0]))
    return cast(Tensor, token + block.drop_path2(block.ls2(block.mlp(block.norm2(token)))))


class Normalise(nn.Module):
    """Turns N×H×W×3 values in 0 to 255 into the input that `backbone` was trained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(backbone.pretrained_cfg["mean"]) * 255)
        self.register_buffer("std", torch.tensor(backbone.pretrained_cfg["std"]) * 255)

    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)


def separable_blocks(backbone: nn.Module) -> int:
    """Counts the blocks between which the backbone can be split.

    A convolutional network has none, since its BatchNorm must adapt from the first layer.
    """
    if type(backbone) is VisionTransformer and backbone.global_pool == "token":
        return len(backbone.blocks)
    return 0
