"""Whether a run may start: pure decisions about concurrency groups and throttles."""

from collections import Counter
from itertools import islice
from typing import Literal

from msgspec import Struct

from onbeat.engine.runs.state import HOLDING, LEAVING, REPLACING, WAITING
from onbeat.engine.runs.submission import Patience
from onbeat.workflows.graph import Concurrency, Throttle


class Refusal(Struct, frozen=True):
    """Why no run was made. `invalid` is the submission's own fault, and `fault` is onbeat's."""

    gate: Literal["concurrency", "throttle", "invalid", "fault"]
    reason: str


class Entry(Struct, frozen=True):
    place: int
    replaced: tuple[str, ...] = ()  # runs to cancel


class Group:
    """The live runs of one concurrency group, oldest first, each with the limit it asked for."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.places: dict[int, dict[str, int]] = {HOLDING: {}, LEAVING: {}, REPLACING: {}, WAITING: {}}
        self._held_limits: Counter[int] = Counter()

    def put(self, run_id: str, limit: int, place: int) -> None:
        self.remove(run_id)
        self.places[place][run_id] = limit
        if place <= LEAVING:
            self._held_limits[limit] += 1

    def remove(self, run_id: str) -> None:
        for place, members in self.places.items():
            limit = members.pop(run_id, None)
            if limit is not None and place <= LEAVING:
                self._held_limits -= {limit: 1}

    def holders(self) -> list[str]:
        return [*self.places[LEAVING], *self.places[HOLDING]]

    def limit_for(self, limit: int) -> int:
        return min([limit, *self._held_limits])

    def has_room(self, limit: int) -> bool:
        return self._held_limits.total() < self.limit_for(limit)

    def next_in_line(self) -> str | None:
        """The id of the waiter that may start now. Nobody overtakes one that may not."""
        line = self.places[REPLACING] or self.places[WAITING]
        head = next(iter(line), None)
        return head if head and self.has_room(line[head]) else None


def enter_group(
    group: Group, rule: Concurrency, patience: Patience, ancestors: tuple[str, ...] = ()
) -> Entry | Refusal:
    waiters = len(group.places[REPLACING]) + len(group.places[WAITING])
    if not waiters and group.has_room(rule.limit):
        return Entry(HOLDING)

    def refuse(detail: str) -> Refusal:
        return Refusal("concurrency", f"concurrency group {group.name!r} {detail}")

    for ancestor in ancestors:
        if ancestor in group.places[HOLDING] or ancestor in group.places[LEAVING]:
            return refuse(f"is held by this run's ancestor {ancestor}, so it would wait for ever")
    if patience == "endless":
        return Entry(WAITING)
    if rule.policy == "cancel-running":
        staying = [*group.places[HOLDING], *group.places[REPLACING]]
        return Entry(REPLACING, tuple(staying[: max(0, len(staying) + 1 - group.limit_for(rule.limit))]))
    if rule.policy == "skip" or patience == "none":
        return refuse(f"is full: held by {', '.join(islice(group.holders(), 3))}")
    if waiters >= rule.max_queue:
        return refuse(f"is full, and so is its queue (max_queue {rule.max_queue})")
    return Entry(WAITING)


def room_at(admitted: list[int], rule: Throttle, now: int) -> int:
    """The first time from `now` on that an admission keeps every window within the limit."""
    if len(admitted) < rule.limit:
        return now
    return max(now, admitted[-rule.limit] + rule.period_ms)
