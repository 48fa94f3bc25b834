"""One model in memory, and the way of an upload through it."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, BinaryIO

from cotea_api.batcher import Batcher
from cotea_core.errors import CoteaError

if TYPE_CHECKING:
    import numpy as np

    from cotea_api.learning import Predictor
    from cotea_core.data.images import Decoded, Size

# The second keeps the cores busy while the first one ends and its answers are sent.
BATCHES_AT_ONCE = 2

Result = str | CoteaError
"""A prediction as JSON, or why the image has none."""


class LoadedModel:
    """`images` has the threads that read and write images, and `network` those that predict."""

    def __init__(self, predictor: "Predictor", images: Executor, network: Executor) -> None:
        self._predictor, self._images = predictor, images
        self._batcher = Batcher(self._run, network, predictor.batch_size, BATCHES_AT_ONCE)
        # Waiting images stay compressed, however many requests there are.
        self._room = asyncio.Semaphore(BATCHES_AT_ONCE * predictor.batch_size)

    async def predict(self, files: Sequence[BinaryIO], overlay: bool) -> AsyncIterator[Result]:
        """A batch at a time, which bounds memory and lets small requests in between."""
        step = self._predictor.batch_size
        for start in range(0, len(files), step):
            batch = (self._predict(file, overlay) for file in files[start : start + step])
            for result in await asyncio.gather(*batch):
                yield result

    async def _predict(self, file: BinaryIO, overlay: bool) -> Result:
        loop = asyncio.get_running_loop()
        async with self._room:
            try:
                decoded = await loop.run_in_executor(self._images, self._decode, file)
            except CoteaError as error:
                # Its traceback would keep the image in memory.
                return CoteaError(error.code, error.message)
            [output] = await self._batcher.submit([decoded])
            answering = (output, decoded.size, file if overlay else None)
            if self._predictor.info.task == "classification":  # Quicker than changing threads.
                return self._answer(output, decoded.size, None)
            return await loop.run_in_executor(self._images, self._answer, *answering)

    def _decode(self, file: BinaryIO) -> "Decoded":
        return self._predictor.decode(_read(file))

    def _run(self, images: "list[Decoded]") -> "list[np.ndarray]":
        return list(self._predictor.outputs(images))

    def _answer(self, output: "np.ndarray", size: "Size", under: BinaryIO | None) -> str:
        image = None if under is None else _read(under)
        return self._predictor.answer(output, size, image).model_dump_json()


def _read(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()
