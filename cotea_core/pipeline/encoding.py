"""Running a job's images through its trunks, in the fastest precision that suits them."""

import logging
import shutil
from collections.abc import Iterable, Mapping

import numpy as np
import torch

from cotea_core.data.cache import TrunkCache
from cotea_core.data.encoder import Encoder
from cotea_core.data.prepare import prepare_data
from cotea_core.data.prepared import PreparedData
from cotea_core.data.splits import SplitName
from cotea_core.inference.runtimes import exact_runtime, training_runtime
from cotea_core.inference.tracing import Untraceable
from cotea_core.networks.architecture import Architecture
from cotea_core.pipeline.encoders import encoder_for, open_cache
from cotea_core.pipeline.stage import Stage
from cotea_core.plan import Role
from cotea_core.spec import JobSpec

TRAINING_SPLITS: tuple[SplitName, ...] = ("source_train", "target_train")

_SAMPLE = 12
# Of the differences between one domain's images. On photos and drawings int8 errs by about 0.1.
_MOST_ERROR = 0.25

log = logging.getLogger(__name__)


def encode_data(
    stage: Stage,
    spec: JobSpec,
    architectures: Mapping[Role, Architecture],
    others: Iterable[Encoder],
) -> dict[Role, str]:
    """Fills the stage's folder, and says under which name each role's inputs are stored."""
    others, furthest = list(others), 0.0

    def advance(fraction: float) -> None:
        nonlocal furthest
        furthest = max(furthest, fraction)
        stage.progress.advance(furthest)

    def encode(cache: TrunkCache | None, *, int8: bool) -> dict[Role, str] | None:
        trunks = {}
        for each in set(architectures.values()):
            # Among the tokens below trained blocks are a few huge ones, which int8 clips.
            runtime = training_runtime(each, stage.device, int8=int8 and each.trainable_blocks == 0)
            trunks[each] = encoder_for(each, runtime, cache)
        encoders: list[Encoder] = [*trunks.values(), *others]
        prepare_data(
            spec,
            stage.context.access,
            list({encoder.name: encoder for encoder in encoders}.values()),
            stage.output,
            cache=cache,
            threads=torch.get_num_threads(),
            progress=advance,
        )
        for each, trunk in trunks.items():
            if trunk.scales and not _error(stage, each, trunk.name, cache) <= _MOST_ERROR:
                return None
        return {role: trunks[each].name for role, each in architectures.items()}

    with open_cache(stage.context) as cache:
        try:
            names = encode(cache, int8=True)
        except Untraceable:
            names = None
        if names is None:
            log.info("int8 does not suit this backbone or these images. Encoding them again")
            shutil.rmtree(stage.output)
            names = encode(cache, int8=False)
    assert names
    return names


def _error(stage: Stage, architecture: Architecture, name: str, cache: TrunkCache | None) -> float:
    """How far the rows under `name` lie from fp32's, in the domain where that is further."""
    data, errors = PreparedData(stage.output), []
    exact = encoder_for(architecture, exact_runtime(architecture, stage.device), cache)
    for split in TRAINING_SPLITS:
        rows = data.inputs(split, name)[:_SAMPLE].astype(np.float32)
        contents = [data.read_image(split, row, stage.context.access) for row in range(len(rows))]
        expected = exact.from_files(contents).astype(np.float32)
        spread = float(np.linalg.norm(expected - expected.mean(0)))
        errors.append(np.linalg.norm(rows - expected) / spread if spread else 0)
    return float(np.max(errors))
