"""What is known about waiting work, so that a pass asks the database only when there may be some."""

from collections.abc import Iterable
from functools import cache

from sqlalchemy import bindparam, select

from onbeat.engine.runs.state import Run, StepState
from onbeat.storage.sql import earliest, least_of_each
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import live_steps, runs
from onbeat.storage.transaction import Reply, Tx

NEVER = 2**62
QUEUES_PER_PAGE = 128
NEXT_TIMERS = Prepared(
    select(
        *(
            earliest(column).scalar_subquery()
            for column in (runs.c.wake_at, live_steps.c.wake_at, live_steps.c.timeout_at)
        )
    )
)


@cache
def ready_lanes(dialect: str) -> Prepared:
    """The lanes in which a step waits for a slot."""
    return Prepared(least_of_each(dialect, live_steps.c.lane, live_steps.c.queue, most=NEVER), lambda lane, _: lane)


@cache
def ready_queues(dialect: str) -> Prepared:
    """A page of the queues in the lane `in_lane` whose names come `after` another, each with its oldest run."""
    in_lane = live_steps.c.lane == bindparam("in_lane")
    return Prepared(least_of_each(dialect, live_steps.c.queue, live_steps.c.run_id, in_lane, most=QUEUES_PER_PAGE))


def first_timer(next_timers: Reply) -> int:
    return min((int(at) for at in next_timers.rows[0] if at is not None), default=NEVER)


class Wakeups:
    """Kept between transactions. It may overstate the work, never understate it."""

    def __init__(self, tx: Tx) -> None:
        lanes, timers = tx.later(ready_lanes(tx.dialect)), tx.later(NEXT_TIMERS)
        self.lanes: set[str] = set(lanes.rows)
        self.timer_at = first_timer(timers)
        self.claims_unchecked = True  # whether this process's worker may have steps to stop

    def note_runs(self, written: Iterable[Run]) -> None:
        for run in written:
            if run.wake_at is not None and run.wake_at < self.timer_at:
                self.timer_at = run.wake_at

    def note_steps(self, written: Iterable[StepState]) -> None:
        for state in written:
            if state.lane:
                self.lanes.add(state.lane)
            if state.wake_at is not None or state.timeout_at is not None:
                self.timer_at = min(at for at in (self.timer_at, state.wake_at, state.timeout_at) if at is not None)
