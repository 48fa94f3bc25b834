"""Parameters that several routes take."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Depends, Header, Query, Request

from cotea_api.events import Streams
from cotea_api.limits import Limiters
from cotea_api.middleware.metrics import Metrics
from cotea_api.serving.model_cache import Serving
from cotea_jobs.backend import Backend


def _from_state(name: str) -> Any:
    """A dependency on an object that the app's lifespan put in its state."""

    async def get(request: Request) -> Any:
        return getattr(request.app.state, name)

    return Depends(get)


async def _streams(request: Request) -> AsyncIterator[Streams]:
    streams: Streams = request.app.state.streams
    with streams.admit():
        yield streams


StreamsDep = Annotated[Streams, Depends(_streams)]
LimitersDep = Annotated[Limiters, _from_state("limiters")]
MetricsDep = Annotated[Metrics, _from_state("metrics")]
BackendDep = Annotated[Backend, _from_state("backend")]
ServingDep = Annotated[Serving, _from_state("serving")]
LastEventId = Annotated[
    int, Header(ge=0, lt=2**31, description="Only what came after this event is sent.")
]
Name = Annotated[
    str | None,
    Query(
        max_length=200,
        pattern=r"^[^\x00-\x1f]*$",
        description="Your own label for what is uploaded.",
    ),
]
PAGE_SIZE = 50
Limit = Annotated[int, Query(ge=1, le=500, description="The most items to return.")]
Offset = Annotated[int, Query(ge=0, le=10**9, description="How many items to skip.")]
