"""How a worker shares its slots: by rank first, and then evenly between jobs."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

from onbeat.engine.execution.budget import Budget
from onbeat.engine.runs.queues import HANDLER, NEEDS_NO_SLOT, job_of, rank_of

_RESERVES_FROM = 8  # slots
_WAITS_PER_PASS = 256
_REMEMBERED_JOBS = 4_096


class Waiting(NamedTuple):
    """A queue that has steps ready."""

    lane: str
    queue: str
    oldest_run: str
    length: int | None = None  # if it is known


class Slots:
    def __init__(self, total: int, *, keeps_reserves: bool) -> None:
        self.total = total
        # So that a job which fills a worker silences neither the others nor the alert about itself.
        self._reserve = max(1, total // 16) if keeps_reserves and total >= _RESERVES_FROM else 0
        self._served_at: dict[str, int] = {}
        self._rounds = 0

    def free(self, held: Mapping[str, int]) -> int:
        """`held` counts the steps that are executing, by their queue."""
        return self.total - sum(count for queue, count in held.items() if rank_of(queue) != NEEDS_NO_SLOT)

    def share_out(
        self, waiting: Iterable[Waiting], held: Mapping[str, int], budget: Budget | None
    ) -> dict[Waiting, int]:
        """How many steps to take from each queue. Those that must wait for slots or resources are there with 0."""
        by_job: Counter[str] = Counter()
        for queue, count in held.items():
            by_job[job_of(queue)] += count * (rank_of(queue) != NEEDS_NO_SLOT)

        def order(each: Waiting) -> tuple[str, int, int, str]:
            job = job_of(each.queue)
            return rank_of(each.queue), by_job[job], self._served_at.get(job, 0), each.oldest_run

        self._rounds += 1
        if len(self._served_at) > _REMEMBERED_JOBS:
            self._served_at = {}
        shares, free = {}, self.free(held)
        for rank, same_rank in groupby(sorted(waiting, key=order), lambda each: rank_of(each.queue)):
            queues = list(same_rank)
            room = _WAITS_PER_PASS if rank == NEEDS_NO_SLOT else free - self._reserve * (rank != HANDLER)
            for position, each in enumerate(queues):
                job, share = job_of(each.queue), max(0, math.ceil(room / (len(queues) - position)))
                most = share if rank == NEEDS_NO_SLOT else self.total - 2 * self._reserve - by_job[job]
                if most <= 0 and rank != NEEDS_NO_SLOT:
                    continue
                share = min(share, most, each.length or share)
                shares[each] = share = budget.grant(each.queue, share) if budget else share
                room -= share
                if share and rank != NEEDS_NO_SLOT:
                    free -= share
                    by_job[job] += share
                    self._served_at[job] = self._rounds
        return shares
