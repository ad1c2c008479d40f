"""Writes 0001-live.json.xz: what release 0.1.0 had stored when it was killed in the middle of all kinds of work.

It was run once, in a checkout of that release (commit 9480ad3), with its Python and a Redis server:

    PYTHONPATH=. python PATH/TO/THIS/FILE

For each schedule store, the file holds the rows of every table and the keys in Redis, as 0.1.0 wrote them; what its
API showed of them; and what came of the work when 0.1.0 itself started again on those rows. Only the lease is edited,
to name no machine and to have run out. Tests import the parts that work with any release.
"""

import json
import lzma
import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import redis
from sqlalchemy import MetaData

from onbeat.server.config import Config
from tests.support.backends import REDIS, connect, throwaway_redis
from tests.support.rig import FakeClock, Rig

FIXTURE = Path(__file__).with_name("0001-live.json.xz")
KILLED_AT = "2027-01-04T03:10:00Z"
STUCK_ONCE = """'import time; time.sleep(600 if run["attempt"] == 1 else 0); return "again"'"""
WORKFLOWS = {
    "nap": "steps: [{sleep: 20m}, {code: return 'rested'}]",
    "slow-to-stop": "steps: [{sleep: 1h}, {if: always(), sleep: 2m}]",
}
ENDED = {
    "secret": """
        steps:
          - {id: small, run: echo "$T", env: {T: "${{ secrets.TOKEN }}"}}
          - {id: large, run: 'echo "$T"; seq 2000', env: {T: "${{ secrets.TOKEN }}"}}
          - {id: each, for_each: ["${{ secrets.TOKEN }}"], code: "return item[::-1]"}
          - sleep: 4h
          - code: |
              small, large = (steps[name]["output"]["stdout"] for name in ("small", "large"))
              return [small[::-1], large[:16][::-1], len(large), steps["each"]["output"]]
        """,
    "long log": """steps: [{code: "for n in range(30000): print(n % 7, 'é😀 and so on' * 4)"}]""",
    "lists": """
        steps:
          - {id: none, for_each: [], code: return item}
          - {id: plain, code: "return []"}
          - {id: large, for_each: [1, 2], code: "return str(item) * 5000"}
          - {id: skipped, if: "false", for_each: [1], code: return item}
        """,
    "failed item": """steps: [{for_each: [1, 2], code: "assert item == 1; return 'x' * 5000"}]""",
}
TIMED_OUT = "steps: [{workflow: slow-to-stop, timeout: 1m}]"
GROUPED = "{concurrency: {group: one}, steps: [{sleep: 5m}]}"
THROTTLED = "{throttle: {limit: 1, period: 50m, key: one}, steps: [{code: return 1}]}"
LIVE = {
    "queued": "steps: [{code: return 'at last', requires: gpu}]",
    "holding a group": GROUPED,
    "waiting in a group": GROUPED,
    "retry": """steps: [{code: 'assert run["attempt"] > 1; return 2', retries: {max: 1, delay: 4m}}]""",
    "sleep": "steps: [{sleep: 10m}]",
    "sleep within its timeout": "steps: [{sleep: 10m, timeout: 20m}]",
    "sleep past its timeout": "steps: [{sleep: 20m, timeout: 10m}]",
    "run with a timeout": "{timeout: 10m, steps: [{sleep: 20m}]}",
    "child": "steps: [{workflow: nap}]",
    "child past its timeout": "steps: [{workflow: nap, timeout: 10m}]",
    "half a for_each": """
        steps:
          - {id: each, for_each: [1, 2, 3, 4], max_parallel: 1, retries: {max: 1, delay: 4m},
             code: 'assert item != 3 or run["attempt"] > 1; return item * item'}
          - code: return steps["each"]["output"]
        """,
    "cleaning up": "steps: [{sleep: 1h}, {if: always(), sleep: 2m}, {if: always(), code: return 'tidy'}]",
    "cleaning up too long": "steps: [{if: always(), sleep: 1h}]",
}
EXECUTING = {
    "executing": f"steps: [{{code: {STUCK_ONCE}, retries: 1}}]",
    "executing its only attempt": f"steps: [{{code: {STUCK_ONCE}}}]",
    "executing a clean-up": f"steps: [{{if: always(), code: {STUCK_ONCE}}}]",
    "executing and cancelled": f"steps: [{{code: {STUCK_ONCE}}}, {{if: always(), code: return 'tidy'}}]",
}
CRONTAB = {"text": "0 5 * * * true\n0 6 * * * false\n", "timezone": "UTC", "user": "operator", "home": "/"}


