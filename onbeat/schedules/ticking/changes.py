"""One transaction's view of schedules, with the changes that ticks, runs and people all make."""

from functools import cached_property

from onbeat.api.records import EventType, Outcome
from onbeat.core.clock import to_iso
from onbeat.core.values import from_json
from onbeat.core.wording import counted
from onbeat.engine.admission.lifecycle import Batch
from onbeat.engine.engine import Engine
from onbeat.engine.events.handlers import handlers_on
from onbeat.engine.events.payloads import make_event
from onbeat.engine.runs.state import Run
from onbeat.schedules.model import Schedule
from onbeat.schedules.state import Journal, Mark
from onbeat.schedules.store import ScheduleStore
from onbeat.schedules.stores.repository import Roster
from onbeat.storage.transaction import Tx

_SKIPS_THAT_FAIL = 3


class Desk:
    def __init__(self, tx: Tx, engine: Engine, store: ScheduleStore) -> None:
        self.tx = tx
        self.engine = engine
        self.roster = Roster(tx, store)
        self.journal = Journal(tx)

    @cached_property
    def batch(self) -> Batch:
        return self.engine.batch(self.tx)

    def skip(
        self,
        schedule: Schedule,
        deadline: int,
        outcome: Outcome,
        reason: str,
        *,
        count: int = 1,
        was_held: bool = False,
    ) -> None:
        """Record deadlines that get no run, and tell those who asked."""
        self.journal.record(schedule.id, deadline, outcome, reason, count=count, was_held=was_held)
        self._note_skip(schedule, deadline, outcome, reason, count)

    def skip_held(self, schedule: Schedule, deadlines: list[int], outcome: Outcome, reason: str) -> None:
        """Each has its record already, but a whole backlog raises one event."""
        for deadline in deadlines:
            self.journal.record(schedule.id, deadline, outcome, reason, was_held=True)
        self._note_skip(schedule, deadlines[-1], outcome, reason, len(deadlines))

    def _note_skip(self, schedule: Schedule, deadline: int, outcome: Outcome, reason: str, count: int) -> None:
        if outcome == "skipped:misfire":
            self.tell(schedule, "schedule.missed", f"missed {counted(count, 'deadline')}", reason, deadline)
        elif outcome != "errored":
            self.tell(schedule, "schedule.skipped", f"skipped its tick of {to_iso(deadline)}", reason, deadline)
        mark = self.journal.mark(schedule.id)
        if outcome in ("errored", "skipped:invalid"):
            self.begin_failing(schedule, mark, reason, deadline=deadline)
        elif outcome != "skipped:dropped" and mark.skips < _SKIPS_THAT_FAIL:
            mark.skips += 1
            self.journal.touch(mark)
            if mark.skips == _SKIPS_THAT_FAIL:
                self.begin_failing(schedule, mark, f"three skips in a row; the last: {reason}", deadline=deadline)

    def begin_failing(
        self,
        schedule: Schedule,
        mark: Mark,
        reason: str,
        *,
        deadline: int | None = None,
        run: Run | None = None,
    ) -> None:
        mark.failing_reason = reason
        self.journal.touch(mark)
        if mark.failing_since is None:
            mark.failing_since = self.tx.now
            self.tell(schedule, "schedule.failing", "is failing", reason, deadline, run)

    def pause(self, schedule: Schedule, reason: str | None, *, keep_held: bool = False) -> None:
        if not keep_held:
            self.drop_held(schedule, "the schedule was paused")
        if schedule.enabled or reason:
            was_enabled = schedule.enabled
            schedule.enabled, schedule.due_at, schedule.paused_reason = False, None, reason
            self.roster.change(schedule)
            if was_enabled:
                self.tell(schedule, "schedule.paused", "was paused", reason)

    def drop_held(self, schedule: Schedule, cause: str) -> None:
        mark = self.journal.mark(schedule.id)
        if held := mark.held:
            mark.hold([])
            self.journal.touch(mark)
            self.skip_held(schedule, held, "skipped:dropped", f"{cause} while this tick was held")

    def tell(
        self,
        schedule: Schedule,
        event_type: EventType,
        happened: str,
        reason: str | None,
        deadline: int | None = None,
        run: Run | None = None,
    ) -> None:
        if handlers_on(self.tx, event_type):
            event = make_event(
                self.tx,
                event_type,
                happened,
                schedule=schedule.for_event(),
                run=run,
                reason=reason,
                scheduled_at=deadline,
                input=from_json(schedule.settings.body.input),
            )
            self.engine.raise_event(self.tx, event)
