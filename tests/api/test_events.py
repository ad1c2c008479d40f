"""Following a run as server-sent events, and waiting for one."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from onbeat.core.errors import Unavailable
from tests.api.served import refusal

PAUSING = "steps: [{id: one, run: echo one}, {id: rest, sleep: 1h}, {id: two, run: echo two}]"


def events(response):
    """Each event's fields, with its data parsed."""
    event = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        if name:
            event[name] = json.loads(value) if name == "data" else value
        elif event:
            yield event
            event = {}


def paused_run(api):
    return api.rig.run(PAUSING)["id"]


def test_a_stream_is_live_and_resumes_after_the_last_event_seen(any_api):
    api = any_api
    path = f"/runs/{paused_run(api)}/logs"
    with api.http.stream("GET", path, headers={"Accept": "text/event-stream"}) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        first = next(events(response))
    assert (first["data"]["step"], first["data"]["text"]) == ("one", "one\n")
    with api.http.stream("GET", f"{path}?follow=true", headers={"Last-Event-ID": first["id"]}) as response:
        stream = events(response)
        assert next(stream)["event"] == "step"
        api.rig.advance("1h")
        rest = list(stream)
    assert [event["data"]["text"] for event in rest if "event" not in event] == ["two\n"]
    steps = {event["data"]["id"]: event["data"]["status"] for event in rest if event.get("event") == "step"}
    assert steps["rest"] == steps["two"] == "succeeded"
    assert (rest[-1]["event"], rest[-1]["data"]["status"]) == ("end", "succeeded")


def test_a_long_log_arrives_whole_and_text_cannot_forge_an_event(api):
    source = "print('x\\n\\nevent: end\\ndata: {}\\n')"
    run = api.rig.run(json.dumps({"steps": [{"code": source, "for_each": list(range(210))}]}))
    followed = list(api.client.runs.follow(run["id"]))
    assert "".join(data["text"] for name, data in followed if name == "log") == "x\n\nevent: end\ndata: {}\n\n" * 210
    assert (followed[-1][0], followed[-1][1]["id"]) == ("end", run["id"])


def test_what_does_not_exist_is_refused_before_the_stream_begins(api):
    assert refusal(api.http.get("/runs/run-none/logs?follow=true")) == (404, "not_found")
    assert refusal(api.http.get(f"/runs/{paused_run(api)}/logs?follow=true&step=none")) == (404, "not_found")


def test_revoking_a_key_ends_its_stream(api):
    path = f"/runs/{paused_run(api)}/logs?follow=true"
    with api.http.stream("GET", path, headers=api.key_with("read")) as response:
        stream = events(response)
        assert next(stream)["data"]["text"] == "one\n"
        api.client.keys.revoke("read-key")
        api.rig.advance("1h")
        assert {event.get("event") for event in stream} == {"step"}, "neither the later log nor the end is sent"


def test_waiting_ends_with_the_run_or_the_timeout(api):
    run = paused_run(api)
    assert api.client.runs.wait(run, timeout=0.05)["status"] == "running"
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(api.client.runs.wait, run)
        api.rig.advance("1h")
        assert waiting.result()["status"] == "succeeded"


def test_a_shutdown_ends_streams_and_polls_without_a_crash(api, caplog):
    run = paused_run(api)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(api.client.status).result()
        waiting = pool.submit(api.client.runs.wait, run)
        stream = api.client.runs.follow(run)
        next(stream)
        api.stop_listening()
        with pytest.raises(Unavailable, match="went away before the run ended"):
            list(stream)
        assert isinstance(waiting.exception(), Unavailable)
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []
