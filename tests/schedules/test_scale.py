"""Costs that must not grow with history or with the number of schedules, counted and never timed."""

import asyncio
import gc
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from unittest.mock import patch

from sqlalchemy import Engine, event

from onbeat.sdk.collect import collect
from onbeat.server.apply import apply
from onbeat.storage.backends.sqlite import Sqlite
from onbeat.storage.transaction import Tx
from tests.schedules.helpers import NAP, at, create, outcomes

GROWING = ("onbeat_runs", "onbeat_ticks", "onbeat_tags", "onbeat_ended_steps", "onbeat_late_successes")


@contextmanager
def statements():
    seen = []

    def note(_connection, _cursor, statement, parameters, _context, _many):
        seen.append((statement, parameters))

    def execute(backend, connection, commands):
        seen.extend((command.sql, command.parameters) for command in commands)
        real_execute(backend, connection, commands)

    real_execute = Sqlite.execute
    event.listen(Engine, "before_cursor_execute", note)
    try:
        with patch.object(Sqlite, "execute", execute):
            yield seen
    finally:
        event.remove(Engine, "before_cursor_execute", note)


def add_history(database, schedule, copies):
    """Copies of the schedule's first run and tick, with earlier ids and deadlines."""
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {copies})"
    run_id = "printf('run-00%07d', i) || schedule_id"
    for table, changes in {"onbeat_runs": {"id": run_id}, "onbeat_ticks": {"run_id": run_id}}.items():
        names = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
        values = ", ".join({"scheduled_at": "i", **changes}.get(name, name) for name in names)
        first = f"SELECT * FROM {table} WHERE schedule_id = ? ORDER BY scheduled_at LIMIT 1"
        database.execute(f"{numbers} INSERT INTO {table} SELECT {values} FROM n, ({first})", [schedule])
    database.commit()


def instructions(database, queries):
    """The work that SQLite does for each query."""
    counts = []

    def tally():
        counts[-1] += 1

    database.set_progress_handler(tally, 1)
    for statement, parameters in queries:
        counts.append(0)
        database.execute(statement, parameters).fetchall()
    database.set_progress_handler(None, 1)
    return counts


def test_history_slows_neither_lists_nor_the_overlap_check_nor_the_watermark(sqlite_rig):
    rig = sqlite_rig
    rig.publish("job", "output: ${{ schedule.previous.run_id }}" + NAP)
    scopes = {"schedule": "90s", "target": "91s"}
    schedules = [create(rig, kind="graph", target="job", input={"nap": scopes[s]}, overlapScope=s) for s in scopes]
    rig.advance("30m")
    with statements() as seen:
        rig.advance("2m")
        rig.client.schedules.list()
        rig.client.schedules.history(schedules[0], limit=5)
        rig.client.runs.list(limit=5)
        rig.client.runs.list(tags=[f"schedule:{schedules[0]}"], limit=5)
        rig.client.schedules.backfill(schedules[0], at("2m"), at("2m"))
        rig.client.status()
    queries = [each for each in seen if each[0].startswith("SELECT") and any(table in each[0] for table in GROWING)]
    assert outcomes(rig, schedules[1])[-2:] == ["triggered", "overlap"]

    with closing(sqlite3.connect(rig.config.home / "onbeat.db")) as database:
        before = instructions(database, queries)
        for schedule in schedules:
            add_history(database, schedule, 10_000)
        after = instructions(database, queries)

    assert len(rig.client.runs.list(tags=[f"schedule:{schedules[0]}"], limit=200)) == 200
    assert len(queries) > 10
    assert [query for (query, _), few, many in zip(queries, before, after, strict=True) if many > few + 200] == []


def lines_executed(work):
    lines, outer = count(), sys.gettrace()

    def trace(_frame, _event, _argument):
        next(lines)
        return trace

    sys.settrace(trace)
    threading.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(outer)
        threading.settrace(outer)
    return next(lines)


class OnThisThread:
    """Where lines can be counted."""

    def __init__(self, database):
        self._database = database

    async def write(self, work, actor="test"):
        return self._database.transact(work, actor)

    read = write


def test_each_further_schedule_costs_apply_the_same(sqlite_rig):
    rig, path = sqlite_rig, sqlite_rig.folder / "job.yaml"

    def apply_entries(number, every):
        entry = "{name: s%d, every: %s, input: {nap: 1h}, overlap_scope: schedule}"
        path.write_text(f"schedules: [{', '.join(entry % (n, every) for n in range(number))}]{NAP}")
        asyncio.run(apply(OnThisThread(rig.system.database), collect([path]), "test"))

    def add_retime_and_remove(number):
        apply_entries(number, "1m")
        rig.clock.advance(60_000)
        apply_entries(number, "2m")  # each is due, so its tick is decided first
        apply_entries(0, "2m")

    cost = {number: lines_executed(partial(add_retime_and_remove, number)) for number in (1, 10, 40, 400)}
    assert len(rig.client.runs.list(limit=None)) == sum(cost)
    assert (cost[400] - cost[40]) / 360 < 1.03 * (cost[40] - cost[10]) / 30


def test_a_turn_that_ticked_is_freed(sqlite_rig):
    def turns_in_memory():
        gc.collect()
        return sum(isinstance(each, Tx) for each in gc.get_objects())

    create(sqlite_rig)
    before = turns_in_memory()
    sqlite_rig.advance("30m")

    assert turns_in_memory() - before < 5
