"""Keys that are limited to named jobs."""

import pytest

from onbeat import Client
from onbeat.core.errors import Conflict, Forbidden, Invalid, NotFound, Unauthorized
from onbeat.server import keys
from onbeat.server.api.base import CONSOLE_HEADER, SESSION_COOKIE
from onbeat.server.console.site import router as console
from tests.api.examples import BODIES
from tests.api.served import HELLO, SHELL, bearer, documented_routes, refusal, register_signal, stock

JOB = {"kind": "graph", "target": "job"}
HOURLY = {**JOB, "interval": "1h"}
FAILING = "steps: [{id: greet, for_each: [1], run: echo hello | tee a.txt, artifacts: a.txt}, {run: exit 3}]"
# Written out here, so that no route opens unnoticed. Each has a body that the key may send.
OPEN = {
    **dict.fromkeys(["get_runs", "get_one_run", "get_logs", "list_items", "list_artifacts", "download_artifact"]),
    **dict.fromkeys(["list_schedules", "get_schedule", "list_ticks", "list_upcoming", "preview_schedule"]),
    **dict.fromkeys(["cancel_run", "retry_run", "skip_deadlines"]),
    "start_run": JOB,
    "start_runs": [JOB],
    "cancel_runs": {"status": "queued"},
    "preview_cadence": {"cron": "@daily"},
    "create_schedule": HOURLY,
    "create_schedules": [HOURLY],
    "set_schedule": HOURLY,
    "update_schedule": {"interval": "2h"},
    "pause_schedules": {"tag": "etl"},
    "resume_schedules": {"tag": "etl"},
    "run_schedule_now": {"alongside": True},
    "delete_schedule": None,
}


def narrow_key(rig, name="shop", only=("job", "fetch_rates")):
    return rig.client.keys.create(name, "run", only=only)["key"]


@pytest.fixture
def connect():
    clients = []
    yield lambda api, key: clients.append(Client(api.url, key)) or clients[-1]
    for client in clients:
        client.close()


def refused(error, call, *arguments, **fields):
    with pytest.raises(error) as raised:
        call(*arguments, **fields)
    return raised.value


def ids(records):
    return {record["id"] for record in records}


def test_every_route_is_closed_or_keeps_to_what_the_key_made(api):
    rig, others = api.rig, stock(api.rig)
    rig.publish("job", FAILING)
    headers = bearer(narrow_key(rig))
    api.client.runs.start(**JOB, delay="1d")
    api.client.schedules.create(name="rival", **HOURLY)

    def what_others_have():
        made = [*api.client.runs.list(limit=None), *api.client.schedules.list()]
        return {record["id"]: record for record in made}

    before = what_others_have()
    routes = documented_routes(api, others)
    assert OPEN.keys() < routes.keys()
    for name, (method, path, described) in routes.items():
        response = api.bare.request(method, path, json=OPEN.get(name, BODIES.get(name)), headers=headers)
        assert described["x-narrow"] == (name in OPEN), name
        if name not in OPEN:
            assert refusal(response) == (403, "forbidden") and "cannot use this route" in response.text, name
        elif others["run"] in path or "/nightly" in path or name in ("pause_schedules", "resume_schedules"):
            assert refusal(response) == ((409, "conflict") if name == "set_schedule" else (404, "not_found")), name
        else:
            assert response.is_success, (name, response.text)
        assert not [each for each in before if each in response.text and each not in path], name
    assert refusal(api.bare.get("/metrics", headers=headers)) == (403, "forbidden")
    assert before.items() <= what_others_have().items()

    api.bare.put("/api/v1/schedules/own", json={**HOURLY, "tags": ["etl"]}, headers=headers)
    failed, live = (api.bare.post("/api/v1/runs", json=JOB | more, headers=headers) for more in ({}, {"delay": "1d"}))
    rig.settle()
    routes = documented_routes(api, {**others, "schedule": "own", "run": failed.json()["id"]})
    routes["cancel_run"] = "POST", f"/api/v1/runs/{live.json()['id']}/cancel", None
    for name in sorted(OPEN, key=lambda name: (name == "delete_schedule", name in ("set_schedule", "cancel_runs"))):
        method, path, _ = routes[name]
        assert (response := api.bare.request(method, path, json=OPEN[name], headers=headers)).is_success, response.text


