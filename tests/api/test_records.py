"""What a program that knows only the manual sends, and what it gets back."""

import pytest

from tests.api.served import GRAPH, HELLO, SHELL, refusal, register_signal, stock

SETTABLE = """name kind target version body config input interval cron timezone jitter overlapPolicy overlapScope
misfirePolicy misfireGraceMs from until pauseAfterFailures tags requires env cwd python timeout retries enabled"""
READ_ONLY = (
    "id pausedReason nextRunAt lastRunAt lastRunId lastRunStatus lastRunReason source createdAt updatedAt createdBy"
)
TICK = "scheduledAt decidedAt outcome reason runId count"
RUN = (
    "id status workflow version tags input output error scheduleId scheduledAt parentId createdAt startedAt finishedAt"
)
STEP = "id status attempts output error startedAt finishedAt"
OPTIONS = {"env": {"A": "1"}, "cwd": "/tmp", "python": "python3", "timeout": "1m30s", "retries": 3}
BODIES = [
    {"kind": "script", "body": "echo hello\n", **OPTIONS},
    {"kind": "pipeline", "body": HELLO, "requires": "gpu"},
    {"kind": "graph", "target": "deploy"},
    {"kind": "graph", "target": "deploy", "version": 1},
    {**SHELL, **OPTIONS},
    {"kind": "signal", "target": "fetch_rates", "input": {"currency": "JPY"}},
    {"kind": "broadcast-static", "target": "pricing"},
    {"kind": "broadcast-dynamic", "target": "deploy", "tags": ["b", "a"]},
]
TIMINGS = [
    {"interval": "5m", "jitter": "30s", "overlapPolicy": "buffer-one", "misfireGraceMs": 5000, "enabled": False},
    {"cron": "30 6 * * *", "timezone": "Asia/Tokyo", "from": "2027-02-01T00:00:00Z", "until": "2028-01-01T00:00:00Z"},
]


def settable(record):
    return {field: record[field] for field in SETTABLE.split()}


def test_records_have_their_documented_fields(api):
    stock(api.rig)
    schedule = api.http.get("/schedules/nightly").json()
    tick = api.http.get("/schedules/nightly/ticks").json()["items"][0]
    run = api.http.get(f"/runs/{tick['runId']}").json()
    listed = api.http.get("/runs").json()["items"][0]
    for record, fields in (
        (schedule, f"{SETTABLE} {READ_ONLY}"), (tick, TICK), (run, RUN), (listed, RUN), (run["steps"][0], STEP),
    ):  # fmt: skip
        assert record.keys() >= set(fields.split())
    assert (schedule["lastRunId"], schedule["lastRunStatus"]) == (run["id"], "triggered")
    assert (schedule["lastRunAt"], schedule["nextRunAt"]) == ("2027-01-04T02:00:00Z", "2027-01-04T03:00:00Z")
    assert (schedule["misfirePolicy"], schedule["misfireGraceMs"], schedule["cron"]) == ("fire-once", 60_000, None)
    assert (run["scheduleId"], run["scheduledAt"], tick["count"]) == (schedule["id"], tick["scheduledAt"], 1)


def test_the_settable_fields_of_every_kind_can_be_sent_back(api):
    stock(api.rig)
    for fields in ({**body, **timing} for body in BODIES for timing in TIMINGS):
        response = api.http.post("/schedules", json=fields)
        made = response.json()
        assert response.status_code == 201, made
        assert {field: made[field] for field in fields} == fields
        assert settable(api.http.post("/schedules", json=settable(made)).json()) == settable(made)
        assert api.http.patch(f"/schedules/{made['id']}", json=settable(made)).json() == made


def test_a_run_takes_every_kind_of_body(api):
    stock(api.rig)
    for fields in [*BODIES, {"kind": "graph", "body": GRAPH}, {**dict.fromkeys(["body", "input", "tags"]), **SHELL}]:
        response = api.http.post("/runs", json=fields)
        assert response.status_code == 201, (fields, response.text)
        assert response.json()["input"] == (fields.get("input") or {})


def test_a_signal_on_a_cron_previews_in_its_zone(api):
    register_signal(api.client)
    fields = {"kind": "signal", "target": "fetch_rates", "cron": "30 6 * * *", "timezone": "Asia/Tokyo", "input": {}}
    path = f"/schedules/{api.http.post('/schedules', json=fields).json()['id']}"
    fires = api.http.post(f"{path}/preview", json={"n": 2}).json()["fires"]
    assert fires == ["2027-01-04T21:30:00Z", "2027-01-05T21:30:00Z"]
    assert len(api.http.post(f"{path}/preview").json()["fires"]) == 5


