"""What ticks, runs and pauses remember about each schedule. It is in SQL wherever schedules are kept."""

from collections.abc import Iterable, Sequence
from typing import Literal

from sqlalchemy import bindparam, exists, select

from onbeat.core.values import from_json, to_json
from onbeat.engine.history.runs import SCHEDULE_TAG
from onbeat.storage.changes import Changes, Tracked, new_and_changed
from onbeat.storage.sql import among, earliest
from onbeat.storage.statements import Insert, Prepared, Update, columns_of
from onbeat.storage.tables import late_successes, schedule_states, tags, ticks
from onbeat.storage.transaction import Part, Tx

PauseCause = Literal["asked", "ended", "imported", "failures", "unusable"]


class ScheduleState(Tracked):
    schedule_id: str
    held_json: str | None = None
    catching_up: bool = False  # the held ticks are a backlog
    wake_at: int | None = None  # when to look at the held ticks again
    waiting_on: str | None = None  # a target whose runs hold them back
    skips: int = 0
    failures: int = 0
    failing_since: int | None = None
    failing_reason: str | None = None
    success_at: int | None = None  # the greatest deadline with a successful run
    success_run_id: str | None = None
    pruned_through: int | None = None
    pause_cause: PauseCause | None = None  # while it is paused
    last_pause: str | None = None  # once resumed, the record of a pause that passed over a deadline
    manual_skip: str | None = None  # the deadlines that someone has asked it to skip
    closed_stretch: str | None = None  # its latest record of closed days, which the next deadline may extend
    held_events: int | None = None  # how many ticks of events are held, in `stored_events`
    event_tick_at: int | None = None  # the time of its last event's tick
    event_came_at: int | None = None  # and when that event came
    succeeded_at: int | None = None  # when a run last succeeded, other than a backfill's
    deleted_name: str | None = None  # once it is deleted, the name that its runs keep

    @property
    def held(self) -> list[int]:
        """Deadlines, oldest first."""
        return from_json(self.held_json) if self.held_json else []

    def hold(self, deadlines: list[int]) -> None:
        self.held_json = to_json(deadlines) if deadlines else None
        if not deadlines:
            self.catching_up, self.wake_at, self.waiting_on = False, None, None

    def wake(self) -> None:
        """Have the ticker look at the held ticks again."""
        if self.held_json or self.held_events:
            self.wake_at = 0


class NextDue:
    """When the ticker next has work, or None if that must be looked up. It may be early, but never late."""

    def __init__(self, _tx: Tx) -> None:
        self.deadline: int | None = None
        self.held_tick: int | None = None


def earlier(known: int | None, times: Iterable[int | None]) -> int | None:
    return known and min([known, *(at for at in times if at is not None)])


_REMEMBERED_STATES = 5_000
_c = schedule_states.c
_STATES = select(*columns_of(ScheduleState, schedule_states, held="held_json"))
_BY_ID = Prepared(_STATES.where(among(_c.schedule_id, "ids")), ScheduleState)
_WOKEN = Prepared(
    _STATES.where(_c.wake_at <= bindparam("now")).order_by(_c.wake_at).limit(bindparam("most")), ScheduleState
)
_WAITING = Prepared(_STATES.where(_c.waiting_on.is_not(None), among(_c.waiting_on, "targets")), ScheduleState)
_NEXT_WAKE = Prepared(earliest(_c.wake_at))
_DELETE_UNUSED = schedule_states.delete().where(
    among(_c.schedule_id, "ids"),
    *(~exists().where(history.c.schedule_id == _c.schedule_id) for history in (ticks, late_successes)),
    ~exists().where(tags.c.tag == SCHEDULE_TAG + _c.schedule_id),  # its manual runs have no tick
)
_INSERT = Insert(schedule_states, held="held_json")
_UPDATE = Update(schedule_states, held="held_json")


class _Remembered:
    """A state that was read for a tick is needed again when its run ends."""

    def __init__(self, _tx: Tx) -> None:
        self.states: dict[str, ScheduleState] = {}
        self.changes = Changes[ScheduleState]()


class ScheduleStates(Part):
    def __init__(self, tx: Tx) -> None:
        super().__init__(tx)
        remembered = tx.kept(_Remembered)
        if len(remembered.states) > _REMEMBERED_STATES:
            remembered.states.clear()
        self._known, self._changes = remembered.states, remembered.changes
        tx.track([schedule_states], [self._changes], self._flush)

    def load(self, schedule_ids: Iterable[str]) -> dict[str, ScheduleState]:
        """A mapping that has a state for each of the ids."""
        known = self._known
        if missing := [schedule_id for schedule_id in schedule_ids if schedule_id not in known]:
            self._adopt(self.tx.rows(_BY_ID, ids=missing))
            for schedule_id in missing:
                if schedule_id not in known:
                    known[schedule_id] = ScheduleState(schedule_id, changed=self._changes.current)
        return known

    def get(self, schedule_id: str) -> ScheduleState:
        return self._known.get(schedule_id) or self.load([schedule_id])[schedule_id]

    def exists(self, schedule_id: str) -> bool:
        return self.tx.first(_BY_ID, ids=[schedule_id]) is not None

    def add(self, schedule_id: str) -> ScheduleState:
        state = self._known[schedule_id] = ScheduleState(schedule_id)
        state.track(self._changes, is_stored=False)
        return state

    def woken(self, limit: int) -> list[ScheduleState]:
        """The longest held go first, so that none starves."""
        found = self._adopt(self.tx.rows(_WOKEN, now=self.tx.now, most=limit))
        return sorted(found, key=lambda state: (state.held[:1], state.schedule_id))

    def waiting_on(self, targets: set[str]) -> list[ScheduleState]:
        return self._adopt(self.tx.rows(_WAITING, targets=list(targets))) if targets else []

    def delete_unused(self, schedule_ids: list[str]) -> None:
        """Of these deleted schedules, those that have no history left."""
        self.tx.write(_DELETE_UNUSED, ids=schedule_ids)
        for schedule_id in schedule_ids:
            self._known.pop(schedule_id, None)

    def next_wake_at(self) -> int | None:
        at: int | None = self.tx.scalar(_NEXT_WAKE)
        return at

    def _adopt(self, stored: Sequence[ScheduleState]) -> list[ScheduleState]:
        for state in stored:
            state.track(self._changes, is_stored=True)
        return [self._known.setdefault(state.schedule_id, state) for state in stored]

    def _flush(self) -> None:
        states = self._changes.take()
        new, changed = new_and_changed(states)
        self.tx.save(_INSERT, new)
        self.tx.save(_UPDATE, changed)
        due = self.tx.kept(NextDue)
        due.held_tick = earlier(due.held_tick, (state.wake_at for state in states))