def test_every_console_page_is_closed(api):
    key = narrow_key(api.rig)
    token = api.rig.system.database.transact(lambda tx: keys.begin_session(tx, key))
    values = dict.fromkeys(["schedule", "run", "name"], "thing")
    pages = [
        route.path.format(**values) for route in console.routes if not route.path.startswith(("/sign-", "/static"))
    ]
    assert "/schedules/thing/edit" in pages
    for path in pages:
        for headers in (bearer(key), {"Cookie": f"{SESSION_COOKIE}={token}"}):
            response = api.bare.get(path, headers={**headers, "Accept": "text/html"})
            assert response.status_code == 403 and "limited to named jobs" in response.text, path
    assert refusal(api.bare.post("/sign-in", headers={**bearer(key), CONSOLE_HEADER: "1"})) == (403, "forbidden")


def test_it_has_no_say_in_what_is_executed(api, connect):
    rig = api.rig
    register_signal(api.client)
    for name in ("job", "deploy"):
        rig.publish(name, HELLO)
    shop = connect(api, narrow_key(rig))
    shop.schedules.create(name="own", **HOURLY)
    signal = {"kind": "signal", "target": "fetch_rates"}
    options = {"env": {"A": "b"}, "cwd": "/", "python": "sh", "folder": "/", "retries": 0, "timeout": "1s"}
    options |= {"requires": "gpu", "priority": "high", "config": {"currency": "${{ secrets.A }}"}}
    bodies = [
        SHELL,
        {"kind": "node", "target": "sleep"},
        {**JOB, "body": HELLO},
        {**JOB, "version": 1},
        *({**JOB, "target": target} for target in ("deploy", "job@1", "missing")),
        *({**signal, field: value} for field, value in options.items()),
    ]
    settings = {"overlapScope": "target", "afterRun": "deploy", "onFile": "/tmp/*", "expectEvery": "1h"}
    before = rig.system.database.revision
    for body in bodies:
        refused(Forbidden, shop.runs.start, **body)
        refused(Forbidden, shop.runs.start_many, [JOB, body])
    for fields in ({**HOURLY, **each} for each in (*bodies, *({field: value} for field, value in settings.items()))):
        refused(Forbidden, shop.schedules.create, **fields)
        refused(Forbidden, shop.schedules.create_many, [HOURLY, fields])
        refused(Forbidden, shop.schedules.set, "own", **fields)
        refused(Forbidden, shop.schedules.update, "own", **fields)
    assert rig.system.database.revision == before

    assert shop.runs.start(**signal, input={"currency": "EUR"}, delay="1h")["status"] == "queued"
    assert shop.runs.start(kind="node", target="fetch_rates", delay="1h")["status"] == "queued"
    refused(NotFound, connect(api, narrow_key(rig, "other", ["shell"])).runs.start, kind="node", target="shell")
    assert shop.schedules.create(**signal, cron="@daily", overlapPolicy="buffer-one")["overlapScope"] == "schedule"
    for change in ({"target": "deploy"}, {"afterRun": "deploy"}, {"env": {"TOKEN": "abc"}}, SHELL):
        assert refused(Conflict, api.client.schedules.update, "own", **change).code == "narrow_key"
    assert shop.schedules.get("own")["target"] == "job"
    api.client.schedules.update("own", expectEvery="1d")
    assert shop.schedules.update("own", **signal, input={"currency": "EUR"})["target"] == "fetch_rates"