def fill(rig):
    """Returns the ids of the runs, by what they are doing, and of the backfill."""
    client, ids = rig.client, {}

    def start(bodies):
        for name, body in bodies.items():
            ids[name] = client.runs.start(**rig.pipeline(body) | {"folder": None})["id"]

    def schedule(name, body="steps: [{code: return 1}]", **fields):
        client.schedules.create(name=name, kind="pipeline", body=body, **{"cron": "@hourly", **fields})

    client.secrets.set("TOKEN", "not-a-real-token")
    client.handlers.set("throttled", on="schedule.paused", kind="pipeline", body=THROTTLED)
    for name, body in WORKFLOWS.items():
        client.workflows.set(name, body=body, publish=True)
    client.workflows.set("gone", body=WORKFLOWS["nap"], publish=True)
    client.schedules.create(name="unusable", kind="graph", target="gone", cron="@daily")
    client.workflows.delete("gone")
    schedule("held", "steps: [{sleep: 100m}]", overlapPolicy="buffer-one")
    schedule("ended", until="2027-01-04T01:30:00Z")
    schedule("failures", "steps: [{run: exit 3}]", pauseAfterFailures=2)
    schedule("created-paused", enabled=False)
    schedule("backfilled", "steps: [{sleep: 3m}]", cron="@daily")
    for name in ("asked", "resumed"):
        schedule(name)
        client.schedules.pause(name, reason="for the move")
    client.schedules.import_crontab(**CRONTAB)
    start(ENDED)
    rig.advance("3h9m")
    client.schedules.resume("resumed")
    start({"child that timed out": TIMED_OUT})
    rig.advance("1m")
    (ids["throttled"],) = (run["id"] for run in client.runs.list(status="queued"))
    backfill = client.schedules.backfill("backfilled", "2027-01-01T00:00:00Z", "2027-01-03T12:00:00Z")["id"]
    start(LIVE)
    rig.settle()
    start(EXECUTING)
    rig.pump()
    for name in ("cleaning up", "cleaning up too long", "executing a clean-up"):
        client.runs.cancel(ids[name])
    rig.until(lambda: len(rig.system.loop.worker.executing) == len(EXECUTING))
    client.runs.cancel(ids["executing and cancelled"])
    start({"just submitted": "steps: [{code: return 'new'}]"})
    return ids, backfill


def work_of(client):
    schedules, runs = client.schedules.list(), client.runs.list(limit=None)
    return {
        "schedules": schedules,
        "ticks": [client.schedules.history(schedule["id"]) for schedule in schedules],
        "runs": [client.runs.get(run["id"]) for run in runs],
        "logs": [client.runs.logs(run["id"]) for run in runs],
    }


def shown(client, backfill):
    return work_of(client) | {"backfill": client.schedules.backfill_progress(backfill)}


