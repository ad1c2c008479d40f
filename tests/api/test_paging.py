"""Lists come newest first, whole, and undisturbed by what is added or deleted between pages."""

from tests.api.served import HELLO, SHELL, refusal


def walk(api, path, field="id", between=lambda: None, **query):
    found, cursor = [], ""
    while cursor is not None:
        page = api.http.get(path, params={**query, "limit": 2, "cursor": cursor}).raise_for_status().json()
        assert page.keys() == {"items", "next"}
        assert len(page["items"]) == 2 or page["next"] is None
        assert page["items"] or not found, "`next` never leads to an empty page"
        found += [item[field] for item in page["items"]]
        cursor = page["next"]
        between()
    return found


def test_schedules(any_api):
    api, client = any_api, any_api.client
    made = client.schedules.create_many(
        [
            {**(SHELL if n % 2 else {"kind": "pipeline", "body": HELLO}), "name": f"job-{n}", "interval": f"{n + 1}m"}
            | {"enabled": n != 1, "tags": ["low" if n < 5 else "Low"]}
            for n in range(8)
        ]
    )
    api.rig.clock.advance(4 * 60_000)

    def numbers(**query):
        return [int(name[-1]) for name in walk(api, "/schedules", "name", **query)]

    assert numbers() == numbers(kind="", enabled="", due="") == [7, 6, 5, 4, 3, 2, 1, 0]
    assert numbers(kind="node") == [7, 5, 3, 1]
    assert numbers(kind="node", enabled="true") == [7, 5, 3]
    assert numbers(enabled="false") == [1]
    assert numbers(due="true") == [3, 2, 0]
    assert numbers(due="false") == [7, 6, 5, 4, 1]
    assert numbers(tag="low") == [4, 3, 2, 1, 0]
    assert (numbers(q="JOB-6"), numbers(q="%")) == ([6], [])

    def disturb():
        client.schedules.delete(client.schedules.list(limit=1)[0]["id"])
        client.schedules.create_many([{"interval": "1h", **SHELL}] * 2)
        client.schedules.update("job-0", tags=["edited"])

    assert walk(api, "/schedules", between=disturb) == [one["id"] for one in reversed(made)]


def test_runs_ticks_and_logs(any_api):
    api, client, rig = any_api, any_api.client, any_api.rig
    rig.publish("four", "steps: [{run: echo 1}, {run: echo 2}, {run: echo 3}, {id: last, run: echo 4}]")
    schedule = client.schedules.create(name="job", interval="1m", tags=["all"], **rig.node("sleep", duration="1s"))
    rig.advance("2m10s")
    manual = client.schedules.run("job")["id"]
    rig.advance("2m")
    stored = client.runs.start(kind="graph", target="four", tags=["all", "x"])["id"]
    rig.settle()
    rig.clock.advance(1)
    queued = [run["id"] for run in client.runs.start_many([{**SHELL, "tags": ["all", "x"], "requires": "gpu"}] * 3)]
    ticks = walk(api, "/schedules/job/ticks", "runId")
    assert walk(api, "/schedules/job/ticks", "scheduledAt") == [f"2027-01-04T00:0{n}:00Z" for n in (4, 3, 2, 1)]
    scheduled = [*ticks[:2], manual, *ticks[2:]]
    everything = [*queued[::-1], stored, *scheduled]
    assert walk(api, "/runs") == walk(api, "/runs", tag="all") == walk(api, "/runs", tag="", status="") == everything
    assert walk(api, "/runs", tag=f"schedule:{schedule['id']}") == walk(api, "/runs", tag="schedule:job") == scheduled
    assert walk(api, "/runs", tag=["all", "x"]) == everything[:4]
    assert walk(api, "/runs", tag=["schedule:job", "trigger:manual"]) == [manual]
    assert walk(api, "/runs", tag="x", status="queued") == queued[::-1]
    assert walk(api, "/runs", status="succeeded") == [stored, *scheduled]
    assert walk(api, "/runs", workflow="four") == [stored]
    assert walk(api, "/runs", between=lambda: client.runs.start(**SHELL)) == everything
    assert walk(api, f"/runs/{stored}/logs", "text") == ["1\n", "2\n", "3\n", "4\n"]
    assert walk(api, f"/runs/{stored}/logs", "text", step="last") == ["4\n"]


def test_named_things(any_api):
    api, client = any_api, any_api.client
    makers = {
        "workflows": lambda name: client.workflows.set(name, body=HELLO),
        "handlers": lambda name: client.handlers.set(name, on="run.failed", **SHELL),
        "secrets": lambda name: client.secrets.set(name, "correct horse"),
        "keys": lambda name: client.keys.create(name, "read"),
    }
    for things, make in makers.items():
        for names in (["old"], ["b", "a", "C"], ["new"]):  # three of them in one millisecond
            api.rig.clock.advance(1500)
            for name in names:
                make(name)
        later = (f"later{n}" for n in range(9))

        def add(make=make, later=later):
            api.rig.clock.advance(1)
            make(next(later))

        assert walk(api, f"/{things}", "name", add) == ["new", "C", "a", "b", "old"] + ["tester"] * (things == "keys")
    for number in range(4):
        client.workflows.set("old", body=f"{HELLO}# {number}\n")
    assert walk(api, "/workflows/old/versions", "version") == [5, 4, 3, 2, 1]


def test_page_sizes(api):
    api.client.runs.start_many([SHELL] * 1001)
    for query, size in (("", 100), ("limit=", 100), ("limit=1", 1), ("limit=1000", 1000), ("limit=99999", 1000)):
        page = api.http.get(f"/runs?{query}").json()
        assert (len(page["items"]), page["next"]) == (size, page["items"][-1]["id"])
    for query in ("limit=0", "limit=-1", "limit=many", "cursor=x", "status=done", "staus=failed"):
        assert refusal(api.http.get(f"/runs?{query}")) == (422, "invalid")
    assert len({run["id"] for run in api.client.runs.list(limit=None)}) == 1001
