"""Offers ready steps to the fleet. It only reads the database, so all that it offers has been committed."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy import bindparam, select

from onbeat.core.errors import Unavailable
from onbeat.engine.execution.celery.broker import Broker
from onbeat.engine.execution.celery.offers import Offer
from onbeat.engine.runs.wakeups import ready_lanes, ready_queues
from onbeat.storage.database import Database
from onbeat.storage.tables import live_steps
from onbeat.storage.transaction import Tx

log = logging.getLogger("onbeat")

WINDOW = 1_000  # offers that are out at once, for each queue; the rest of a backlog waits in the database
PATIENCE_SECONDS = 2.0  # for a claim, after its offer has left the queue
_POLL_SECONDS = 1
_REST_SECONDS = 0.02

_READY = (
    select(live_steps.c.run_id, live_steps.c.step, live_steps.c.item, live_steps.c.claims)
    .where(live_steps.c.lane == bindparam("lane"), live_steps.c.queue == bindparam("queue"))
    .order_by(live_steps.c.run_id, live_steps.c.step, live_steps.c.item)
    .limit(bindparam("most"))
)

Ready = tuple[Offer, int]  # with the claims made so far, so that a retry is offered afresh


@dataclass
class Line:
    """What this process has put in one queue."""

    sent: int = 0
    places: dict[Ready, int] = field(default_factory=dict)  # `sent`, just after each offer
    unclaimed: set[Ready] = field(default_factory=set)  # had left the queue when it was last measured
    measured_at: float = 0

    def to_offer(self, ready: list[Ready]) -> list[Ready]:
        self.places = {step: self.places[step] for step in ready if step in self.places}
        return [step for step in ready if step not in self.places]

    def note_sent(self, offered: list[Ready]) -> None:
        for step in offered:
            self.places[step] = self.sent = self.sent + 1

    def forget_lost(self, depth: int) -> None:
        """An offer has left the queue if the ones sent after it would fill it. Seen twice, it is taken as lost."""
        gone = {step for step, place in self.places.items() if self.sent - place >= depth}
        for step in gone & self.unclaimed:
            del self.places[step]
        self.unclaimed = gone - self.unclaimed


class Dispatcher:
    def __init__(self, broker: Broker, database: Database) -> None:
        self._broker = broker
        self._database = database
        self._lines: dict[str, Line] = {}
        self._broker_is_away = False
        self._closing = False
        self._task = asyncio.create_task(self._run())
        log.info("steps go to Celery workers through %s", broker.address)

    async def close(self) -> None:
        self._closing = True
        await self._task
        self._broker.disconnect()

    async def _run(self) -> None:
        while not self._closing:
            changed = self._database.next_change()
            try:
                ready = await self._database.read(_ready_steps)
                await asyncio.to_thread(self._offer_all, ready)
            except Unavailable:
                pass  # the loop reports the database's outages
            except Exception:
                log.exception("offering steps failed")
            await asyncio.sleep(_POLL_SECONDS if self._broker_is_away else _REST_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _POLL_SECONDS)

    def _offer_all(self, ready: dict[str, list[Ready]]) -> None:
        self._lines = {lane: self._lines.get(lane) or Line(measured_at=time.monotonic()) for lane in ready}
        try:
            for lane, line in self._lines.items():
                self._offer(lane, line, ready[lane])
        except Unavailable as error:
            if not self._broker_is_away:
                log.error("%s; steps stay queued until it is back", error)
            self._broker_is_away = True
        else:
            if self._broker_is_away and ready:
                log.warning("the broker is back")
                self._broker_is_away = False

    def _offer(self, lane: str, line: Line, ready: list[Ready]) -> None:
        if self._broker_is_away or time.monotonic() - line.measured_at >= PATIENCE_SECONDS:
            line.forget_lost(self._broker.depth(lane))
            line.measured_at = time.monotonic()
        if fresh := line.to_offer(ready):
            self._broker.send(lane, (offer for offer, _ in fresh))
            line.note_sent(fresh)


def _ready_steps(tx: Tx) -> dict[str, list[Ready]]:
    return {lane: list(_ready_in(tx, lane)) for lane in tx.rows(ready_lanes(tx.dialect))}


def _ready_in(tx: Tx, lane: str) -> Iterator[Ready]:
    """Jobs share the window, so that a backlog of one leaves room for offers of the others."""
    queues = tx.scalars(ready_queues(tx.dialect), in_lane=lane, after="")
    for queue in queues:
        for *offer, claims in tx.rows(_READY, lane=lane, queue=queue, most=WINDOW // len(queues)):
            yield Offer(*offer), claims
