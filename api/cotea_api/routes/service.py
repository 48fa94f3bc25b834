from collections.abc import Mapping

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client.exposition import choose_encoder

from cotea_api.dependencies import BackendDep, LimitersDep, MetricsDep, ServingDep
from cotea_api.errors import DISK_FULL, ApiError
from cotea_core.errors import is_disk_full
from cotea_core.schemas.catalog import STUDENT_METHODS, UDA_METHODS, MethodEntry
from cotea_core.schemas.presets import TaskName
from cotea_jobs.db.heartbeats import live_slots
from cotea_jobs.schemas.bodies import Health, Methods, MethodView

router = APIRouter(tags=["service"])


@router.get("/health", openapi_extra={"security": []})
async def health(request: Request) -> Health:
    """Answers 200 once requests are served. It needs no key."""
    return Health(version=request.app.version)


@router.get("/ready", openapi_extra={"security": []})
async def ready(
    request: Request, backend: BackendDep, serving: ServingDep, limiters: LimitersDep
) -> Health:
    """Answers 200 once torch is loaded, if the database and store work. It needs no key."""
    if not serving.is_warm:
        message = "The server is still loading. If this lasts, its log says why."
        raise ApiError(503, "starting", message, headers={"Retry-After": "1"})

    def check() -> None:
        with backend.database.read() as session:
            live_slots(session)
        backend.store.check()
        try:
            backend.check_room()
        except OSError as error:
            if is_disk_full(error):
                raise ApiError(503, "disk_full", DISK_FULL) from error
            raise

    with limiters.probes.admit():  # Anyone may call it, and it is slow while the store is down.
        await limiters.probes.run(check)
    return Health(version=request.app.version)


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(metrics: MetricsDep) -> Response:
    """The service's metrics, in Prometheus's text format."""
    encode, media_type = choose_encoder("")
    return Response(encode(metrics.registry), media_type=media_type)


@router.get("/methods")
def list_methods(task: TaskName | None = None) -> Methods:
    """The values of a job's `uda_method` and `student_method`: all, or those for one task."""
    return Methods(uda=_describe(UDA_METHODS, task), student=_describe(STUDENT_METHODS, task))


def _describe(table: Mapping[str, MethodEntry], task: TaskName | None) -> list[MethodView]:
    return [
        MethodView(
            name=name,
            summary=entry.summary,
            citation=entry.citation,
            tasks=list(entry.tasks),
            presets=list(entry.presets),
            params=entry.for_task(task or entry.tasks[0]).params.model_json_schema(),
        )
        for name, entry in table.items()
        if task is None or task in entry.tasks
    ]
