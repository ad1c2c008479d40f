"""Which ready steps a worker takes next.

A claim is one statement on the step's narrow row, and needs no turn. It passes over rows that others have locked.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import bindparam, exists, func, select

from onbeat.engine.execution.slots import Waiting
from onbeat.engine.runs.queues import rank_of
from onbeat.engine.runs.state import Attempt, Run, StepState, serves
from onbeat.engine.runs.wakeups import QUEUES_PER_PAGE, ready_queues
from onbeat.storage.sql import among, update_first
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import instances, live_steps
from onbeat.storage.transaction import Tx

_c = live_steps.c
_IN_QUEUE = (_c.lane == bindparam("in_lane"), _c.queue == bindparam("in_queue"))
_OF_RUNS = among(_c.run_id, "run_ids")
_QUEUES_OF_RUNS = Prepared(
    select(_c.lane, _c.queue, func.min(_c.run_id)).where(_OF_RUNS, _c.lane.is_not(None)).group_by(_c.lane, _c.queue),
    Waiting,
)
_CHOICES: dict[str, Sequence[Any]] = {
    "queue": _IN_QUEUE,
    "runs": [*_IN_QUEUE, _OF_RUNS],
    "step": [
        *(_c.run_id == bindparam("of_run"), _c.step == bindparam("of_step"), _c.item == bindparam("of_item")),
        _c.lane == bindparam("in_lane"),
    ],
}


class Claim(NamedTuple):
    attempt: Attempt
    queue: str
    stopping: bool


OWNED = Prepared(
    select(_c.queue, _c.stopping, _c.run_id, _c.step, _c.item, _c.attempts, _c.claims).where(
        _c.owner == bindparam("owner")
    ),
    lambda queue, stopping, *attempt: Claim(Attempt(*attempt), queue, stopping),
)


@cache
def _claim(dialect: str, choice: str) -> Prepared:
    is_listed = exists().where(instances.c.id == bindparam("claimant"))
    first = select(_c.run_id).where(*_CHOICES[choice], is_listed).order_by(_c.run_id, _c.step, _c.item)
    claim = update_first(dialect, live_steps, first.limit(bindparam("most"))).values(
        waiting_for="result",
        lane=None,
        owner=bindparam("claimant"),
        claims=_c.claims + 1,
        attempts=_c.attempts + 1,
        started_at=func.coalesce(_c.started_at, bindparam("now", type_=_c.started_at.type)),
    )
    return Prepared(claim)


def claim(tx: Tx, owner: str, choice: str, most: int, **parameters: Any) -> None:
    tx.later(_claim(tx.dialect, choice), incidental=True, claimant=owner, most=most, now=tx.now, **parameters)


class Source:
    """Every step whose capabilities this worker provides."""

    sees_all_queues = True

    def __init__(self, capabilities: Collection[str]) -> None:
        self.capabilities = set(capabilities)
        self._cursors: dict[str, str] = {}  # for a lane with more queues than a page, where the next round begins

    def lanes_among(self, lanes: Iterable[str]) -> list[str]:
        return [lane for lane in lanes if serves(self.capabilities, lane)]

    def has_offers(self) -> bool:
        """Whether it has steps to claim, whatever the lanes say."""
        return False

    def look(self, tx: Tx, lanes: list[str]) -> Callable[[], list[Waiting]]:
        """Ask for the queues in these lanes with the next round trip. Call the result for the answer."""
        query = ready_queues(tx.dialect)
        pages = {
            lane: [tx.later(query, in_lane=lane, after=after) for after in sorted({"", self._cursors.get(lane, "")})]
            for lane in lanes
        }
        return lambda: [
            each for lane in lanes for each in self._in_turn(lane, pages[lane][0].rows, pages[lane][-1].rows)
        ]

    def claim(self, tx: Tx, owner: str, shares: Mapping[Waiting, int]) -> None:
        for waiting, share in shares.items():
            claim(tx, owner, "queue", share, in_lane=waiting.lane, in_queue=waiting.queue)
            if waiting.lane in self._cursors:
                self._cursors[waiting.lane] = max(self._cursors[waiting.lane], waiting.queue)

    def choose_fresh(self, ready: list[tuple[Run, StepState]]) -> list[tuple[Run, StepState]]:
        """Of the steps that this very turn has made ready, those that it may take."""
        served = set(self.lanes_among({state.lane for _, state in ready if state.lane}))
        return [each for each in ready if each[1].lane in served]

    def settle(self, begun: list[Attempt], executing: Collection[Attempt]) -> None:
        """The pass has committed."""

    def _in_turn(self, lane: str, first: Sequence[Any], following: Sequence[Any]) -> list[Waiting]:
        """With more queues than a page holds, it goes round those of the best rank."""
        if len(first) < QUEUES_PER_PAGE:
            self._cursors.pop(lane, None)
            return [Waiting(lane, *row) for row in first]
        if not following or rank_of(following[0][0]) != rank_of(first[-1][0]) or lane not in self._cursors:
            self._cursors[lane], following = "", first
        better = [row for row in first if rank_of(row[0]) < rank_of(following[0][0])]
        return [Waiting(lane, *row) for row in (*better, *following)]


class Family(Source):
    """Only the runs in `run_ids`, and their children."""

    def __init__(self, capabilities: Collection[str]) -> None:
        super().__init__(capabilities)
        self.run_ids: set[str] = set()

    def look(self, tx: Tx, lanes: list[str]) -> Callable[[], list[Waiting]]:
        found = tx.later(_QUEUES_OF_RUNS, run_ids=list(self.run_ids))
        return lambda: [waiting for waiting in found.rows if waiting.lane in lanes]

    def claim(self, tx: Tx, owner: str, shares: Mapping[Waiting, int]) -> None:
        for waiting, share in shares.items():
            claim(tx, owner, "runs", share, in_lane=waiting.lane, in_queue=waiting.queue, run_ids=list(self.run_ids))

    def choose_fresh(self, ready: list[tuple[Run, StepState]]) -> list[tuple[Run, StepState]]:
        self.run_ids.update(run.id for run, _ in ready if not self.run_ids.isdisjoint(run.context.lineage))
        return [each for each in super().choose_fresh(ready) if each[0].id in self.run_ids]
