"""Parameters that several routes take."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Header, Query, Request

from cotea_api.events import Streams
from cotea_api.limits import Lanes
from cotea_api.middleware.metrics import Metrics
from cotea_api.serving.model_cache import Serving
from cotea_jobs.backend import Backend


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


async def _serving(request: Request) -> Serving:
    serving: Serving = request.app.state.serving
    return serving


async def _lanes(request: Request) -> Lanes:
    lanes: Lanes = request.app.state.lanes
    return lanes


async def _metrics(request: Request) -> Metrics:
    metrics: Metrics = request.app.state.metrics
    return metrics


async def _streams(request: Request) -> AsyncIterator[Streams]:
    streams: Streams = request.app.state.streams
    with streams.admit():
        yield streams


StreamsDep = Annotated[Streams, Depends(_streams)]
LanesDep = Annotated[Lanes, Depends(_lanes)]
MetricsDep = Annotated[Metrics, Depends(_metrics)]
BackendDep = Annotated[Backend, Depends(_backend)]
ServingDep = Annotated[Serving, Depends(_serving)]
LastEventId = Annotated[
    int, Header(ge=0, lt=2**31, description="Only what came after this event is sent.")
]
Name = Annotated[
    str | None,
    Query(max_length=200, pattern=r"^[^\x00-\x1f]*$", description="Your own label for it."),
]
PAGE_SIZE = 50
Limit = Annotated[int, Query(ge=1, le=500, description="The most items to return.")]
Offset = Annotated[int, Query(ge=0, le=10**9, description="How many items to skip.")]
