import json
from contextlib import ExitStack

import httpx
import pytest

from cotea_api import events
from cotea_jobs.schemas.assignment import ProgressUpdate
from tests.service.calls import refusal
from tests.service.rows import finish_all, submit, transitions_of
from tests.service.servers import eventually
from tests.service.stack import ENDLESS_JOB


def parsed(lines):
    """Each event as its name, its id and its data."""
    fields = {}
    for line in lines:
        if line and not line.startswith(":"):
            fields.update([line.split(": ", 1)])
        elif not line and fields:
            yield fields["event"], int(fields.get("id", 0)), json.loads(fields["data"])
            fields = {}


def replay(http, job_id, last_id=0):
    url, headers = f"/jobs/{job_id}/events", {"Last-Event-ID": str(last_id)}
    return list(parsed(http.get(url, headers=headers).iter_lines()))


def test_a_replay_has_the_log_and_bounded_curves_and_resumes_anywhere(backend, serve, monkeypatch):
    monkeypatch.setattr(events, "_ENTRIES_PER_POLL", 50)
    job_id, transitions = submit(backend), transitions_of(backend)
    steps = [ProgressUpdate(step / 1000, None, {"task": 1 / step}) for step in range(1, 1001)]
    crashed = transitions.claim("test").attempt
    transitions.renew(crashed, *steps[:600])
    transitions.crash(crashed, "it was killed")
    afresh = transitions.claim("test").attempt
    transitions.renew(afresh, *steps)
    transitions.succeed(afresh)
    finish_all(backend)

    http = serve(backend)
    *history, last = replay(http, job_id)
    assert last == ("status", 0, http.get(f"/jobs/{job_id}").json())
    log = [data for name, _, data in history if name == "log"]
    assert log == http.get(f"/jobs/{job_id}/logs").json()["items"]
    curve = [data["progress"] for name, _, data in history if name == "losses"]
    assert (len(curve), curve) == (200, sorted(set(curve)))
    for seen in (1, 50, len(history)):
        assert replay(http, job_id, history[seen - 1][1]) == [*history[seen:], last]


@pytest.mark.parametrize(
    ("last_id", "expected"), [("0", (404, "job_not_found")), ("x", (422, "invalid_request"))]
)
def test_a_stream_is_refused_before_it_starts(http, last_id, expected):
    assert refusal(http.get("/jobs/job_0/events", headers={"Last-Event-ID": last_id})) == expected


def test_streams_are_bounded_starve_nothing_and_resume_across_a_restart(embedded):
    job_id = embedded.client.submit(ENDLESS_JOB).id
    url = f"{embedded.url}/jobs/{job_id}/events"
    with httpx.Client(timeout=120, limits=httpx.Limits(max_connections=None)) as http:
        with http.stream("GET", url) as response:
            live, seen = parsed(response.iter_lines()), []
            while not any(name == "losses" for name, _, _ in seen):
                seen.append(next(live))
            with ExitStack() as streams:
                crowd = [streams.enter_context(http.stream("GET", url)) for _ in range(255)]
                assert {each.status_code for each in crowd} == {200}
                assert refusal(http.get(url)) == (429, "too_many_requests")
                assert embedded.client.job(job_id).status == "running"
            eventually(lambda: http.head(url).status_code == 200)

            assert embedded.stop() == [0]
            seen += live  # It would raise if the stream were cut, and not ended.
        embedded.start()
        embedded.client.cancel(job_id)

        before = [event for event in seen if event[1]]
        http.base_url = embedded.url
        assert before + replay(http, job_id, before[-1][1]) == replay(http, job_id)
