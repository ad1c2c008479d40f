"""Where Celery's threads meet the worker of their process."""

import asyncio
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from onbeat.engine.execution.claims import Source, claim
from onbeat.engine.execution.slots import Waiting
from onbeat.engine.runs.signals import CAPABILITY_PREFIX
from onbeat.engine.runs.state import Attempt
from onbeat.storage.transaction import Tx


class Offer(NamedTuple):
    run_id: str
    step: str
    item: int


class Offers(Source):
    """Only the steps that the broker has offered to this process."""

    def __init__(self, capabilities: Collection[str], wake: Callable[[], None]) -> None:
        super().__init__(capabilities)
        self._wake = wake
        self._event_loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._open = True
        # The event of an offer is set when its step has ended, or has turned out not to be ready.
        self._waiting: dict[Offer, threading.Event] = {}
        self._executing: dict[Attempt, threading.Event] = {}
        self._looked_at: list[Offer] = []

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

    def claim(self, tx: Tx, owner: str, shares: Mapping[Waiting, int], free: int) -> None:
        with self._lock:
            self._looked_at = list(self._waiting)[: max(0, free)]
        signals = [name for name in self.capabilities if name.startswith(CAPABILITY_PREFIX)]
        served = [
            *self.capabilities,
            *(f"{own} {signal}" for own in self.capabilities - {*signals} for signal in signals),
        ]
        for run_id, step, item in self._looked_at:
            claim(tx, owner, "step", 1, of_run=run_id, of_step=step, of_item=item, lanes=served)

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
