"""One model in memory, which joins concurrent requests into batches."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, Generic, TypeVar

from cotea_core.errors import CoteaError
from cotea_core.schemas.predictions import PREDICTION_TYPES

if TYPE_CHECKING:
    from cotea_api.lazy_imports import Predictor
    from cotea_core.tasks.outputs import ImageOutput

Input = TypeVar("Input")
Output = TypeVar("Output")


class Batcher(Generic[Input, Output]):
    """A batch is whatever arrived while the last one ran, so an idle batcher adds no wait."""

    def __init__(
        self,
        run: Callable[[list[Input]], list[Output]],
        executor: Executor,
        max_size: int,
        at_once: int = 1,
    ) -> None:
        self._run, self._executor, self._max_size = run, executor, max_size
        self._waiting: deque[tuple[Input, asyncio.Future[Output]]] = deque()
        self._runners: list[asyncio.Task[None]] = []
        self._at_once = at_once

    async def submit(self, inputs: list[Input]) -> list[Output]:
        futures = [asyncio.Future[Output]() for _ in inputs]
        self._waiting.extend(zip(inputs, futures, strict=True))
        self._runners = [runner for runner in self._runners if not runner.done()]
        if len(self._runners) < self._at_once:
            self._runners.append(asyncio.create_task(self._run_until_idle()))
        return await asyncio.gather(*futures)

    async def _run_until_idle(self) -> None:
        while batch := self._take_batch():
            try:
                outputs = await asyncio.get_running_loop().run_in_executor(
                    self._executor, self._run, list(batch.values())
                )
                for future, output in zip(batch, outputs, strict=True):
                    if not future.done():
                        future.set_result(output)
            except Exception as error:
                for future in batch:
                    if not future.done():
                        future.set_exception(error)

    def _take_batch(self) -> dict[asyncio.Future[Output], Input]:
        batch: dict[asyncio.Future[Output], Input] = {}
        while self._waiting and len(batch) < self._max_size:
            item, future = self._waiting.popleft()
            if not future.cancelled():
                batch[future] = item
        return batch


# The second keeps the cores busy while the first one ends and its answers are sent.
BATCHES_AT_ONCE = 2

Result = str | CoteaError
"""A prediction as JSON, or why the image has none."""


class LoadedModel:
    """`images` has the threads that read and write images, and `network` those that predict."""

    def __init__(self, predictor: "Predictor", images: Executor, network: Executor) -> None:
        self._predictor, self._images = predictor, images
        self._batcher = Batcher(predictor.outputs, network, predictor.batch_size, BATCHES_AT_ONCE)
        # Waiting images stay compressed, however many requests there are.
        self._room = asyncio.Semaphore(BATCHES_AT_ONCE * predictor.batch_size)

    async def predict(self, files: Sequence[BinaryIO], overlay: bool) -> AsyncIterator[Result]:
        """Takes a batch at a time, which bounds memory and lets small requests in between."""
        step = self._predictor.batch_size
        for start in range(0, len(files), step):
            batch = (self._predict(file, overlay) for file in files[start : start + step])
            for result in await asyncio.gather(*batch):
                yield result

    async def _predict(self, file: BinaryIO, overlay: bool) -> Result:
        loop, read = asyncio.get_running_loop(), partial(_read, file)
        async with self._room:
            try:
                decoded = await loop.run_in_executor(self._images, self._predictor.decode, read)
            except CoteaError as error:
                # Its traceback would keep the image in memory.
                return CoteaError(error.code, error.message)
            [output] = await self._batcher.submit([decoded])
            encode = partial(self._to_json, output, read if overlay else None)
            if PREDICTION_TYPES[self._predictor.info.task].has_mask:
                return await loop.run_in_executor(self._images, encode)
            return encode()  # With no picture to draw, this is quicker than changing threads.

    def _to_json(self, output: "ImageOutput", under: Callable[[], bytes] | None) -> str:
        return self._predictor.prediction(output, under).model_dump_json()


def _read(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()
