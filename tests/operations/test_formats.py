"""What users stored with any release opens whole. The files in formats/ never change once released."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.stores import upgrade
from onbeat.server.backup import restore
from onbeat.server.config import Config
from onbeat.storage.migrate import FORMAT
from tests.operations.formats.make import snapshot
from tests.operations.formats.make_live import KILLED_AT, carry_on, load, shown
from tests.support.backends import throwaway_redis
from tests.support.first_format import create_tables, recorded
from tests.support.rig import FakeClock

BACKUPS = sorted((Path(__file__).parent / "formats").glob("*.onbeat"))


def assert_holds(found, expected):
    """Later releases may add fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == expected


def test_the_current_format_has_a_fixture():
    assert BACKUPS[-1].stem == FORMAT


@pytest.mark.parametrize("backup", BACKUPS, ids=lambda path: path.stem)
def test_an_earlier_database_shows_all_it_held_and_carries_on(backup, tmp_path, make_rig):
    restore(Config(home=tmp_path / "home"), backup)
    rig = make_rig(clock=FakeClock("2027-01-04T03:10:00Z"))

    assert_holds(snapshot(rig.client), json.loads(backup.with_suffix(".json").read_text()))

    hourly = rig.client.schedules.get("hourly")
    assert hourly in rig.client.schedules.list(search=rig.client.schedules.preview("hourly")["description"])
    sleeping, held = rig.ticks("hourly")[1:]
    assert (sleeping["runStatus"], held["outcome"]) == ("running", "held")
    rig.client.maintenance(False)
    rig.advance("55m")
    assert rig.client.runs.get(sleeping["runId"])["output"] == ["eu", [1, 4, 9], "nekot-laer-a-ton", 2]
    assert rig.ticks("hourly")[2]["outcome"] == "triggered"


@pytest.fixture
def killed(blank, tmp_path, monkeypatch):
    """Gives the settings of an installation in which 0.1.0 was killed, and what is recorded about it."""
    monkeypatch.setattr(upgrade, "PAGE", 3)

    def install(store):
        made = recorded(store)
        settings = {
            "home": tmp_path / "home",
            "database": blank,
            "secret_key": made["key"],
            "schedule_store": stack.enter_context(throwaway_redis()) if store == "redis" else None,
        }
        create_tables(blank)
        load(Config(**settings), made)
        return settings, made

    with ExitStack() as stack:
        yield install


def pause_causes(rig):
    names = {each["id"]: each["name"] for each in rig.client.schedules.list()}
    states = rig.system.database.transact(lambda tx: ScheduleStates.of(tx).load(names))
    return {names[key]: state.pause_cause for key, state in states.items() if state.pause_cause}


CAUSES = {cause: cause for cause in ("asked", "ended", "failures", "unusable")}
CAUSES |= {"created-paused": "asked", "true": "imported", "false": "imported"}


@pytest.mark.parametrize(
    ("blank", "store"),
    [("sqlite", "sql"), ("postgres", "sql"), ("mysql", "sql"), ("sqlite", "redis")],
    indirect=["blank"],
)
def test_work_that_the_first_release_left_ends_as_it_would_have_there(store, killed, make_rig):
    settings, made = killed(store)
    rig = make_rig(clock=FakeClock(KILLED_AT), **settings)

    assert_holds(shown(rig.client, made["backfill"]), made["shown"])
    assert pause_causes(rig) == CAUSES

    outcome = carry_on(rig, made)
    # An item that fails now is also named by its value.
    assert_holds(json.loads(json.dumps(outcome).replace("failed; item 1 (2):", "failed; item 1:")), made["outcome"])
    assert {run["status"] for run in outcome["runs"].values()} == {"succeeded", "failed", "cancelled"}


@pytest.mark.parametrize("blank", ["sqlite"], indirect=True)
def test_a_process_without_the_schedule_store_leaves_its_schedules_to_one_with_it(killed, make_rig):
    settings, _ = killed("redis")
    make_rig(**settings | {"schedule_store": None}, ticking=False, work="none")
    assert pause_causes(make_rig(**settings, ticking=False, work="none")) == CAUSES
