"""Temporal's Python SDK, which fills its development server with schedules."""

import asyncio

from temporalio.client import Client, Schedule, ScheduleActionStartWorkflow, ScheduleSpec

from benchmarks.harness.checks import batches
from benchmarks.harness.window import far_cron


def store_daily(address, count):
    asyncio.run(_store_daily(address, count))


async def _store_daily(address, count):
    client = await Client.connect(address)

    def create(n):
        action = ScheduleActionStartWorkflow("body", id=f"run-{n}", task_queue="bench")
        spec = ScheduleSpec(cron_expressions=[far_cron(n).split(" ", 1)[1]])
        return client.create_schedule(f"job-{n}", Schedule(action, spec))

    for batch in batches(range(count), 20):
        await asyncio.gather(*map(create, batch))
    # The list catches up some time after the writes.
    while len([entry async for entry in await client.list_schedules() if entry.info]) < count:
        await asyncio.sleep(1)
