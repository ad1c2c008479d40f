"""Where Celery's threads meet the worker of their process."""

import asyncio
import threading
from collections.abc import Callable, Collection
from typing import NamedTuple

from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.execution.claims import Provided
from onbeat.engine.execution.worker import Shift, Worker
from onbeat.engine.runs.logs import Attempt
from onbeat.engine.runs.state import Run, StepState


class Offer(NamedTuple):
    run_id: str
    step: str
    item: int


class Offers(Provided):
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

    def take(self, batch: Runs, most: int) -> list[tuple[Run, StepState]]:
        with self._lock:
            self._looked_at = list(self._waiting)[:most]
        runs = batch.store.load(offer.run_id for offer in self._looked_at)
        return [
            (run, state)
            for run_id, step, item in self._looked_at
            if (run := runs.get(run_id))
            and step in run.graph.by_id
            and (state := run.state(step, item))
            and state.lane
            and self.accepts(state.lane)
        ]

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


class OfferedWorker(Worker):
    source: Offers

    def carry_out(self, shift: Shift) -> None:
        super().carry_out(shift)
        self.source.settle([task.attempt for task in shift.tasks], self.executing)
