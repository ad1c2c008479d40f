"""How many more processes a worker may start, given what was measured. Nothing here measures or waits."""

import math
from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from onbeat.engine.runs.peers import Resource
from onbeat.engine.runs.queues import HANDLER, is_clean_up, job_of, rank_of, starts_process
from onbeat.nodes.resources import Spare

_MIB = 1 << 20
LARGEST_GUESS = 128 * _MIB  # at the size of a step that has not been measured
_BUSY_PER_CORE = 2
_LEAST_BUSY = 4
_DESCRIPTORS_EACH = 4
_DESCRIPTORS_KEPT = 48  # for callers, the database and `http` steps


class Load(Struct):
    """Of one job's steps on this worker."""

    executing: int = 0
    busy: int = 0  # counting those that have not been measured
    unmeasured: int = 0
    allowance: int = 0  # so many may be busy in any case, since its steps have been ending at once or sleeping
    size: int | None = None  # the bytes that one of them is expected to take
    promised: int = 0  # the bytes that they are expected to take, and have not yet


def unknown_size(spare: Spare) -> int:
    return min(LARGEST_GUESS, spare.total_memory // 6)


class Budget:
    """It lasts for one pass."""

    def __init__(self, spare: Spare, loads: Mapping[str, Load]) -> None:
        self.limited: dict[str, tuple[int, Resource]] = {}  # the queues that got less than they wanted, and why
        self._loads = defaultdict(Load, loads)
        self._unknown_size = unknown_size(spare)
        self._most_busy = max(_LEAST_BUSY, math.ceil(_BUSY_PER_CORE * spare.cores))
        self._is_idle = not any(load.executing for load in loads.values())
        self._busy = sum(load.busy for load in loads.values())
        self._busy_jobs = {job for job, load in loads.items() if load.busy}
        kept = min(256 * _MIB, spare.total_memory // 16)
        self._memory = spare.memory - kept - sum(load.promised for load in loads.values())
        opening = _DESCRIPTORS_EACH * sum(load.unmeasured for load in loads.values())
        self._descriptors = spare.descriptors - _DESCRIPTORS_KEPT - opening

    def grant(self, queue: str, wanted: int) -> int:
        """How many of the queue's steps may start. They are counted as started."""
        if not (wanted and starts_process(queue)):
            return wanted
        load = self._loads[job := job_of(queue)]
        size = max(_MIB, self._unknown_size if load.size is None else load.size)
        is_urgent = rank_of(queue) == HANDLER or is_clean_up(queue)
        # Room for one more step is left to those that never wait for CPU.
        may_use_reserve = wanted if is_urgent else int(not load.executing)

        def fitting(spare: int, each: int, reserve: int) -> int:
            return max((spare - reserve) // each, min(may_use_reserve, spare // each))

        room: dict[Resource, int] = {
            "memory": fitting(self._memory, size, self._unknown_size),
            "descriptors": fitting(self._descriptors, _DESCRIPTORS_EACH, 2 * _DESCRIPTORS_EACH),
            "cpu": wanted if is_urgent else self._room_on_cores(job, load),
        }
        scarcest = min(room, key=room.__getitem__)
        granted = min(wanted, max(room[scarcest], int(self._is_idle)))
        if granted < wanted:
            self.limited[queue] = granted, scarcest
        if granted:
            self._is_idle = False
            self._loads[job] = Load(load.executing + granted, load.busy + granted, 0, load.allowance, load.size)
            self._busy += granted
            self._busy_jobs.add(job)
            self._memory -= granted * size
            self._descriptors -= granted * _DESCRIPTORS_EACH
        return granted

    def _room_on_cores(self, job: str, load: Load) -> int:
        """Only this worker's steps count, so that other programs cannot hold them up. Each job has its part."""
        part = max(1, self._most_busy // (len(self._busy_jobs) + (job not in self._busy_jobs)))
        return max(self._most_busy - self._busy, max(part, load.allowance) - load.busy)
