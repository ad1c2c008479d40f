"""Applies and imports that take many turns, and what may happen between their planning and their turns."""

import asyncio
from collections import Counter
from unittest.mock import patch

import pytest

from onbeat.core.errors import Conflict, Invalid, Unavailable
from onbeat.schedules.sources import plans
from onbeat.schedules.sources.crontab_import import import_crontab
from onbeat.sdk.collect import collect
from onbeat.server.apply import apply
from onbeat.storage.transaction import Tx

STEPS = "steps: [run: 'true']\n"
SCHEMA = "input_schema: {type: object, properties: {n: {type: integer}}}\n"


def write_files(rig, files, entries=10, every="1h"):
    for number in range(files):
        schedules = ", ".join(f"{{name: s{entry}, every: {every}}}" for entry in range(entries))
        (rig.folder / f"job{number:03}.yaml").write_text(f"schedules: [{schedules}]\n{STEPS}")


def crontab(lines):
    text = "".join(f"0 1 * * * report {number}\n" for number in range(lines))
    return {"text": text, "timezone": "UTC", "user": "ada", "home": "/app"}


def schedules_by_target(rig):
    return Counter(schedule["target"] for schedule in rig.client.schedules.list(limit=None))


class Turns:
    """The rig's storage. It counts the round trips of each turn, and calls `before[n]` ahead of turn n."""

    def __init__(self, rig, before=None):
        self.round_trips = []
        self.read = rig.system.read
        self._rig, self._before = rig, before or {}

    async def write(self, work, actor):
        if act := self._before.get(len(self.round_trips)):
            await asyncio.to_thread(act)
        with patch.object(Tx, "send", autospec=True, side_effect=Tx.send) as send:
            result = await self._rig.system.write(work, actor)
        self.round_trips.append(send.call_count)
        return result

    def apply(self, **options):
        return self._rig.embedded.call(
            apply(self, {**collect([self._rig.folder], may_be_gone=True), **options}, "test")
        )

    def import_crontab(self, request):
        return self._rig.embedded.call(import_crontab(self, request, "test"))


def test_a_large_apply_takes_short_turns_of_whole_files(rig):
    seen = []
    for every, action in (("1h", "added"), ("2h", "updated")):
        write_files(rig, 40, every=every)
        turns = Turns(rig, {1: lambda: seen.append(schedules_by_target(rig))})
        assert Counter(change["action"] for change in turns.apply()["changes"]) == {action: 440}
        assert len(turns.round_trips) == 3
        assert max(turns.round_trips) <= 13
    assert (len(seen[0]), set(seen[0].values())) == (16, {10})
    assert len({schedule["name"] for schedule in rig.client.schedules.list(limit=None)}) == 400
    assert rig.client.workflows.get("job039")["version"] == 2

    unchanged = Turns(rig)
    unchanged.apply()
    assert unchanged.round_trips == []

    for path in rig.folder.glob("job*.yaml"):
        path.unlink()
    pruning = Turns(rig)
    assert Counter(change["action"] for change in pruning.apply(prune=True)["changes"]) == {"removed": 440}
    assert max(pruning.round_trips) <= 30
    assert not (rig.client.workflows.list() or schedules_by_target(rig))


def test_a_large_import_takes_short_turns_and_one_bad_line_refuses_it_all(sqlite_rig):
    rig, request = sqlite_rig, crontab(300)
    with pytest.raises(Invalid, match="301"):
        rig.client.schedules.import_crontab(**request | {"text": request["text"] + "0 25 * * * never\n"})
    assert not schedules_by_target(rig)

    turns = Turns(
        rig, {2: lambda: rig.client.schedules.create(**rig.node("shell", run="true"), name="report-300", interval="1h")}
    )
    jobs = turns.import_crontab(request)["jobs"]
    assert len(turns.round_trips) == 3
    assert max(turns.round_trips) <= 8
    assert rig.client.schedules.get(jobs[-1]["id"])["name"] == jobs[-1]["name"] == "report-300-2"
    assert [each["enabled"] for each in rig.client.schedules.resume(tag="crontab")] == [True] * 300


def test_a_refusal_of_the_last_file_stores_nothing_and_a_dry_run_takes_no_turn(sqlite_rig):
    rig, turns = sqlite_rig, Turns(sqlite_rig)
    write_files(rig, 40)
    planned = turns.apply(dryRun=True)
    rig.publish("last", STEPS)
    rig.client.schedules.create(kind="graph", target="last", interval="1h", input={"n": "one"})
    (rig.folder / "last.yaml").write_text(SCHEMA + STEPS)
    with pytest.raises(Conflict, match="would reject the input"):
        turns.apply()
    assert turns.round_trips == []
    (rig.folder / "last.yaml").unlink()
    assert turns.apply() == planned


@pytest.mark.parametrize("how", ["create", "update"])
def test_an_input_that_is_stored_after_the_planning_is_checked_too(sqlite_rig, how):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    rig.publish("job", STEPS)
    schedules.create(kind="graph", target="job", interval="1h", name="own")
    (rig.folder / "job.yaml").write_text(SCHEMA + STEPS)
    meanwhile = {
        "create": lambda: schedules.create(kind="graph", target="job", interval="1h", input={"n": "one"}),
        "update": lambda: schedules.update("own", input={"n": "one"}),
    }
    with pytest.raises(Conflict, match="would reject the input"):
        Turns(rig, {0: meanwhile[how]}).apply()
    assert rig.client.workflows.get("job")["version"] == 1


def test_a_plan_that_another_apply_overtook_is_made_again(sqlite_rig):
    rig = sqlite_rig
    write_files(rig, 2)
    applied = Turns(rig, {0: lambda: rig.client.apply(rig.folder / "job000.yaml")}).apply()
    assert Counter(change["action"] for change in applied["changes"]) == {"unchanged": 11, "added": 11}
    assert schedules_by_target(rig) == {"job000": 10, "job001": 10}


def test_two_large_applies_at_once_add_each_schedule_once(sqlite_rig):
    rig = sqlite_rig
    write_files(rig, 40)

    async def both():
        return await asyncio.gather(*(apply(rig.system, collect([rig.folder]), "test") for _ in range(2)))

    actions = sorted(tuple({change["action"] for change in each["changes"]}) for each in rig.embedded.call(both()))
    assert actions == [("added",), ("unchanged",)]
    assert schedules_by_target(rig).total() == 400


def test_an_apply_that_stalls_says_so_and_the_next_one_stores_the_rest(sqlite_rig, monkeypatch):
    rig = sqlite_rig
    monkeypatch.setattr(plans, "ABANDONED_SECONDS", 0)
    write_files(rig, 40)
    with pytest.raises(Unavailable, match="only a part was stored"):
        Turns(rig, {1: lambda: rig.client.apply(rig.folder)}).apply()
    assert schedules_by_target(rig).total() == 400


def test_a_name_that_a_later_file_gives_up_is_free_for_an_earlier_one(sqlite_rig):
    rig, entry = sqlite_rig, "schedules: [{name: nightly, every: 1d}]\n"
    (rig.folder / "z.yaml").write_text(entry + STEPS)
    rig.client.apply(rig.folder)
    (rig.folder / "z.yaml").unlink()
    (rig.folder / "a.yaml").write_text(entry + "steps: [run: 'false']")
    write_files(rig, 40)
    rig.client.apply(rig.folder, prune=True)
    assert rig.client.schedules.get("nightly")["target"] == "a"
