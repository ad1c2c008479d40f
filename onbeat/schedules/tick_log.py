"""The record of what became of each deadline."""

from collections.abc import Callable
from functools import partial

from msgspec import Struct

from onbeat.api.records import Outcome
from onbeat.core.ids import derived_run_id
from onbeat.storage.changes import Changes
from onbeat.storage.statements import Insert, Update
from onbeat.storage.tables import ticks
from onbeat.storage.transaction import Part, Tx

_INSERT = Insert(ticks)
_UPDATE = Update(ticks)


def tick_id(schedule_id: str, scheduled_at: int) -> str:
    return "tck-" + derived_run_id(scheduled_at, schedule_id).removeprefix("run-")


class Tick(Struct, eq=False, gc=False):
    schedule_id: str
    scheduled_at: int
    decided_at: int
    outcome: Outcome
    reason: str | None
    run_id: str | None
    count: int
    was_held: bool = False


class TickLog(Part):
    latest: Tick  # the last that was recorded

    def __init__(self, tx: Tx) -> None:
        super().__init__(tx)
        # For metrics:
        self.outcomes: list[Outcome] = []
        self.lags_ms: list[int] = []
        self._ticks = Changes[Tick]()
        tx.track([ticks], [self._ticks], self._flush)
        tx.after_commit += (partial(observe, self) for observe in tx.service(TickObservers))

    def record(
        self,
        schedule_id: str,
        deadline: int,
        outcome: Outcome,
        reason: str | None,
        *,
        run_id: str | None = None,
        count: int = 1,
        was_held: bool = False,
    ) -> None:
        self.outcomes.append(outcome)
        self.latest = Tick(schedule_id, deadline, self.tx.now, outcome, reason, run_id, count, was_held)
        self._ticks.add(self.latest)

    def _flush(self) -> None:
        new: dict[tuple[str, int], Tick] = {}
        settled: dict[tuple[str, int], Tick] = {}
        for tick in self._ticks.take():
            key = tick.schedule_id, tick.scheduled_at
            (settled if tick.was_held and key not in new else new)[key] = tick
        self.tx.save(_INSERT, new.values())
        self.tx.save(_UPDATE, settled.values())


class TickObservers(list[Callable[[TickLog], None]]):
    """Told of each transaction's ticks once it has committed."""
