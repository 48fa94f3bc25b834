"""The ways in which this machine can run a network."""

import math
from importlib.util import find_spec

import torch

from cotea_core.networks.device import gains_from_bf16
from cotea_core.runtime.openvino_engine import streams_for
from cotea_core.schemas.bundle import Architecture, Runtime, Served, Trial

# Below this many pixels, compiling and checking would take longer than they save.
_LEAST_AREA = 96**2
# AVX2 adds two products in 16 bits, which only 7-bit weights cannot overflow.
_WEIGHT_BITS = {"avx512_vnni": 8, "avx_vnni": 8, "amx_int8": 8, "avx2": 7}
_BATCH_IMAGES = 32
_BATCH_AREA = _BATCH_IMAGES * 224**2


def fp32_runtime(architecture: Architecture, device: torch.device) -> Runtime:
    engine = "openvino" if _compiles(architecture, device) else "torch"
    return Runtime(engine=engine, device=device.type, precision="fp32", floats="fp32")


def fast_runtimes(architecture: Architecture, device: torch.device, *, int8: bool) -> list[Runtime]:
    """Lists this machine's runtimes of lower precision, fastest first."""
    if math.prod(architecture.input_size) < _LEAST_AREA:
        return []
    fp32, runtimes = fp32_runtime(architecture, device), []
    floats = "bf16" if gains_from_bf16(device) else "fp32"
    if int8 and fp32.engine == "openvino" and (bits := _weight_bits()):
        quantised = {"precision": "int8", "floats": floats, "weight_bits": bits}
        runtimes.append(fp32.model_copy(update=quantised))
    if floats == "bf16":
        runtimes.append(fp32.model_copy(update={"precision": "bf16", "floats": floats}))
    return runtimes


def training_runtime(architecture: Architecture, device: torch.device, *, int8: bool) -> Runtime:
    """Picks the fastest runtime for a frozen network that feeds or teaches another."""
    return [*fast_runtimes(architecture, device, int8=int8), fp32_runtime(architecture, device)][0]


def passed_trial(served: Served, architecture: Architecture, device: torch.device) -> Trial | None:
    """Finds the fastest passed trial that this machine can run, with its runtime as it is here."""
    for here in fast_runtimes(architecture, device, int8=True):
        for trial in served.trials:
            tried = trial.runtime
            # What lies between int8 layers may be more precise than at the trial, never less.
            floats = "fp32" if "fp32" in (here.floats, tried.floats) else "bf16"
            runtime = here.model_copy(update={"floats": floats, "weight_bits": tried.weight_bits})
            is_as_tried = runtime == tried.model_copy(update={"floats": floats})
            if trial.passed and is_as_tried and tried.weight_bits <= here.weight_bits:
                return trial.model_copy(update={"runtime": runtime})
    return None


def batch_size(architecture: Architecture) -> int:
    """Says how many images to hold at once: enough for every core, and few if they are large."""
    fitting = min(_BATCH_IMAGES, _BATCH_AREA // math.prod(architecture.input_size))
    streams = streams_for(torch.get_num_threads())
    return streams * max(1, fitting // streams)


def _compiles(architecture: Architecture, device: torch.device) -> bool:
    is_large = math.prod(architecture.input_size) >= _LEAST_AREA
    return is_large and device.type == "cpu" and all(map(find_spec, ("onnx", "openvino")))


def _weight_bits() -> int:
    """Gives the bits that this CPU's int8 weights may have, or 0 if it gains nothing from int8."""
    capabilities = torch.cpu.get_capabilities()
    return max((bits for name, bits in _WEIGHT_BITS.items() if capabilities.get(name)), default=0)
