"""What is known about waiting work, so that a pass asks the database only when there may be some."""

from collections.abc import Iterable

from sqlalchemy import bindparam, func, select

from onbeat.engine.runs.state import Run, StepState
from onbeat.storage.sql import earliest
from onbeat.storage.tables import runs, steps
from onbeat.storage.transaction import Tx

NEVER = 2**62

_NEXT_LANE = select(func.min(steps.c.lane)).where(steps.c.lane > bindparam("after"))
_NEXT_TIMERS = select(*(earliest(table.c.wake_at).scalar_subquery() for table in (runs, steps)))


def lanes_with_work(tx: Tx) -> set[str]:
    """Hops along the index, so the cost does not grow with the backlog."""
    lanes: set[str] = set()
    lane = ""
    while lane := tx.scalar(_NEXT_LANE, after=lane):
        lanes.add(lane)
    return lanes


def next_timer(tx: Tx) -> int:
    return min((int(at) for at in tx.first(_NEXT_TIMERS) if at is not None), default=NEVER)


class Wakeups:
    """Remembered between transactions. It may overstate the work, never understate it."""

    def __init__(self, tx: Tx) -> None:
        self.lanes = lanes_with_work(tx)
        # For each lane, a run id below which nothing is ready. PostgreSQL would walk the dead entries there.
        self.floors: dict[str, str] = {}
        self.timer_at = next_timer(tx)
        self.stops_pending = True

    def note(self, changed_runs: Iterable[Run], changed_steps: Iterable[StepState]) -> None:
        for run in changed_runs:
            if run.wake_at is not None and run.wake_at < self.timer_at:
                self.timer_at = run.wake_at
        for state in changed_steps:
            if state.lane:
                self.lanes.add(state.lane)
                if state.run_id < self.floors.get(state.lane, ""):
                    self.floors[state.lane] = state.run_id
            elif state.wake_at is not None and state.wake_at < self.timer_at:
                self.timer_at = state.wake_at
