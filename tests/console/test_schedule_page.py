"""A schedule's page, in every state that a schedule and its runs can be in."""

import re
from itertools import count

import httpx
import pytest

from onbeat.core.clock import HOUR
from onbeat.schedules import commands
from onbeat.schedules.stores.repository import Schedules
from tests.conftest import SQL_BACKENDS
from tests.console.support import Served, shell, words_of


@pytest.fixture(params=SQL_BACKENDS)
def rig(request, make_rig):
    return make_rig(request.param, retention_ms=3 * HOUR)


@pytest.fixture
def http(rig):
    with Served(rig.embedded) as served, httpx.Client(base_url=served.url, trust_env=False, timeout=30) as made:
        made.headers["Authorization"] = f"Bearer {served.key('admin')['key']}"
        yield made


def test_every_state_is_shown(rig, http):
    client = rig.client
    rig.publish("doomed", "steps: [{sleep: 1s}]")
    rig.publish("gated", "concurrency: {group: one, limit: 1}\nsteps: [{sleep: 1000d}]")
    nap = rig.node("sleep", duration="1000d")
    for name, fields in {
        "queued": shell("true", requires="gpu"),
        "withdrawn": shell("true", requires="gpu"),
        "running": nap,
        "held": nap | {"overlapPolicy": "buffer-one"},
        "instant": shell("true"),
        "broken": shell("printf '\\377\\0' >&2; exit 3"),
        "ended": shell("true", until="2027-01-04T01:30:00Z"),
        "orphan": {"kind": "graph", "target": "doomed", "version": 1},
        "crowded": {"kind": "graph", "target": "gated", "overlapPolicy": "allow"},
        "distant": shell("true", **{"from": "9998-12-30T00:00:00Z"}),
    }.items():
        client.schedules.create(name=name, cron="0 * * * *", timezone="Pacific/Kiritimati", **fields)

    def check(**expected):
        for schedule in client.schedules.list():
            text = words_of(http.get(f"/schedules/{schedule['id']}").raise_for_status())
            assert re.search(expected.pop(schedule["name"], "Settings"), text), text
            http.get(f"/schedules/{schedule['id']}/edit").raise_for_status()
        assert expected == {}

    check(instant="No tick is on record. The next is")
    rig.advance("2h10m")
    client.runs.cancel(client.runs.list(tags=["schedule:withdrawn"])[0]["id"])
    client.workflows.delete("doomed")
    rig.settle()
    check(
        queued="Queued", withdrawn="Cancelled", running="Overlap .* Running", held="Held", instant="Median 0s",
        broken="Failing: .* code 3", ended="Paused: ", orphan="Paused: .*doomed",
    )  # fmt: skip
    client.schedules.pause("instant")
    rig.advance("5h")
    rig.prune()
    check(instant="over the last 2 runs ")


def test_a_deletion_between_any_two_of_its_reads_is_no_fault(rig, http, monkeypatch):
    database = rig.system.database
    read, statuses = database.read, []
    for doomed_at in count(1):
        schedule = rig.client.schedules.create(**shell("true"), interval="1m")["id"]
        rig.advance("1m")
        reads = count(1)

        async def read_after_deleting(work, reads=reads, doomed_at=doomed_at, schedule=schedule):
            if next(reads) == doomed_at:
                await rig.system.write(lambda tx: commands.delete(tx, Schedules.of(tx).find(schedule)))
            return await read(work)

        with monkeypatch.context() as patch:
            patch.setattr(database, "read", read_after_deleting)
            statuses.append(http.get(f"/schedules/{schedule}").status_code)
        if next(reads) <= doomed_at:
            break
    assert set(statuses) == {404, 200}


def test_late_ticks_are_marked_and_failing_schedules_can_be_searched(rig, http):
    for name, nap in {"slow": "20m", "quick": "1m", "stuck": "1000d"}.items():
        rig.client.schedules.create(name=name, **rig.node("sleep", duration=nap), cron="0 * * * *", expectBy="10m")
    rig.advance("1h15m")

    assert "Late: no success by 2027-01-04T01:10:00Z" in words_of(http.get("/schedules/slow"))
    quick = words_of(http.get("/schedules/quick"))
    assert "Late:" not in quick
    assert "Last success 2027-01-04T01:01:00Z" in quick
    listed = http.get("/schedules", params={"state": "failing", "q": "stu"}).text
    assert re.findall(r'class="name"[^>]*>(\w+)', listed) == ["stuck"]
