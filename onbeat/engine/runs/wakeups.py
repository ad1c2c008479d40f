"""What is known about waiting work, so that a pass asks the database only when there may be some."""

from collections.abc import Iterable
from functools import cache

from sqlalchemy import select

from onbeat.engine.runs.state import Run, StepState
from onbeat.storage.sql import earliest, least_of_each
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import live_steps, runs
from onbeat.storage.transaction import Reply, Tx

NEVER = 2**62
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
    """Each lane in which a step waits for a slot, with the oldest run there."""
    return Prepared(least_of_each(dialect, live_steps.c.lane, live_steps.c.run_id))


def first_timer(next_timers: Reply) -> int:
    return min((int(at) for at in next_timers.rows[0] if at is not None), default=NEVER)


class Wakeups:
    """Kept between transactions. It may overstate the work, never understate it."""

    def __init__(self, tx: Tx) -> None:
        lanes, timers = tx.later(ready_lanes(tx.dialect)), tx.later(NEXT_TIMERS)
        self.lanes: dict[str, str] = dict(lanes.rows)
        self.timer_at = first_timer(timers)
        self.claims_unchecked = True  # whether this process's worker may have steps to stop

    def note_runs(self, written: Iterable[Run]) -> None:
        for run in written:
            if run.wake_at is not None and run.wake_at < self.timer_at:
                self.timer_at = run.wake_at

    def note_steps(self, written: Iterable[StepState]) -> None:
        for state in written:
            if state.lane:
                if state.run_id < self.lanes.get(state.lane, "~"):
                    self.lanes[state.lane] = state.run_id
            elif state.wake_at is not None or state.timeout_at is not None:
                self.timer_at = min(at for at in (self.timer_at, state.wake_at, state.timeout_at) if at is not None)
