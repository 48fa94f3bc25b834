"""Puts the API together."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.types import Scope

from cotea_api import dashboard
from cotea_api.errors import handle_errors
from cotea_api.events import Streams
from cotea_api.limits import Limiters
from cotea_api.middleware.auth import DOCS_ASSETS, AccessGuard, require_key_beyond_loopback
from cotea_api.middleware.body_limit import JsonBodyLimit, takes_upload
from cotea_api.middleware.metrics import Metrics, RequestTimer
from cotea_api.routes import datasets, evaluations, jobs, models, predict, sample, service, submit
from cotea_api.serving.model_cache import Serving
from cotea_core.cpu import share_cores_politely
from cotea_jobs.backend import Backend
from cotea_jobs.process.telemetry import switch_off_telemetry
from cotea_jobs.scheduling.reconciler import Reconciler

_ROUTERS = (
    *(submit.router, jobs.router, datasets.router, datasets.files_router, predict.router),
    *(sample.router, evaluations.router, models.router, models.alias_router, service.router),
)
# Given as a `model`, it would be documented with the route's own media type, such as HTML.
_FAILURE = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}}}
_DESCRIPTION = """One image model for your labelled domain and a new, unlabelled one.

Submit a job, follow it until it has succeeded, read its report, then send images to `/predict`."""


def create_app(
    backend: Backend,
    is_stopping: Callable[[], bool] = lambda: False,
    is_owner: Callable[[Scope], bool] = lambda _: True,
) -> FastAPI:
    """Builds the API. Event streams end once `is_stopping`, or shutdown would wait for them.

    Without a key, `is_owner` decides who is answered. The default is for calls within a process.
    """
    settings = backend.settings
    require_key_beyond_loopback(settings)
    share_cores_politely()
    switch_off_telemetry()
    metrics = Metrics(backend.database)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.backend, app.state.metrics, app.state.limiters = backend, metrics, Limiters()
        app.state.streams = Streams(backend.database, is_stopping)
        app.state.serving = Serving(backend)
        app.state.serving.warm_up()
        with closing(app.state.serving), Reconciler(backend).running():
            yield

    # Serves the docs' scripts itself: no CDN sees the page that keys are typed into.
    app = FastAPIOffline(
        title="cotea",
        description=_DESCRIPTION,
        version=version("cotea-ude"),
        lifespan=lifespan,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        static_url=DOCS_ASSETS,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        responses={"4XX": _FAILURE, "5XX": _FAILURE},
    )
    # This only gives the docs their Authorize button. `AccessGuard` checks the key.
    bearer = [Depends(HTTPBearer(auto_error=False))] if settings.api_key else []
    for router in _ROUTERS:
        is_upload = takes_upload(router.prefix)
        limit = settings.max_upload_size if is_upload else settings.max_body_size
        app.include_router(router, dependencies=bearer, max_body_size=limit)
    app.include_router(dashboard.router)
    handle_errors(app)
    app.add_middleware(JsonBodyLimit)
    app.add_middleware(AccessGuard, settings, is_owner)
    app.add_middleware(RequestTimer, metrics)
    return app
