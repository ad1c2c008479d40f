"""The schedules' part in each pass of the loop."""

from onbeat.audit.recording import record_change
from onbeat.core.clock import MINUTE, to_iso
from onbeat.engine.loop.clock_watch import ClockWatch
from onbeat.engine.runs.wakeups import NEVER
from onbeat.schedules.expectations import Expectations, ask_for_next_check, next_check_at
from onbeat.schedules.state import NextDue, ScheduleStates
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.backfill import backfills_with_room, fill_backfills
from onbeat.schedules.ticking.lateness import check_expectations
from onbeat.schedules.ticking.rewind import rewind
from onbeat.schedules.ticking.ticks import MAINTENANCE_BEGAN, Downtime, Ticks
from onbeat.storage.settings import get_setting, set_setting
from onbeat.storage.tables import schedule_states, schedules
from onbeat.storage.transaction import Tx

# Half of the slots that one job may hold, so that a pass fills them while the last one's bodies run. More would only
# lengthen the queue: under overload it is cheaper to fall behind here, where many missed deadlines are one record.
TICKS_PER_PASS = 112
_MOST_TICKS_PER_PASS = 1_024  # with the database far away, where a pass costs more than its ticks do
_MACHINE_SKEW_MS = MINUTE


def in_maintenance(tx: Tx) -> bool:
    return get_setting(tx, "maintenance") is True


def set_maintenance(tx: Tx, enabled: bool) -> None:
    if enabled != in_maintenance(tx):
        set_setting(tx, "maintenance", enabled or tx.now)  # when off, the time that it ended
        if enabled:
            set_setting(tx, MAINTENANCE_BEGAN, tx.now)
        record_change(tx, "maintenance", "", {"enabled": not enabled}, {"enabled": enabled})


def downtime(tx: Tx, clock_watch: ClockWatch | None = None) -> Downtime:
    def cause(due_at: int) -> str:
        maintenance = get_setting(tx, "maintenance")
        if maintenance is True:
            return "downtime: onbeat was in maintenance"
        if maintenance and due_at < maintenance <= tx.now:
            return f"downtime: onbeat was in maintenance until {to_iso(maintenance)}"
        if clock_watch is None:
            return "downtime: nothing was ticking"
        if due_at <= clock_watch.resumed_at:
            return f"downtime: {clock_watch.cause} until {to_iso(clock_watch.resumed_at)}"
        return "overload: the ticker had fallen behind"

    return cause


class Ticker:
    def __init__(self) -> None:
        self._started = False

    def advance(self, tx: Tx, clock_watch: ClockWatch) -> None:
        if clock_watch.jump < 0 or not self._started:
            # At a start, the last process may have had a wrong clock; another machine's may differ a little.
            rewind(tx, tolerance_ms := 0 if clock_watch.jump < 0 else _MACHINE_SKEW_MS)
            Expectations.of(tx).check_those_begun_after(tx.now + tolerance_ms)
            tx.after_commit.append(self._note_start)
        fill_backfills(tx, backfills_with_room(tx))
        if in_maintenance(tx):
            return
        tx.flush([schedules, schedule_states])  # which brings `NextDue` up to date
        ask_for_next_check(tx)
        due, found = tx.kept(NextDue), {}
        most = min(_MOST_TICKS_PER_PASS, TICKS_PER_PASS * max(1, tx.round_trip_ms))
        if (due.held_tick or 0) <= tx.now:
            woken, due.held_tick = ScheduleStates.of(tx).woken(most), None
            found = Schedules.of(tx).get(state.schedule_id for state in woken)
            for state in woken:
                if state.schedule_id not in found:
                    state.hold([])
        if (due.deadline or 0) <= tx.now:
            arrived = Schedules.of(tx).due(most)
            due.deadline = 0 if len(arrived) == most else None
            found |= {schedule.id: schedule for schedule in arrived}
        if found:
            Ticks(tx, list(found.values()), downtime(tx, clock_watch)).decide_all()
        check_expectations(tx)

    def next_due(self, tx: Tx) -> int:
        if backfills_with_room(tx):
            return tx.now
        if in_maintenance(tx):
            return NEVER
        tx.flush([schedules, schedule_states])
        due = tx.kept(NextDue)
        if due.deadline is None:
            due.deadline = _or_never(Schedules.of(tx).next_due_at())
        if due.held_tick is None:
            due.held_tick = _or_never(ScheduleStates.of(tx).next_wake_at())
        return min(due.deadline, due.held_tick, next_check_at(tx))

    def _note_start(self) -> None:
        self._started = True


def _or_never(at: int | None) -> int:
    return NEVER if at is None else at
