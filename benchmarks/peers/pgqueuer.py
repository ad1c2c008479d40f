"""PgQueuer, a bare queue on PostgreSQL. It logs each job's changes of state, but stores no result.

Tuned: asyncpg on uvloop; jobs enqueued 1,000 to a statement on a connection of their own, and taken 500 at a time
instead of 10.
"""

import asyncio
import time

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from benchmarks.harness.checks import batches, require, require_once


def runs(address, count, steps):
    require(steps == 1, "PgQueuer has no chains")
    return uvloop.run(asyncio.wait_for(_runs(address, count), 120))


async def _runs(address, count):
    producer, consumer = [Queries(AsyncpgDriver(await asyncpg.connect(address))) for _ in range(2)]
    await producer.install()
    manager, starts = QueueManager(consumer), []

    @manager.entrypoint("body")
    async def body(job):
        starts.append((job.id, time.time()))

    async def complete(count):
        starts.clear()
        began = time.perf_counter()
        for batch in batches(range(count)):
            await producer.enqueue(["body"] * len(batch), [None] * len(batch), [0] * len(batch))
        while len(starts) < count or await producer.queue_size():
            await asyncio.sleep(0.005)
        seconds = time.perf_counter() - began
        require_once([key for key, _ in starts], count)
        return seconds

    working = asyncio.create_task(manager.run(batch_size=500))
    await complete(10)
    seconds = await complete(count)
    manager.shutdown.set()
    await working
    return seconds
