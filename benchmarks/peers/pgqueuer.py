"""PgQueuer, a bare queue on PostgreSQL. It logs each job's changes of state, but stores no result.

Tuned: asyncpg on uvloop; jobs enqueued 1,000 to a statement on a connection of their own, and taken 500 at a time
instead of 10. It is asynchronous, so the callers of `singles` are tasks rather than threads, with a connection each.
"""

import asyncio
import time
from contextlib import asynccontextmanager

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from benchmarks.harness.callers import CALLERS, WARM_UP_SECONDS
from benchmarks.harness.checks import batches, require, require_once


async def _connect(address):
    return Queries(AsyncpgDriver(await asyncpg.connect(address)))


@asynccontextmanager
async def _working(address):
    """Gives `timed(enqueuing)`: how many jobs that coroutine enqueued, and the seconds until all have finished."""
    observer, starts = await _connect(address), []
    await observer.install()
    manager = QueueManager(await _connect(address))

    @manager.entrypoint("body")
    async def body(job):
        starts.append((job.id, time.time()))

    async def timed(enqueuing):
        starts.clear()
        began = time.perf_counter()
        count = await enqueuing
        while len(starts) < count or await observer.queue_size():
            await asyncio.sleep(0.005)
        seconds = time.perf_counter() - began
        require_once([key for key, _ in starts], count)
        return count, seconds

    async with asyncio.timeout(120):
        working = asyncio.create_task(manager.run(batch_size=500))
        yield timed
        manager.shutdown.set()
        await working


def runs(address, count, steps):
    require(steps == 1, "PgQueuer has no chains")

    async def enqueue(producer, count):
        for batch in batches(range(count)):
            await producer.enqueue(["body"] * len(batch), [None] * len(batch), [0] * len(batch))
        return count

    async def measure():
        async with _working(address) as timed:
            producer = await _connect(address)
            await timed(enqueue(producer, 10))
            return (await timed(enqueue(producer, count)))[1]

    return uvloop.run(measure())


def singles(address, seconds):
    async def call(producer, until):
        count = 0
        while time.monotonic() < until:
            count += len(await producer.enqueue("body", None))
        return count

    async def enqueue(producers, seconds):
        return sum(await asyncio.gather(*(call(producer, time.monotonic() + seconds) for producer in producers)))

    async def measure():
        async with _working(address) as timed:
            producers = [await _connect(address) for _ in range(CALLERS)]
            await timed(enqueue(producers, WARM_UP_SECONDS))
            count, taken = await timed(enqueue(producers, seconds))
            return count / taken

    return uvloop.run(measure())
