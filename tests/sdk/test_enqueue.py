"""Starting signals from an application, on the fixture that applications use."""

import asyncio
import inspect
import os
import subprocess
import sys
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from onbeat import AsyncClient, Client, JobFailed
from onbeat.core.errors import Invalid, NotFound
from tests.sdk.shop_jobs import Line, Receipt, Size, app, bill, divide, hand_on


def test_jobs_get_real_types_wait_their_time_and_report_how_they_ended(shop):
    order, at = UUID(int=7), datetime(2030, 3, 1, 9, 30, 0, 250, UTC)
    lines = [Line(Decimal("0.10"), Size.LARGE, [Line(Decimal("0.20"))]), Line(Decimal(1))]
    job = bill.enqueue(order, lines, at, within=timedelta(days=2), cutoff=time(17))
    assert job.result(timeout=30) == bill(order, lines, at, within=timedelta(days=2), cutoff=time(17))
    assert job.result() == Receipt(order, {at.date(): Decimal("1.30")}, set(Size), at.replace(day=3, hour=17))
    assert inspect.iscoroutinefunction(divide)

    later = divide.options(delay="3d", idempotency_key="é 1").options(tags=["a"], priority="high")
    reminder, dropped = later.enqueue(6, by=4), divide.options(at=shop.now + timedelta(days=1)).enqueue(1)
    assert later.enqueue(by=4, number=6).id == reminder.id
    dropped.cancel()
    shop.advance(timedelta(days=3, seconds=-1))
    with pytest.raises(TimeoutError, match="still queued"):
        reminder.result(timeout=30)
    shop.advance("1s")
    assert reminder.result() == 1.5
    assert (run := app.client.runs.get(reminder.id))["tags"] == ["a"]
    assert run["priority"] == "high"
    for job, status, cause in ((dropped, "cancelled", "cancelled by"), (divide.enqueue(1, 0), "failed", "by zero")):
        with pytest.raises(JobFailed, match=cause) as failure:
            job.result()
        assert (failure.value.code, failure.value.runs) == (status, [job.id])

    assert Client().runs.wait(hand_on.enqueue(5).result())["output"] == 2.5
    with pytest.raises(Invalid, match=r"input\.order"):
        app.client.runs.start(kind="signal", target="bill", input={"order": "x", "lines": [], "at": at, "within": 1})


def test_async_applications_and_forks_share_nothing_that_they_must_not(shop):
    async def listen(events):
        return [name async for name, _ in events]

    async def application():
        jobs = await asyncio.gather(*(divide.enqueue_async(number, by=2) for number in range(50)))
        assert [await job.result() for job in jobs[::7]] == [number / 2 for number in range(0, 50, 7)]
        await (late := await divide.options(delay=timedelta(hours=1)).enqueue_async(1)).cancel()
        async with AsyncClient() as client:
            assert (await client.runs.get(late.id))["status"] == "cancelled"
            assert (await listen(client.runs.follow(late.id)))[-1] == "end"
            large = await client.runs.start(kind="pipeline", body="steps: [{sleep: 1s}]", input={"a": "x" * 900_000})
            assert len(large["input"]["a"]) == 900_000
            assert (await client.apply(inspect.getfile(bill), dry_run=True))["changes"]
            with pytest.raises(NotFound):
                await client.schedules.get("none")
            # Nothing will end this run, so the loop must stay free, and the call must be one that can be cancelled.
            waiting = await divide.options(delay="1d").enqueue_async(1)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(listen(client.runs.follow(waiting.id)), 0.05)
            assert "version" in await client.status()

    asyncio.run(application())
    asyncio.run(divide.enqueue_async(1))  # on another loop

    mine = divide.options(tags=["forked"])
    mine.enqueue(0)
    if not (child := os.fork()):
        try:
            [mine.enqueue(-number) for number in range(1, 20)]
        finally:
            os._exit(0)
    jobs = [mine.enqueue(number) for number in range(1, 20)]
    os.waitpid(child, 0)
    numbers = {run["id"]: run["input"]["number"] for run in app.client.runs.list(tags=["forked"])}
    assert sorted(numbers.values()) == list(range(-19, 20))
    assert [numbers[job.id] for job in jobs] == list(range(1, 20))


def test_an_application_loads_no_server_library():
    source = "import sys; from onbeat import App, AsyncClient, Client, Job; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True).stdout.split()
    assert not {"sqlalchemy", "fastapi", "starlette", "pydantic", "jsonschema", "jinja2", "uvloop"}.intersection(loaded)
