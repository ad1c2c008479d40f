"""Tells the processes that a commit concerns, and no others."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from onbeat.engine.runs.peers import Peer, Peers
from onbeat.engine.runs.state import serves
from onbeat.storage.transaction import ONBEAT, Tx
from onbeat.storage.watcher import Watcher

CHANGED = ""  # the message that asks for nothing; any other is the id of the process that wants work done
_USABLE = 0.75  # of a worker's free slots; it keeps some from any one job
_PATIENCE_SECONDS = 0.1


class _Asked(NamedTuple):
    at: float
    seen_at: int  # its lease then; renewing shows that it is not frozen


class Waker:
    """All this is hints. A process that misses one finds the work by itself, a little later."""

    def __init__(self, watcher: Watcher) -> None:
        self.own_id: str | None = None
        self._watcher = watcher
        self._free_slots: dict[str, int] = {}
        self._unanswered: dict[str, _Asked] = {}

    def heard_from(self, owner: str, free_slots: int) -> None:
        self._free_slots[owner] = free_slots
        self._unanswered.pop(owner, None)
        self._watcher.expect_news()

    def on_work(self, tx: Tx, ready: Mapping[str, int], stopping: set[str]) -> None:
        peers = [peer for peer in tx.service(Peers).alive(tx) if peer.id != self.own_id]
        for peer in peers:
            if peer.ticking:  # someone may be following a run there
                tx.notify(peer.id, CHANGED)
        woken = stopping - {self.own_id}
        for lane, count in ready.items() if peers else ():
            woken.update(self._choose([peer for peer in peers if serves(peer.provides, lane)], count))
        for instance_id in woken:
            tx.notify(instance_id, self.own_id or ONBEAT)
        if woken:
            self._watcher.expect_news()
        if len(self._free_slots) > 2 * len(peers):
            self._free_slots, self._unanswered = {}, {}

    def _choose(self, workers: list[Peer], count: int) -> Iterator[str]:
        """The least busy first, by steps that last. So quick steps share one worker's batches, and slow ones spread."""
        now = time.monotonic()

        def rank(worker: Peer) -> tuple[bool, float]:
            asked = self._unanswered.get(worker.id)
            if asked and asked.seen_at != worker.seen_at:
                del self._unanswered[worker.id]
                self._free_slots.pop(worker.id, None)
            is_silent = asked is not None and now - asked.at > _PATIENCE_SECONDS
            return is_silent, -self._free_slots.get(worker.id, worker.slots) / worker.slots

        for worker in sorted((worker for worker in workers if worker.slots), key=rank):
            yield worker.id
            self._unanswered.setdefault(worker.id, _Asked(now, worker.seen_at))
            if (count := count - math.ceil(_USABLE * self._free_slots.get(worker.id, worker.slots))) <= 0:
                return
