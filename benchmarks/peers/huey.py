"""Huey on SQLite. It stores results, but deletes a task when it is taken, and has no batch enqueue.

Tuned: WAL with fsync on; polling every 5 ms with no back-off; and worker threads in the submitter's process, which
share one connection and so never sleep on SQLite's lock. The callers of `singles` are threads there too. The
caller of `trip` looks for its result every millisecond, instead of after 50 ms and then ever less often. A trip is
mostly the workers' wait for their next poll: polling every millisecond makes it about a quarter as long.
"""

import itertools
import time

from huey import SqliteHuey

from benchmarks.harness import callers
from benchmarks.harness.checks import require_once, wait_for


def _start(address):
    """The queue, its task, and the list in which that notes each start."""
    huey, starts = SqliteHuey(filename=address.removeprefix("sqlite:///"), fsync=True, cache_mb=64), []
    huey.storage.sql("PRAGMA fullfsync=ON")

    @huey.task()
    def body(key, step, _previous=None):
        starts.append((key, step))
        return time.time()

    huey.create_consumer(workers=2, periodic=False, initial_delay=0.005, max_delay=0.005, backoff=1).start()
    return huey, body, starts


def runs(address, count, steps):
    huey, body, starts = _start(address)

    def complete(count):
        starts.clear()
        huey.storage.flush_results()
        began = time.perf_counter()
        for key in range(count):
            pipeline = body.s(key, 0)
            for step in range(1, steps):
                pipeline.then(body, key, step)
            huey.enqueue(pipeline)
        wait_for(lambda: len(starts) >= count * steps and huey.result_count() >= count * steps, "the results")
        seconds = time.perf_counter() - began
        require_once(starts, count * steps)
        return seconds

    complete(10)
    return complete(count)


def singles(address, seconds):
    (huey, body, starts), keys, submitted = _start(address), itertools.count(), []

    def await_results(results):
        submitted.extend(results)
        wait_for(lambda: len(starts) >= len(submitted) and huey.result_count() >= len(submitted), "the results")

    rate = callers.singles(lambda: body(next(keys), 0), await_results, seconds)
    require_once(starts, len(submitted))
    return rate


def trip(address, seconds):
    (_, body, starts), keys = _start(address), itertools.count()

    def submit_and_wait():
        result = body(next(keys), 0)
        wait_for(lambda: result.get(preserve=True), "a result", every=0.001)  # deleting it would take a commit

    milliseconds = callers.trip(submit_and_wait, seconds)
    require_once(starts, next(keys))
    return milliseconds