def test_null_clears_a_field_and_the_rest_stays(api):
    plain = api.client.schedules.create(cron="@daily", **SHELL)
    extras = {
        **OPTIONS, "name": "n", "input": {"a": 1}, "tags": ["t"], "requires": "gpu", "timezone": "Asia/Tokyo",
        "jitter": "1m", "from": "2027-02-01T00:00:00Z", "until": "2028-01-01T00:00:00Z", "overlapPolicy": "allow",
        "overlapScope": "target", "misfirePolicy": "skip", "misfireGraceMs": 1, "pauseAfterFailures": 2,
        "enabled": False,
    }  # fmt: skip
    path = f"/schedules/{plain['id']}"
    expected = {**settable(plain), **extras}
    assert settable(api.http.patch(path, json=extras).json()) == expected
    for field in extras:
        expected[field] = plain[field]
        assert settable(api.http.patch(path, json={field: None}).json()) == expected, field
    assert refusal(api.http.patch(path, json={"cron": None})) == (422, "invalid")
    assert api.http.patch(path, json={"cron": None, "interval": "1h"}).json()["interval"] == "1h"
    assert api.http.delete(path).status_code == 204
    assert refusal(api.http.get(path)) == (404, "not_found")


def test_running_a_schedule_needs_no_body_and_conflicts_are_409(api):
    api.client.schedules.create(name="job", interval="1h", **SHELL)
    first = api.http.post("/schedules/job/run")
    assert (first.status_code, first.json()["tags"][-1]) == (201, "trigger:manual")
    for body in ("", "{}", "null", "\r\n"):
        again = api.http.post("/schedules/job/run", content=body)
        assert refusal(again) == (409, "runs_in_progress")
        assert first.json()["id"] in again.json()["message"]
    api.rig.settle()
    api.client.handlers.set("owner", on="schedule.tick", schedule="job", **SHELL)
    assert refusal(api.http.post("/schedules/job/run")) == (409, "handled")
    assert len(api.client.runs.list(tags=["handler:owner"])) == 1
    api.client.handlers.delete("owner")
    api.client.schedules.update("job", **api.rig.pipeline(f"throttle: {{limit: 1, period: 1h}}\n{HELLO}"))
    api.client.schedules.run("job", alongside=True)
    assert refusal(api.http.post("/schedules/job/run", json={"alongside": True})) == (409, "throttle")


def test_named_things_can_be_posted_to_their_list(api):
    given = {
        "workflows": {"body": HELLO},
        "handlers": {"on": "run.failed", **SHELL},
        "secrets": {"value": "correct horse"},
        "keys": {"scope": "read"},
    }
    for things, fields in given.items():
        assert api.http.post(f"/{things}", json={"name": "one", **fields}).status_code == 201
        listed = api.http.get(f"/{things}")
        assert "one" in [item["name"] for item in listed.json()["items"]]
        assert "horse" not in listed.text
        assert api.http.delete(f"/{things}/one").status_code == 204
        assert refusal(api.http.delete(f"/{things}/one")) == (404, "not_found")


def test_a_schedules_name_may_look_like_a_route(api):
    for name in ("batch", "etl", "etl/ticks", "etl/run", "a b?c#d%é"):
        made = api.client.schedules.create(name=name, interval="1h", **SHELL)
        assert api.client.schedules.get(name) == made
        assert api.client.schedules.history(name) == []
        assert api.client.schedules.run(name)["scheduleId"] == made["id"]


def test_json_is_read_as_curl_and_windows_send_it(api):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert api.http.post("/preview", content='\ufeff{"cron": "@daily"}\r\n', headers=headers).status_code == 200


def test_an_error_names_its_cause(api):
    schedule = {"interval": "1h", **SHELL}
    cases = [
        ("/schedules", {"json": {**schedule, "timeZone": "UTC"}}, "unknown field `timeZone`. Did you mean 'timezone'"),
        ("/schedules", {"json": {**schedule, "nextRunAt": None}}, "`nextRunAt` cannot be set"),
        ("/schedules", {"json": {**schedule, "retries": "3"}}, "`retries`: Input should be a valid integer"),
        ("/schedules", {"json": {**schedule, "env": {"A": 1}}}, "`env.A`"),
        ("/schedules", {"json": [schedule]}, "the request's body"),
        ("/schedules", {}, "the request's body"),
        ("/schedules", {"content": "{'a': 1}"}, "not valid JSON"),
        ("/schedules", {"content": b'{"name": "\xff"}'}, "not valid JSON"),
        ("/schedules", {"content": '{"name": "\\ud800"}'}, "not valid JSON"),
        ("/keys", {"json": {"name": "a", "scopes": "read"}}, "unknown field `scopes`. Did you mean 'scope'"),
        ("/runs", {"json": {**SHELL, "cronn": "@daily"}}, "unknown field `cronn`. /api/v1/openapi.json lists"),
        ("/runs?dryRun=true", {"json": SHELL}, "unknown query parameter 'dryRun'"),
        ("/backup", {"json": {"path": "relative"}}, "`path` must be an absolute path"),
    ]
    for path, request, cause in cases:
        response = api.http.post(path, **request)
        assert refusal(response) == (422, "invalid")
        assert cause in response.json()["message"]
    assert api.client.schedules.list() == api.client.runs.list() == []


@pytest.mark.parametrize(("method", "path", "expected"), [("GET", "/nothing", 404), ("PUT", "/runs", 405)])
def test_a_wrong_address_is_an_error_like_any_other(api, method, path, expected):
    assert refusal(api.http.request(method, path))[0] == expected
