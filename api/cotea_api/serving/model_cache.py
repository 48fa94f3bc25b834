"""Runs stored models, on threads of its own so that a flood of images delays no other route."""

import asyncio
import gc
import importlib
import logging
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sqlalchemy.orm import Session

from cotea_api.errors import ApiError
from cotea_api.limits import Admission
from cotea_api.serving.loaded_model import BATCHES_AT_ONCE, Batcher, LoadedModel
from cotea_core.cpu import available_cores
from cotea_core.errors import CoteaError
from cotea_jobs.backend import Backend
from cotea_jobs.errors import NotFound
from cotea_jobs.resources.models import StoredModel, locate_model
from cotea_jobs.schemas.bodies import DEFAULT_ALIAS

log = logging.getLogger(__name__)


class Serving(Admission):
    """Finds models, and keeps the last few loaded. Only the event loop may use it."""

    def __init__(self, backend: Backend) -> None:
        super().__init__("predictions", backend.settings.max_pending_predictions)
        self._backend = backend
        self._finding = ThreadPoolExecutor(1, "find")
        self._loading = ThreadPoolExecutor(1, "load")
        self._images = ThreadPoolExecutor(available_cores(), "image")
        # Shared by all models: the runtime spreads each batch over the cores.
        self._network = ThreadPoolExecutor(BATCHES_AT_ONCE, "predict")
        # Requests that arrive together share a look-up, yet each sees every earlier alias move.
        self._finder = Batcher(self._find, self._finding, backend.settings.max_pending_predictions)
        self._models: OrderedDict[str, asyncio.Future[LoadedModel]] = OrderedDict()
        self._warming: asyncio.Task[None] | None = None
        self.is_warm = False

    def warm_up(self) -> None:
        """Imports torch and loads the default model, so that the first request need not."""
        self._warming = asyncio.create_task(self._warm_up())

    def close(self) -> None:
        if self._warming:
            self._warming.cancel()
        for executor in (self._finding, self._loading, self._images, self._network):
            executor.shutdown(wait=False, cancel_futures=True)

    async def find(self, name: str) -> StoredModel:
        """Looks a model up by its id or alias."""
        [found] = await self._finder.submit([name])
        if isinstance(found, NotFound):
            raise found
        return found

    async def load(self, model: StoredModel) -> LoadedModel:
        key = model.bundle_key
        if key not in self._models:
            loop = asyncio.get_running_loop()
            self._models[key] = loop.run_in_executor(self._loading, self._load, key)
            if len(self._models) > self._backend.settings.max_loaded_models:
                self._models.popitem(last=False)
        self._models.move_to_end(key)
        try:
            return await asyncio.shield(self._models[key])
        except Exception:
            self._models.pop(key, None)
            raise

    async def _warm_up(self) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._loading, _import_torch_side)
        except Exception:
            log.exception("The installation is broken: no job can be checked, and no model loaded")
            return
        with suppress(Exception):  # There may be none. A request that needs it gets the error.
            await self.load(await self.find(DEFAULT_ALIAS))
        self.is_warm = True

    def _find(self, names: list[str]) -> list[StoredModel | NotFound]:
        with self._backend.database.read() as session:
            found = {name: _find(session, name) for name in set(names)}
        return [found[name] for name in names]

    def _load(self, key: str) -> LoadedModel:
        # Importing torch takes seconds, which /health should not wait for.
        from cotea_api.lazy_imports import Predictor

        try:
            with self._backend.store.hold(key) as bundle:
                predictor = Predictor(bundle, device=self._backend.settings.serving_device)
        except CoteaError as error:
            if error.code == "out_of_memory":
                raise
            raise ApiError(500, error.code, error.message) from error
        predictor.warm_up()
        log.info(
            "Loaded a %s in %s, on %s",
            predictor.info.backbone,
            predictor.precision,
            predictor.device,
        )
        return LoadedModel(predictor, self._images, self._network)


def _find(session: Session, name: str) -> StoredModel | NotFound:
    try:
        return locate_model(session, name)
    except NotFound as error:
        return error


def _import_torch_side() -> None:
    importlib.import_module("cotea_api.lazy_imports")
    # Each full collection would otherwise stop all requests to walk torch's million objects.
    gc.freeze()