def carry_on(rig, made):
    """Gives what came of the work, without what differs from one time to the next."""
    ids, backfill = made["ids"], made["backfill"]
    for instance in made["tables"]["onbeat_instances"]:  # the folder that it left proves it dead
        (rig.config.work_folder / "instances" / instance["id"] / "processes").mkdir(parents=True)
    rig.restart(provides=("polyglot", "gpu"))
    client = rig.client
    ids = ids | {"retried": client.runs.retry(ids["failed item"])["id"]}
    rig.advance("55m")

    def outcome(record):
        fields = {name: record.get(name) for name in ("status", "output", "error", "attempts")}
        return fields | {name: list(map(outcome, record.get(name) or ())) for name in ("steps", "items")}

    ticks = {each["id"]: rig.ticks(each["id"]) for each in client.schedules.list()}
    return {
        "runs": {name: outcome(client.runs.get(run_id)) for name, run_id in ids.items()},
        "ticks": {
            schedule: [[tick["scheduledAt"], tick["outcome"], tick["runStatus"]] for tick in found]
            for schedule, found in ticks.items()
        },
        "backfill": client.schedules.backfill_progress(backfill),
    }


def load(config, made):
    """Into a database of format 0001, and an empty schedule store."""
    load_rows(config.database_address, made["tables"])
    if config.schedule_store:
        _load_keys(config.schedule_store, made["keys"])


def load_rows(address, tables):
    with connect(address) as connection, connection.begin():
        (found := MetaData()).reflect(connection)
        for name, rows in tables.items():
            connection.execute(found.tables[name].delete())
            if rows:
                connection.execute(found.tables[name].insert(), rows)


def _load_keys(store, keys):
    with redis.Redis.from_url(REDIS) as server:
        for name, (kind, content) in keys.items():
            if kind == "hash":
                server.hset(_prefix(store) + name, mapping=content)
            else:
                server.zadd(_prefix(store) + name, content)


def _prefix(store):
    return "{" + store.partition("prefix=")[2] + "}:"


def _rows(address):
    with connect(address) as connection:
        (found := MetaData()).reflect(connection)
        tables = {name: connection.execute(table.select()).mappings().all() for name, table in found.tables.items()}
    tables["onbeat_instances"] = [{**row, "host": "old", "pid": 1, "seen_at": 0} for row in tables["onbeat_instances"]]
    return {name: list(map(dict, rows)) for name, rows in tables.items()}


def _keys(store):
    with redis.Redis.from_url(REDIS, decode_responses=True) as server:

        def read(key):
            kind = server.type(key)
            return kind, server.hgetall(key) if kind == "hash" else dict(server.zrange(key, 0, -1, withscores=True))

        return {key.removeprefix(_prefix(store)): read(key) for key in server.scan_iter(_prefix(store) + "*")}


def _die_before_commit(rig):
    """Redis has the resumed schedule as paused, with a note that the next writer must undo."""
    from onbeat.schedules import commands

    def die():
        raise InterruptedError

    def pause(desk):
        commands.pause(desk, desk.roster.find("resumed"), "never committed")
        desk.tx.before_commit.append(die)

    with suppress(InterruptedError):
        rig.embedded.call(rig.system.write(pause))


def _record(with_redis):
    with ExitStack() as stack:

        def config(**settings):
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            store = stack.enter_context(throwaway_redis()) if with_redis else None
            return Config(home, schedule_store=store, ticking=True, work="any", **settings)

        first = config()
        rig = Rig(first, first.home)
        ids, backfill = fill(rig)
        made = {"ids": ids, "backfill": backfill, "shown": shown(rig.client, backfill)}
        if with_redis:
            _die_before_commit(rig)
            made["keys"] = _keys(first.schedule_store)
            assert "note" in made["keys"]
        made |= {"tables": _rows(first.database_address), "key": (first.home / "secret.key").read_text().strip()}
        rig.close()

        second = config(secret_key=made["key"])
        Rig(second, second.home).close()
        load(second, made)
        rig = Rig(second, second.home, FakeClock(KILLED_AT))
        made["outcome"] = carry_on(rig, made)
        rig.close()
        return made


if __name__ == "__main__":
    os.environ["LOGNAME"] = "operator"
    FIXTURE.write_bytes(lzma.compress(json.dumps({"sql": _record(False), "redis": _record(True)}).encode()))
