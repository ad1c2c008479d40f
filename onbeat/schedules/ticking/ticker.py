"""The schedules' part in each pass of the loop."""

from collections.abc import Callable

from onbeat.core.clock import MINUTE, to_iso
from onbeat.engine.loop.clock_watch import ClockWatch
from onbeat.engine.runs.wakeups import NEVER
from onbeat.schedules.state import next_due_at
from onbeat.schedules.store import ScheduleStore
from onbeat.schedules.ticking.backfill import backfills_with_room, fill_backfills
from onbeat.schedules.ticking.changes import Desk
from onbeat.schedules.ticking.rewind import rewind
from onbeat.schedules.ticking.ticks import Downtime, Ticks
from onbeat.storage.settings import get_setting, set_setting
from onbeat.storage.transaction import Tx

# Half a worker's slots, so that one pass fills them while the last one's bodies run. Deciding more would only
# lengthen the queue: under overload it is cheaper to fall behind here, where many missed deadlines are one record.
TICKS_PER_PASS = 128
_MACHINE_SKEW_MS = MINUTE


def in_maintenance(tx: Tx) -> bool:
    return get_setting(tx, "maintenance") is True


def set_maintenance(tx: Tx, enabled: bool) -> None:
    if enabled != in_maintenance(tx):
        set_setting(tx, "maintenance", enabled or tx.now)  # when off, the time that it ended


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
    def __init__(self, desk: Callable[[Tx], Desk], store: ScheduleStore) -> None:
        self._desk = desk
        self._store = store
        self._started = False

    def advance(self, tx: Tx, clock_watch: ClockWatch) -> None:
        if clock_watch.jump < 0 or not self._started:
            # At a start, the last process may have had a wrong clock; another machine's may differ a little.
            rewind(self._desk(tx), 0 if clock_watch.jump < 0 else _MACHINE_SKEW_MS)
            tx.after_commit.append(self._note_start)
        if tx.remembered(backfills_with_room):
            fill_backfills(self._desk(tx))
        known = tx.remembered(next_due_at).at
        if (known is not None and known > tx.now) or in_maintenance(tx):
            return
        tx.forget(next_due_at)
        desk = self._desk(tx)
        woken = desk.journal.woken(TICKS_PER_PASS)
        schedules = desk.roster.get(mark.schedule_id for mark in woken)
        schedules |= {schedule.id: schedule for schedule in desk.roster.due(TICKS_PER_PASS)}
        for mark in woken:
            if mark.schedule_id not in schedules:
                mark.hold([])
                desk.journal.touch(mark)
        if schedules:
            Ticks(desk, list(schedules.values()), downtime(tx, clock_watch)).decide_all()

    def next_due(self, tx: Tx) -> int:
        if tx.remembered(backfills_with_room):
            return tx.now
        if in_maintenance(tx):
            return NEVER
        known = tx.remembered(next_due_at)
        if known.at is None:
            times = (self._store.next_due_at(tx), self._desk(tx).journal.next_wake_at())
            known.at = min((at for at in times if at is not None), default=NEVER)
        return known.at

    def _note_start(self) -> None:
        self._started = True
