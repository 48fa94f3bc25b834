"""Running a job's images through its trunks, in the fastest precision that suits them."""

import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice

import numpy as np
import torch

from cotea_core.data.cache import TrunkCache
from cotea_core.data.encoder import Encoder
from cotea_core.data.prepare import prepare_data
from cotea_core.data.value_ranges import ValueRanges
from cotea_core.inference.runtimes import exact_runtime, training_runtime
from cotea_core.inference.tracing import Untraceable
from cotea_core.networks.architecture import Architecture
from cotea_core.pipeline.encoders import StoredModelEncoder, TrunkOrPixels, encoder_for, open_cache
from cotea_core.pipeline.stage import Stage
from cotea_core.plan import Role
from cotea_core.spec import JobSpec

_SAMPLE = 12
# Of the differences between one domain's images. On photos and drawings int8 errs by 0.1 to 0.2.
_MOST_ERROR = 0.25

log = logging.getLogger(__name__)


class _Blurred(Exception):
    """int8 loses too much of what tells these images apart."""


def encode_data(
    stage: Stage,
    spec: JobSpec,
    architectures: Mapping[Role, Architecture],
    others: Iterable[StoredModelEncoder],
) -> dict[Role, str]:
    """Fills the stage's folder, and says under which name each role's inputs are stored."""
    others, furthest = list(others), 0.0

    def advance(fraction: float) -> None:
        nonlocal furthest
        furthest = max(furthest, fraction)
        stage.progress.advance(furthest)

    def encode(cache: TrunkCache | None, *, int8: bool) -> dict[Role, str]:
        trunks = {}
        for each in set(architectures.values()):
            # Among the tokens below trained blocks are a few huge ones, which int8 clips.
            runtime = training_runtime(each, stage.device, int8=int8 and each.trainable_blocks == 0)
            trunks[each] = encoder_for(each, runtime, cache)
        pairs = [
            (trunk, encoder_for(each, exact_runtime(each, stage.device), cache))
            for each, trunk in trunks.items()
            if trunk.scales
        ]
        encoders: list[Encoder] = [*trunks.values(), *others]
        prepare_data(
            spec,
            stage.context.access,
            list({encoder.name: encoder for encoder in encoders}.values()),
            stage.output,
            cache=cache,
            threads=torch.get_num_threads(),
            progress=advance,
            preview=partial(_compare, pairs) if pairs else None,
            own_ranges={each.name: each.info.value_ranges for each in others},
        )
        return {role: trunks[each].name for role, each in architectures.items()}

    with open_cache(stage.context) as cache:
        try:
            return encode(cache, int8=True)
        except (Untraceable, _Blurred):
            log.info("int8 does not suit this backbone or these images")
        shutil.rmtree(stage.output)
        return encode(cache, int8=False)


def _compare(
    pairs: Iterable[tuple[TrunkOrPixels, TrunkOrPixels]],
    files: Iterator[bytes],
    ranges: ValueRanges,
) -> None:
    """Raises if a trunk's rows for some of a domain's files lie too far from its exact twin's."""
    if not (sample := list(islice(files, _SAMPLE))):
        return
    for pair in pairs:
        rows, expected = (each.from_files(sample, ranges).astype(np.float32) for each in pair)
        spread = np.linalg.norm(expected - expected.mean(0))
        if spread and not np.linalg.norm(rows - expected) <= _MOST_ERROR * spread:
            raise _Blurred
