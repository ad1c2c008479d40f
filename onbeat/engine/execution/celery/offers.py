"""Where Celery's threads meet the worker of their process."""

import asyncio
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import select

from onbeat.engine.execution.claims import Source, claim
from onbeat.engine.execution.slots import Waiting
from onbeat.engine.runs.state import Attempt, serves
from onbeat.storage.sql import among
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import live_steps
from onbeat.storage.transaction import Tx

_c = live_steps.c
_READY = Prepared(
    select(_c.lane, _c.queue, _c.run_id, _c.step, _c.item).where(among(_c.run_id, "run_ids"), _c.lane.is_not(None))
)


class Offer(NamedTuple):
    run_id: str
    step: str
    item: int


class Offers(Source):
    """Only the steps that the broker has offered to this process."""

    sees_all_queues = False

    def __init__(self, capabilities: Collection[str], wake: Callable[[], None]) -> None:
        super().__init__(capabilities)
        self._wake = wake
        self._event_loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._open = True
        # The event of an offer is set when its step has ended, or has turned out not to be ready.
        self._waiting: dict[Offer, threading.Event] = {}
        self._executing: dict[Attempt, threading.Event] = {}
        self._looked_at: list[Offer] = []  # they were claimed, or are not ready
        self._ready: dict[tuple[str, str], list[Offer]] = {}  # by lane and queue

    def see_through(self, offer: Offer) -> None:
        """Blocks a Celery thread for as long as the step takes up a slot."""
        with self._lock:
            if not self._open or offer in self._waiting:
                return
            done = self._waiting[offer] = threading.Event()
            self._event_loop.call_soon_threadsafe(self._wake)
        done.wait()

    def lanes_among(self, lanes: Iterable[str]) -> list[str]:
        return []

    def has_offers(self) -> bool:
        return bool(self._waiting)

    def look(self, tx: Tx, lanes: list[str]) -> Callable[[], list[Waiting]]:
        with self._lock:
            offers = list(self._waiting)
        found = tx.later(_READY, run_ids=list({offer.run_id for offer in offers})) if offers else None

        def queues() -> list[Waiting]:
            rows = found.rows if found else ()
            places = {Offer(*offer): (lane, queue) for lane, queue, *offer in rows if serves(self.capabilities, lane)}
            self._looked_at = [offer for offer in offers if offer not in places]
            self._ready = {}
            for offer in filter(places.__contains__, offers):
                self._ready.setdefault(places[offer], []).append(offer)
            return [Waiting(*place, ready[0].run_id, len(ready)) for place, ready in self._ready.items()]

        return queues

    def claim(self, tx: Tx, owner: str, shares: Mapping[Waiting, int]) -> None:
        for waiting, share in shares.items():
            for offer in self._ready[waiting.lane, waiting.queue][:share]:
                self._looked_at.append(offer)
                named = {"of_run": offer.run_id, "of_step": offer.step, "of_item": offer.item}
                claim(tx, owner, "step", 1, in_lane=waiting.lane, **named)

    def settle(self, begun: list[Attempt], executing: Collection[Attempt]) -> None:
        """After a commit: let go of the threads whose offers are spent."""
        attempts = {Offer(attempt.run_id, attempt.step, attempt.item): attempt for attempt in begun}
        with self._lock:
            for offer in self._looked_at:
                if done := self._waiting.pop(offer, None):
                    if offer in attempts:
                        self._executing[attempts[offer]] = done
                    else:
                        done.set()
            if self._looked_at and self._waiting:
                self._wake()
            self._looked_at = []
            for attempt in [attempt for attempt in self._executing if attempt not in executing]:
                self._executing.pop(attempt).set()

    def close(self) -> None:
        with self._lock:
            self._open = False
            for done in (*self._waiting.values(), *self._executing.values()):
                done.set()