def test_its_input_stays_text_and_its_tags_select_no_handler(api, connect):
    rig = api.rig
    api.client.secrets.set("TOKEN", "hunter2-hunter2")
    rig.publish("job", "steps: [{code: \"return input['text'][::-1]\"}]")
    for event in ("schedule.tick", "run.succeeded"):
        api.client.handlers.set(event.replace(".", "-"), on=event, scheduleTag="ops", **SHELL)
        condition = "'ops' in event.schedule.tags"
        api.client.handlers.set(f"if-{event}", on=event, allSchedules=True, condition=condition, **SHELL)
    api.client.handlers.set("all", on="run.succeeded", allSchedules=True, **SHELL)
    shop, text = connect(api, narrow_key(rig)), "${{ secrets.TOKEN }} ${{ vars.REGION }}"
    assert shop.schedules.create(**HOURLY, tags=["ops"], input={"text": text})["owners"] == ["if-schedule.tick"]
    rig.advance("1h")
    assert [run["output"] for run in shop.runs.list()] == [text[::-1]]
    assert [tag for run in api.client.runs.list() for tag in run["tags"] if "handler:" in tag] == ["handler:all"]


def test_each_key_has_its_own_runs_schedules_and_idempotency_keys(any_api, connect):
    api, rig, admin = any_api, any_api.rig, any_api.client
    rig.publish("inner", "steps: [{sleep: 1d}]")
    rig.publish("job", "steps: [{workflow: inner}]")
    shop, blog = connect(api, narrow_key(rig)), connect(api, narrow_key(rig, "blog"))
    clients = shop, blog, admin
    started = [client.runs.start(**JOB, tags=["t"], idempotency_key="once")["id"] for client in clients]
    assert len(set(started)) == 3
    assert [client.runs.start(**JOB, tags=["t"], idempotency_key="once")["id"] for client in clients] == started
    made = [client.schedules.create(**HOURLY, tags=["t"])["id"] for client in clients]
    rig.advance("1h")

    own = shop.runs.list()
    assert sorted(run["workflow"] for run in own) == ["inner", "inner", "job", "job"]
    assert {run["scheduleId"] for run in own} == {None, made[0]}
    assert not ids(own) & ids(blog.runs.list()) and len(admin.runs.list()) == 12
    assert shop.runs.list(tags=[f"schedule:{made[1]}"]) == []
    assert ids(shop.schedules.list()) == ids(shop.schedules.pause(tag="t")) == {made[0]}
    for other in started[1:]:
        refused(NotFound, shop.runs.cancel_many, [other])
        refused(NotFound, shop.runs.wait, other, 0.01)
    assert set(shop.runs.cancel_many(tags=["t"])["ids"]) == {run["id"] for run in own if run["workflow"] == "job"}
    admin.runs.cancel(started[1])
    rig.settle()
    refused(NotFound, shop.runs.wait, started[1], 0.01)
    refused(Forbidden, shop.runs.retry, next(run["id"] for run in own if run["workflow"] == "inner"))
    assert shop.runs.get(shop.runs.retry(started[0])["id"])["workflow"] == "job"

    admin.keys.revoke("shop")
    successor = connect(api, narrow_key(rig, only=["inner"]))
    assert ids(successor.schedules.list()) == {made[0]}
    refused(Forbidden, successor.schedules.resume, made[0])
    refused(Forbidden, successor.runs.retry, started[0])


