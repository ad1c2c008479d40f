"""Batches, idempotency keys, and large files."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from onbeat.core.errors import Unavailable
from onbeat.engine import commands
from tests.api.served import HELLO, SHELL, refusal

LARGE = "steps:\n" + "  - run: echo hello\n" * 1000


def outcomes(results):
    return ["made" if "id" in result else result["error"] for result in results]


def test_a_batch_of_runs_is_one_transaction_with_a_result_for_each(any_api):
    database = any_api.rig.system.database
    throttled = {"kind": "pipeline", "body": f"throttle: {{limit: 1, period: 1h}}\n{HELLO}"}
    batch = [
        {**SHELL, "tags": ["first"]}, {**SHELL, "colour": "red"}, 7, None, {"kind": "graph", "target": "nothing"},
        {"kind": "pipeline", "body": "steps: ["}, throttled, throttled, {**SHELL, "tags": ["last"]},
    ]  # fmt: skip
    before = database.revision
    results = any_api.http.post("/runs/batch", json=batch).raise_for_status().json()
    assert database.revision == before + 1
    assert outcomes(results) == ["made", *["invalid"] * 3, "not_found", "invalid", "made", "throttle", "made"]
    assert (results[0]["tags"], results[-1]["tags"]) == (["first"], ["last"])
    assert any_api.client.runs.list() == [results[8], results[6], results[0]]
    assert any_api.http.post("/runs/batch", json=[]).json() == []


def test_a_batch_of_schedules_is_one_transaction_with_a_result_for_each(any_api):
    database, good = any_api.rig.system.database, {"interval": "1h", **SHELL}
    batch = [
        {**good, "name": "a"}, {**good, "name": "a"}, {**good, "name": "b", "interval": "soon"},
        {**good, "colour": "red"}, {**good, "name": "nul\0"}, {**good, "name": "b"},
    ]  # fmt: skip
    before = database.revision
    results = any_api.http.post("/schedules/batch", json=batch).raise_for_status().json()
    assert database.revision == before + 1
    assert outcomes(results) == ["made", "conflict", "invalid", "invalid", "invalid", "made"]
    assert any_api.client.schedules.list() == [results[5], results[0]]


def test_an_idempotency_key_gives_the_first_run_again(api):
    def post(fields, key="deploy:42/a b"):
        return api.http.post("/runs", json=fields, headers={"Idempotency-Key": key})

    assert refusal(post({"kind": "graph", "target": "nothing"})) == (404, "not_found"), "and the key is not spent"
    first = post(SHELL).json()["id"]
    api.rig.settle()
    again = post(dict(reversed(SHELL.items())))
    assert (again.status_code, again.json()["id"], again.json()["status"]) == (201, first, "succeeded")
    assert api.client.runs.start(idempotency_key="deploy:42/a b", **SHELL)["id"] == first
    assert refusal(post({**SHELL, "tags": ["other"]})) == (409, "key_reused")
    assert post(SHELL, "DEPLOY:42/a b").json()["id"] != first
    assert len(api.client.runs.list()) == 2


def test_one_key_sent_to_two_servers_at_once_starts_one_run(any_api, make_rig):
    other = make_rig(database=any_api.rig.config.database, ticking=False, work="none")
    together = threading.Barrier(8)

    def start(client):
        together.wait()
        try:
            return client.runs.start(idempotency_key="once", **SHELL)["id"]
        finally:
            client.close()

    with ThreadPoolExecutor(8) as pool:
        started = set(pool.map(start, [any_api.client, other.client] * 4))
    assert [run["id"] for run in other.client.runs.list()] == list(started)


def test_a_batch_repeated_under_one_key_starts_nothing_twice(api):
    batch = [SHELL, {"colour": "red"}, {"kind": "graph", "target": "late"}, SHELL]
    first = api.client.runs.start_many(batch, idempotency_key="k")
    assert outcomes(first) == ["made", "invalid", "not_found", "made"]
    api.rig.publish("late", HELLO)
    second = api.client.runs.start_many(batch, idempotency_key="k")
    assert (second[0], second[3]) == (first[0], first[3])
    assert len(api.client.runs.list()) == 3


@pytest.mark.parametrize("text", [LARGE, LARGE + "  - colour: red\n"], ids=["good", "bad"])
def test_a_large_pipeline_is_never_compiled_while_ticks_wait(api, monkeypatch, text):
    api.client.schedules.create(name="job", interval="1h", kind="pipeline", body=HELLO, target="job.yaml")
    monkeypatch.delattr("onbeat.workflows.loading.compile.read_places")  # so only another process can compile
    fields = {"kind": "pipeline", "body": text, "target": "in/big.yaml", "folder": "/app"}
    requests = [
        ("POST", "/runs", {"kind": "graph", "body": text}),
        ("POST", "/runs/batch", [fields, fields]),
        ("POST", "/schedules", {**fields, "interval": "1h"}),
        ("POST", "/schedules/batch", [{**fields, "interval": "1h"}]),
        ("PATCH", "/schedules/job", {"body": text}),
        ("PUT", "/workflows/big", {"body": text}),
        ("PUT", "/handlers/big", {**fields, "on": "run.failed"}),
    ]
    for method, path, sent in requests:
        answer = api.http.request(method, path, json=sent).json()
        result = answer[0] if isinstance(answer, list) else answer
        assert "message" not in result if text == LARGE else ":1002: " in result["message"], (path, result)


def test_a_large_batch_takes_several_turns_and_tells_what_an_outage_left_out(sqlite_rig, monkeypatch):
    rig, start_runs, sizes = sqlite_rig, commands.start_runs, []

    def until_outage(tx, requests):
        sizes.append(len(requests))
        if len(sizes) > 2:
            raise Unavailable("the database is away")
        return start_runs(tx, requests)

    monkeypatch.setattr(commands, "start_runs", until_outage)
    results = rig.client.runs.start_many([{"colour": "red"}, *[SHELL] * 3500])
    assert outcomes(results) == ["invalid", *["made"] * 2000, *["unavailable"] * 1500]
    assert (sizes, len(rig.client.runs.list(limit=None))) == ([1000] * 3, 2000)
