"""What Prometheus scrapes: this process's requests, and the whole service's jobs and workers."""

import time
from collections.abc import Iterator
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cotea_jobs.db.database import OUTAGES, Database, now
from cotea_jobs.db.heartbeats import live_slots
from cotea_jobs.db.tables import Garbage, Job, Kind, StageRow
from cotea_jobs.schemas.bodies import Device, Status

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class Metrics:
    def __init__(self, database: Database) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Histogram(
            "cotea_http_request_seconds",
            "Time until the answer starts.",
            ["method", "route", "status"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.images = Counter(
            "cotea_predicted_images", "Images sent to /predict.", ["result"], registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(_ServiceCollector(database))


class RequestTimer:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._requests = app, metrics.requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, is_counted = time.perf_counter(), scope["type"] != "http"

        def count(status: int) -> None:
            nonlocal is_counted
            is_counted = True
            # Never the caller's own words, which could make series without end.
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            route = getattr(scope.get("route"), "path", "other")
            self._requests.labels(method, route, status).observe(time.perf_counter() - started)

        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                count(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, count_and_send)
        finally:
            if not is_counted:
                count(500)


class _ServiceCollector(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        try:
            with self._database.read() as session:
                gauges = list(_read_gauges(session))
        except OUTAGES:
            gauges = []
        yield GaugeMetricFamily("cotea_database_up", "1 if the database is up.", int(bool(gauges)))
        yield from gauges


def _read_gauges(session: Session) -> Iterator[Metric]:
    rows = session.execute(
        select(Job.kind, Job.status, func.count()).group_by(Job.kind, Job.status)
    )
    counts = {(kind, status): count for kind, status, count in rows}
    for kind in Kind:
        stored = GaugeMetricFamily(f"cotea_{kind}s", f"Stored {kind}s.", labels=["status"])
        for status in Status:
            stored.add_metric([status], counts.get((kind, status), 0))
        yield stored

    by_device = live_slots(session)
    slots = GaugeMetricFamily("cotea_worker_slots", "Live workers' slots.", labels=["device"])
    for device in Device:
        slots.add_metric([device], by_device.get(device, 0))
    yield slots

    moment = now(session)
    ready, oldest = session.execute(
        select(func.count(), func.min(StageRow.ready_at)).where(
            StageRow.status == Status.QUEUED, StageRow.ready_at <= moment
        )
    ).one()
    running = session.scalar(select(func.count()).where(StageRow.status == Status.RUNNING))
    crashes = session.scalar(select(func.sum(StageRow.failures)))
    waited = oldest and (moment - oldest).total_seconds()
    for name, meaning, value in (
        ("stages_running", "Stages that a worker holds.", running),
        ("stages_waiting", "Stages that wait only for a slot.", ready),
        ("longest_wait_seconds", "The longest that a stage now waits for a slot.", waited),
        ("stage_crashes", "Crashes since each stage's last checkpoint.", crashes),
        ("garbage", "Artifacts yet to be freed.", session.scalar(select(func.count(Garbage.id)))),
    ):
        yield GaugeMetricFamily(f"cotea_{name}", meaning, value or 0)
