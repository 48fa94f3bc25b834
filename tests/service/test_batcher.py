import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cotea_api.serving.loaded_model import Batcher


@pytest.fixture
def executor():
    with ThreadPoolExecutor(1) as pool:
        yield pool


def test_calls_that_arrive_during_a_batch_form_the_next(executor):
    batches, started, release = [], threading.Event(), threading.Event()

    def double(numbers):
        batches.append(numbers)
        started.set()
        release.wait(10)
        return [2 * number for number in numbers]

    async def scenario():
        batcher = Batcher(double, executor, max_size=3)
        first = asyncio.create_task(batcher.submit([1]))
        await asyncio.to_thread(started.wait, 10)
        later = [asyncio.create_task(batcher.submit(some)) for some in ([2, 3], [9], [4, 5])]
        await asyncio.sleep(0)
        later.pop(1).cancel()
        release.set()
        return await asyncio.gather(first, *later)

    assert asyncio.run(scenario()) == [[2], [4, 6], [8, 10]]
    assert batches == [[1], [2, 3, 4], [5]]


def test_a_failed_batch_does_not_stop_the_next(executor):
    async def scenario():
        batcher = Batcher(lambda numbers: [1 / n for n in numbers], executor, max_size=8)
        with pytest.raises(ZeroDivisionError):
            await batcher.submit([0])
        return await batcher.submit([2]), await batcher.submit([])

    assert asyncio.run(scenario()) == ([0.5], [])