def test_a_name_that_it_takes_first_gives_it_nothing(api, connect):
    rig, admin = api.rig, api.client
    rig.publish("job", HELLO)
    admin.schedules.create(name="nightly", cron="@yearly", **SHELL)
    admin.schedules.create(name="follower", afterRun="nightly", **SHELL)
    admin.schedules.delete("nightly")
    shop = connect(api, narrow_key(rig))
    taken = shop.schedules.create(name="nightly", **HOURLY)["id"]
    shop.schedules.create(name="job", **HOURLY)
    file = rig.folder / "onbeat.yaml"
    file.write_text("handlers: {own: {on: schedule.tick, schedule: nightly, run: 'true'}}")

    for error in (
        refused(Conflict, admin.schedules.set, "nightly", **HOURLY),
        refused(Conflict, admin.schedules.create, afterRun="nightly", **SHELL),
        refused(Conflict, admin.handlers.set, "own", on="schedule.tick", schedule="nightly", **SHELL),
        refused(Invalid, admin.apply, file),
    ):
        assert "narrow key" in error.message
    refused(Conflict, admin.schedules.resume, "follower")
    admin.schedules.create(afterRun="job", enabled=False, **SHELL)
    by_id = admin.schedules.create(afterRun=taken, **SHELL)["id"]
    rig.advance("1h")
    assert [len(admin.schedules.history(each)) for each in ("follower", by_id)] == [0, 1]
    shop.schedules.update("nightly", name="other")
    assert admin.schedules.get("follower")["afterRun"] == ["nightly"]

    admin.handlers.set("own", on="schedule.tick", schedule=taken, **rig.node("shell", run="exit 7"))
    rig.advance("1h")
    assert [client.schedules.history(taken)[0]["runStatus"] for client in (admin, shop)] == ["failed", None]


def test_a_retry_passes_over_no_check_and_spends_an_approval_once(api, connect):
    rig = api.rig
    rig.publish("job", "steps: [{approve: Pay}, {id: pay, sleep: 1h}]")
    shop = connect(api, narrow_key(rig))
    run = shop.runs.start(**JOB)["id"]
    rig.settle()
    api.client.runs.approve(run)
    shop.runs.cancel(run)
    rig.settle()
    assert refused(Forbidden, shop.transport.call, "POST", f"/runs/{run}/retry", {"from": "pay"}).field == "from"
    assert shop.runs.retry(run)["id"] in refused(Conflict, shop.runs.retry, run).message


def test_what_it_made_is_its_own_after_an_export_and_an_import(api, make_rig, tmp_path):
    api.rig.publish("job", HELLO)
    api.client.schedules.create(name="rival", **HOURLY)
    api.bare.put("/api/v1/schedules/own", json=HOURLY, headers=bearer(narrow_key(api.rig)))
    new = make_rig(home=tmp_path / "new")
    new.client.transport.call("POST", "/import", {"export": api.http.get("/export").json()})
    new.client.maintenance(False)
    new.advance("1h")
    headers = bearer(narrow_key(new))
    schedules, runs = (new.client.transport.call("GET", path, headers=headers) for path in ("/schedules", "/runs"))
    assert [each["name"] for each in schedules["items"]] == [each["scheduleName"] for each in runs["items"]] == ["own"]


def test_an_error_that_quotes_its_input_gives_away_no_letter_of_a_secret(api, connect):
    api.client.secrets.set("DB", "postgresql://app:k9Zq4Tw7@db/shop")
    api.rig.publish("job", "steps: [{code: \"raise ValueError(input['who'])\"}]")
    shop = connect(api, narrow_key(api.rig))
    runs = [shop.runs.start(**JOB, input={"who": f"postgresql://app:{guess}"})["id"] for guess in ("k9", "kx", "xx")]
    api.rig.settle()
    (error,) = {shop.runs.get(run)["error"] for run in runs}
    assert "ValueError: ********" in error


def test_making_one(sqlite_rig):
    client = sqlite_rig.client
    for scope, only in (("admin", ["job"]), ("read", ["job"]), ("run", []), ("run", ["job@1"]), ("run", [""])):
        assert refused(Invalid, client.keys.create, "shop", scope, only=only).field == "only"
    client.keys.create("shop", "run", only=["job", "bill", "job"])
    assert [key["only"] for key in client.keys.list()] == [["job", "bill"]]


def test_a_key_that_is_sent_over_the_socket_counts(sqlite_rig):
    call = sqlite_rig.client.transport.call
    refused(Forbidden, call, "GET", "/status", headers=bearer(narrow_key(sqlite_rig)))
    refused(Unauthorized, call, "GET", "/status", headers=bearer("obk_wrong"))
