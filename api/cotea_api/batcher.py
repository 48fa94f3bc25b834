"""Joins concurrent calls into one batch."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Generic, TypeVar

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
