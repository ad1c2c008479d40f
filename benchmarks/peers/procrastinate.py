"""Procrastinate, on PostgreSQL. It keeps every job and its events, but stores no result.

Tuned: async bodies on uvloop; 20 jobs at once instead of 1, with a connection for each; jobs deferred 1,000 to a
statement; and polling every 100 ms behind LISTEN/NOTIFY.
"""

import asyncio
import time
from contextlib import asynccontextmanager, suppress

import uvloop
from procrastinate import App, PsycopgConnector

from benchmarks.harness.checks import batches, require, require_once
from benchmarks.harness.window import WARM_UP, Window

_CONCURRENCY = 20


def _app(address):
    connector = PsycopgConnector(conninfo=address, min_size=_CONCURRENCY + 2, max_size=_CONCURRENCY + 2)
    # By default a new worker would begin with ticks from the past ten minutes.
    return App(connector=connector, periodic_defaults={"max_delay": 20})


@asynccontextmanager
async def _working(app):
    async with app.open_async():
        await app.schema_manager.apply_schema_async()
        worker = asyncio.create_task(
            app.run_worker_async(
                concurrency=_CONCURRENCY, fetch_job_polling_interval=0.1, install_signal_handlers=False
            )
        )
        yield
        worker.cancel()
        with suppress(asyncio.CancelledError):
            await worker


def runs(address, count, steps):
    require(steps == 1, "Procrastinate has no chains")
    app, starts = _app(address), []

    @app.task(name="body")
    async def body(key):
        starts.append((key, time.time()))

    async def complete(count):
        starts.clear()
        began = time.perf_counter()
        for batch in batches(range(count)):
            await body.batch_defer_async(*({"key": key} for key in batch))
        while len(starts) < count or list(await app.job_manager.list_jobs_async(status="doing")):
            await asyncio.sleep(0.005)
        seconds = time.perf_counter() - began
        require_once([key for key, _ in starts], count)
        return seconds

    async def measure():
        async with _working(app):
            await complete(10)
            return await complete(count)

    return uvloop.run(asyncio.wait_for(measure(), 120))


def fire(address, count, ticks, slack):
    app, starts, window = _app(address), [], Window(slack * (2 + 0.001 * count), ticks)

    @app.task(name="body")
    async def body(timestamp, key):
        if key != WARM_UP:
            starts.append((key, timestamp, time.time()))

    for key, cron in (dict.fromkeys(range(count), window.cron) | {WARM_UP: window.warm_up_cron}).items():
        second, rest = cron.split(" ", 1)
        app.periodic(cron=f"{rest} {second}", periodic_id=str(key), task_kwargs={"key": key})(body)

    async def measure():
        async with _working(app):
            window.ready()
            await asyncio.to_thread(window.await_starts, starts, count)
            return window.figures(starts, count)

    return uvloop.run(measure())
