"""Running an ONNX graph on the CPU with OpenVINO."""

import sys
import threading
from concurrent.futures import Future, wait
from functools import cache, cached_property
from typing import Any

import numpy as np

from cotea_core.schemas.bundle import Runtime

_FLOATS = {"bf16": "bf16", "fp32": "f32"}
_CONVERTER = "openvino.tools.ovc"
_MOST_STREAMS = 16
_PATIENCE_SECONDS = 5


def streams_for(threads: int) -> int:
    """Says how many images run side by side."""
    return min(threads, _MOST_STREAMS)


class OpenVinoEngine:
    """Every image goes through the graph alone, so its output never depends on the others."""

    def __init__(self, graph: bytes, runtime: Runtime, threads: int) -> None:
        self._model = _core().read_model(graph)
        self._floats, self._threads = _FLOATS[runtime.floats], threads
        self._queueing = threading.Lock()
        self._unfinished: list[Future[np.ndarray]] = []

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        outputs = [Future[np.ndarray]() for _ in inputs]
        with self._queueing:
            self._unfinished = [each for each in self._unfinished if not each.done()] + outputs
            # A core to an image is the most efficient, and all cores on one image the quickest.
            is_busy = self._threads > 1 and 2 * len(self._unfinished) > streams_for(self._threads)
            queue = self._side_by_side if is_busy else self._in_turn
            for index, output in enumerate(outputs):
                queue.start_async(inputs[index : index + 1], output)
        while wait(outputs, _PATIENCE_SECONDS).not_done:
            with self._queueing:
                queue.wait_all()  # A failed request calls nothing back. This raises its error.
        return np.concatenate([each.result() for each in outputs])

    @cached_property
    def _in_turn(self) -> Any:
        return self._queue(streams=1)

    @cached_property
    def _side_by_side(self) -> Any:
        return self._queue(streams=streams_for(self._threads))

    def _queue(self, streams: int) -> Any:
        options = {
            "INFERENCE_PRECISION_HINT": self._floats,
            "INFERENCE_NUM_THREADS": self._threads,
            "NUM_STREAMS": streams,
            # Training and serving share the cores.
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
        if self._floats == "f32":
            # Fusing some transformers' operations in fp32 crashes OpenVINO 2026.5, process and all.
            options["SNIPPETS_MODE"] = "DISABLE"
        compiled = _core().compile_model(self._model, "CPU", options)
        # Twice the streams, so that none waits for Python to hand it the next image.
        queue = _openvino().AsyncInferQueue(compiled, 2 * streams)
        queue.set_callback(_deliver)
        return queue


def _deliver(request: Any, output: Future[np.ndarray]) -> None:
    output.set_result(request.get_output_tensor().data.copy())


@cache
def _core() -> Any:
    return _openvino().Core()


@cache
def _openvino() -> Any:
    """Imports OpenVINO without its converter, which reports home as it is imported."""
    is_hidden = sys.modules.setdefault(_CONVERTER, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if is_hidden:
            del sys.modules[_CONVERTER]
    return openvino
