"""DBOS, which like onbeat keeps a record of every run and step.

Tuned: WAL on SQLite; a queue polled every 10 ms instead of every second (left alone when idle, where polling is the
cost); and runs enqueued a batch to a transaction. Its polling of the schedule table, every second for its first
minute, is ended once the schedules are loaded, as it would be in a server that has been up for a while.

One at a time, runs skip the queue, which is slower: callers are threads that start each workflow in their own process,
and get its result from memory. The pool has 40 connections instead of 20.
"""

import itertools
import time

from dbos import DBOS, DBOSClient, _scheduler
from sqlalchemy import create_engine

from benchmarks.harness import callers
from benchmarks.harness.checks import batches, require_once, wait_for
from benchmarks.harness.window import WARM_UP, Window, far_cron
from benchmarks.peers.durable import use_wal_and_fsync

_QUEUE = "bench"
_starts = []


@DBOS.step()
def body(key, position):
    _starts.append((key, position, started := time.time()))
    return started


@DBOS.workflow(name="chain")
def chain(key, steps):
    return [body(key, step) for step in range(steps)][-1]


@DBOS.workflow()
def tick(deadline, key):
    """The workflow is the body: a step inside it would only add to the lag."""
    started = time.time()
    if key != WARM_UP:
        _starts.append((key, deadline.timestamp(), started))
    return started


def _launch(address, polling=0.01, concurrency=None, **config):
    use_wal_and_fsync()
    DBOS(config={"name": "bench", "system_database_url": address, "log_level": "WARNING", **config})
    DBOS.launch()
    DBOS.register_queue(_QUEUE, polling_interval_sec=polling, worker_concurrency=concurrency)


def _apply(crons):
    DBOS.apply_schedules(
        [
            {"schedule_name": str(key), "workflow_fn": tick, "schedule": cron, "context": key, "queue_name": _QUEUE}
            for key, cron in crons.items()
        ]
    )


def _end_fast_polling():
    time.sleep(1.2)
    _scheduler._STARTUP_FAST_POLL_INTERVAL_SEC = 30  # its usual interval


def fire(address, count, ticks, slack):
    _launch(address)
    window = Window(slack * (1.7 + 0.003 * count), ticks)
    _apply(dict.fromkeys(range(count), window.cron) | {WARM_UP: window.warm_up_cron})
    _end_fast_polling()
    window.ready()
    window.await_starts(_starts, count)
    return window.figures(_starts, count)


def runs(address, count, steps):
    # Many chains at once only fight over SQLite's lock. One-step runs are faster with no limit.
    _launch(address, concurrency=4 if steps > 1 else None)
    client = DBOSClient(system_database_url=address)
    engine = create_engine(address.replace("postgresql:", "postgresql+psycopg:"))

    def complete(count):
        _starts.clear()
        began = time.perf_counter()
        for batch in batches(range(count), 100):  # small, so that work starts while the rest is enqueued
            with engine.begin() as connection:
                for key in batch:
                    client.enqueue_in_transaction(
                        connection, {"workflow_name": "chain", "queue_name": _QUEUE}, key, steps
                    )
        wait_for(lambda: len(_starts) >= count * steps, "the bodies")
        wait_for(lambda: not DBOS.list_workflows(status=["ENQUEUED", "PENDING"], limit=1), "the results")
        seconds = time.perf_counter() - began
        require_once([start[:2] for start in _starts], count * steps)
        return seconds

    complete(10)
    return complete(count)


def singles(address, seconds):
    _launch(address, polling=1, sys_db_pool_size=40)
    keys = itertools.count()

    def await_results(handles):
        for handle in handles:
            handle.get_result()

    rate = callers.singles(lambda: DBOS.start_workflow(chain, next(keys), 1), await_results, seconds)
    require_once([start[:2] for start in _starts], next(keys))
    return rate


def trip(address, seconds):
    _launch(address, polling=1)
    keys = itertools.count()
    milliseconds = callers.trip(lambda: DBOS.start_workflow(chain, next(keys), 1).get_result(), seconds)
    require_once([start[:2] for start in _starts], next(keys))
    return milliseconds


def store_daily(address, count):
    _launch(address)
    _apply({n: far_cron(n) for n in range(count)})


def idle(address):
    _launch(address, polling=1)
    _end_fast_polling()
