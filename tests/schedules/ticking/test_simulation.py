"""Months of a random life on two tickers, checked against plain arithmetic and brute force.

For a longer search: ONBEAT_TEST_SEEDS=200 pytest tests/schedules/ticking/test_simulation.py
"""

import os
import random
from contextlib import ExitStack, closing

import pytest

from onbeat.core.clock import DAY
from tests.schedules.ticking.calendar_simulation import OFFSET, CalendarSimulation
from tests.schedules.ticking.simulation import Simulation
from tests.support.backends import connect
from tests.support.commits import Commits
from tests.support.delay_proxy import delayed

SEEDS = int(os.environ.get("ONBEAT_TEST_SEEDS", "1"))


@pytest.fixture
def far_away():
    """Gives the address of a database through the delay proxy, which outlives the rigs."""
    with ExitStack() as stack:
        yield lambda address: address and stack.enter_context(delayed(address, 1))


@pytest.fixture
def simulate(far_away, rig, make_rig, monkeypatch, request):
    """It lives `days` on SQLite, and a fifth of that where it is slower."""

    def simulate(kind, days):
        config = rig.config
        second = make_rig(clock=rig.clock, database=far_away(config.database), schedule_store=config.schedule_store)
        with closing(connect(config.database_address)) as observer:
            simulation = kind(request.node.callspec.id, [rig, second], Commits(monkeypatch), observer)
            simulation.go_on_for((days // 5 if config.database or config.schedule_store else days) * DAY)
            simulation.wind_down()

        ticks = [tick for schedule in simulation.schedules.values() for tick in simulation.check_history(schedule)]
        tick_runs = [run for run in rig.client.runs.list(limit=None) if "trigger:manual" not in run["tags"]]
        assert len(tick_runs) == sum(tick["outcome"] == "triggered" for tick in ticks) > 0

    return simulate


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_deadline_is_accounted_for_once(simulate, monkeypatch, seed):
    monkeypatch.setattr("secrets.randbelow", random.Random(seed).randrange)  # the jitter
    simulate(Simulation, 75)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("rig", ["sqlite", "redis"], indirect=True)
def test_so_it_is_with_calendars_rules_and_skips(simulate, rig, monkeypatch, seed):
    monkeypatch.setattr("secrets.randbelow", lambda _range: OFFSET)
    rig.jump("66d")  # to just before the clock changes of March and April, and Easter
    simulate(CalendarSimulation, 80)
