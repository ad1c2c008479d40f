"""Huey on SQLite. It stores results, but deletes a task when it is taken, and has no batch enqueue.

Tuned: WAL with fsync on; polling every 5 ms with no back-off; and worker threads in the submitter's process, which
share one connection and so never sleep on SQLite's lock.
"""

import time

from huey import SqliteHuey

from benchmarks.harness.checks import require_once, wait_for


def runs(address, count, steps):
    huey, starts = SqliteHuey(filename=address.removeprefix("sqlite:///"), fsync=True, cache_mb=64), []
    huey.storage.sql("PRAGMA fullfsync=ON")

    @huey.task()
    def body(key, step, _previous=None):
        starts.append((key, step))
        return time.time()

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

    huey.create_consumer(workers=2, periodic=False, initial_delay=0.005, max_delay=0.005, backoff=1).start()
    complete(10)
    return complete(count)
