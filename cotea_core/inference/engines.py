"""From a module and a runtime to a function on arrays."""

import logging
import threading
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from cotea_core.inference.bundle_info import Runtime
from cotea_core.inference.int8 import Scales, quantise
from cotea_core.inference.openvino_engine import OpenVinoEngine
from cotea_core.inference.torch_engine import TorchEngine
from cotea_core.inference.tracing import Untraceable, trace

# This catches a wrong graph. Whether rounding matters is for the gate to say.
_MOST_ERROR = {"fp32": 0.01, "bf16": 0.25, "int8": 0.75}

log = logging.getLogger(__name__)


class Engine:
    """Compiles at its first call, for inputs of that shape. Gives fp32. Threads may share it.

    Any of timm's backbones may be asked for. Where one does not compile, torch runs it; but int8
    has no such stand-in, and raises `Untraceable`.
    """

    def __init__(self, module: nn.Module, runtime: Runtime, scales: Scales, side: int) -> None:
        self._module, self._runtime, self._scales, self._side = module, runtime, scales, side
        self._threads = torch.get_num_threads()
        self._run: Callable[[np.ndarray], np.ndarray] | None = None
        self._starting = threading.Lock()

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        with self._starting:
            self._run = run = self._run or self._start(inputs)
        return run(inputs)

    def _start(self, inputs: np.ndarray) -> OpenVinoEngine | TorchEngine:
        if self._runtime.engine == "openvino":
            try:
                return self._compile(inputs)
            except (Untraceable, RuntimeError) as error:
                if self._runtime.precision == "int8":
                    raise Untraceable(str(error)) from error
                log.warning("The network runs in torch, since it does not compile: %s", error)
        return TorchEngine(self._module, self._runtime, self._side)

    def _compile(self, inputs: np.ndarray) -> OpenVinoEngine:
        module, traced = self._module, list[Tensor]()
        if self._runtime.precision == "int8":
            module = quantise(module, self._scales, self._runtime.weight_bits)
        with module.register_forward_hook(lambda *call: traced.append(call[-1])):
            graph = trace(module, torch.tensor(inputs[:1]), folded=False)
        engine = OpenVinoEngine(graph, self._runtime, self._threads)
        output, expected = engine(inputs[: self._threads])[:1], traced[0].numpy()
        if not np.linalg.norm(output - expected) <= _MOST_ERROR[
            self._runtime.precision
        ] * np.linalg.norm(expected):
            raise Untraceable("The compiled network computes something else.")
        return engine
