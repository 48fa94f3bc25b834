"""/predict's memory is bounded however much is sent and answered."""

import asyncio
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np

from cotea_api.serving.loaded_model import LoadedModel
from cotea_api.serving.model_cache import StoredModel
from cotea_core.data.images.load import Decoded
from cotea_core.errors import CoteaError
from cotea_core.schemas.predictions import MaskPrediction


class Echo:
    """A segmenter whose mask is the image's text, and which counts the images that it holds."""

    info, batch_size = SimpleNamespace(task="segmentation"), 3

    def __init__(self):
        self.held, self.most_held, self.lock = 0, 0, threading.Lock()

    def count(self, change):
        with self.lock:
            self.held += change
            self.most_held = max(self.most_held, self.held)

    def decode(self, read):
        if (content := read()) == b"broken":
            raise CoteaError("unreadable_image", "Not an image.")
        self.count(1)
        return Decoded(np.frombuffer(content, np.uint8), (1, 1))

    def outputs(self, images):
        return [each.pixels for each in images]

    def prediction(self, output, under):
        self.count(-1)
        overlay = under and under().decode() * 200_000
        return MaskPrediction(mask=bytes(output), width=1, height=1, shares={}, overlay=overlay)


def test_many_requests_hold_few_images_and_keep_their_order():
    echo, requests = Echo(), [[f"{a}.{b}" for b in range(7)] for a in range(20)]

    async def scenario():
        async def masks(texts):
            files = [io.BytesIO(text.encode()) for text in texts]
            return [json.loads(each)["mask"] async for each in model.predict(files, False)]

        model = LoadedModel(echo, pool, pool)
        return await asyncio.gather(*map(masks, requests))

    with ThreadPoolExecutor(2) as pool:
        assert asyncio.run(scenario()) == requests
    assert echo.most_held <= 2 * echo.batch_size


def test_an_answer_too_large_for_memory_arrives_whole(http, monkeypatch):
    async def find(name):
        return StoredModel("model_a", "key")

    async def load(model):
        return LoadedModel(Echo(), None, None)

    monkeypatch.setattr(http.app.state.serving, "find", find)
    monkeypatch.setattr(http.app.state.serving, "load", load)
    files = [("file", content) for content in (b"first", b"broken", b"third")]
    first, broken, third = http.post("/predict?overlay=true", files=files).json()["predictions"]
    assert (first["overlay"], third["overlay"]) == ("first" * 200_000, "third" * 200_000)
    assert broken["error"]["code"] == "unreadable_image"
    assert http.post("/predict", files=files).json()["predictions"][0]["overlay"] is None
