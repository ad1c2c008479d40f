"""What one transaction records about schedules: their ticks, and the marks that carry over between ticks."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import bindparam

from onbeat.api.records import Outcome
from onbeat.core.values import from_json, to_json
from onbeat.storage.bulk import Insert, Update
from onbeat.storage.sql import among, earliest
from onbeat.storage.tables import marks, ticks
from onbeat.storage.transaction import Tx

_INSERT_MARKS = Insert(marks)
_UPDATE_MARKS = Update(marks, marks.c.keys()[1:], ["schedule_id"])
_INSERT_TICKS = Insert(ticks)
_UPDATE_TICKS = Update(ticks, ticks.c.keys()[2:], ticks.c.keys()[:2])
_MARKS = marks.select().where(among(marks.c.schedule_id, "ids"))
_WOKEN = marks.select().where(marks.c.wake_at <= bindparam("now")).order_by(marks.c.wake_at).limit(bindparam("most"))
_WAITING = marks.select().where(marks.c.waiting_on.is_not(None), among(marks.c.waiting_on, "targets"))
_NEXT_WAKE = earliest(marks.c.wake_at)


class Mark(Struct, eq=False, gc=False):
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

    @property
    def held(self) -> list[int]:
        """Deadlines, oldest first."""
        return from_json(self.held_json) if self.held_json else []

    def hold(self, deadlines: list[int]) -> None:
        self.held_json = to_json(deadlines) if deadlines else None
        if not deadlines:
            self.catching_up, self.wake_at, self.waiting_on = False, None, None


class NextDue(Struct):
    at: int | None = None  # None until it has been looked up


def next_due_at(_tx: Tx) -> NextDue:
    """When the ticker next has work. Remembered, and forgotten by whatever changes the answer."""
    return NextDue()


class Journal:
    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        # For metrics:
        self.outcomes: list[Outcome] = []
        self.lags_ms: list[int] = []
        self._marks: dict[str, Mark] = {}
        self._unwritten: set[str] = set()
        self._changed: dict[Mark, None] = {}
        self._new_ticks: dict[tuple[str, int], tuple[Any, ...]] = {}
        self._settled_ticks: dict[tuple[str, int], tuple[Any, ...]] = {}
        self._will_flush = False

    def marks(self, schedule_ids: Iterable[str]) -> dict[str, Mark]:
        """A mapping that has a mark for each of the ids."""
        known = self._marks
        if missing := [schedule_id for schedule_id in schedule_ids if schedule_id not in known]:
            self._adopt(self._tx.rows(_MARKS, ids=missing))
            for schedule_id in missing:
                if schedule_id not in known:
                    self._blank(schedule_id)
        return known

    def mark(self, schedule_id: str) -> Mark:
        return self.marks([schedule_id])[schedule_id]

    def begin(self, schedule_id: str) -> None:
        self.touch(self._blank(schedule_id))

    def woken(self, limit: int) -> list[Mark]:
        """Including those that this transaction has woken. The longest held go first, so that none starves."""
        now = self._tx.now
        stored = self._adopt(self._tx.rows(_WOKEN, now=now, most=limit))
        awake = [mark for mark in {*stored, *self._changed} if mark.wake_at is not None and mark.wake_at <= now]
        return sorted(awake, key=lambda mark: (mark.held[:1], mark.schedule_id))

    def waiting_on(self, targets: set[str]) -> list[Mark]:
        if not targets:
            return []
        stored = self._adopt(self._tx.rows(_WAITING, targets=list(targets)))
        return [mark for mark in {*stored, *self._changed} if mark.waiting_on in targets]

    def next_wake_at(self) -> int | None:
        at: int | None = self._tx.scalar(_NEXT_WAKE)
        return at

    def wake(self, mark: Mark) -> None:
        if mark.held_json:
            mark.wake_at = 0
            self.touch(mark)
            self._tx.forget(next_due_at)

    def touch(self, mark: Mark) -> None:
        self._changed[mark] = None
        self._flush_later()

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
        key = (schedule_id, deadline)
        self.outcomes.append(outcome)
        pending = self._settled_ticks if was_held and key not in self._new_ticks else self._new_ticks
        pending[key] = (schedule_id, deadline, self._tx.now, outcome, reason, run_id, count)
        self._flush_later()

    def _blank(self, schedule_id: str) -> Mark:
        self._unwritten.add(schedule_id)
        return self._marks.setdefault(schedule_id, Mark(schedule_id))

    def _adopt(self, rows: Iterable[Any]) -> list[Mark]:
        return [self._marks.setdefault(row[0], Mark(*row)) for row in rows]

    def _flush_later(self) -> None:
        if not self._will_flush:
            self._will_flush = True
            self._tx.before_commit.append(self.flush)

    def flush(self) -> None:
        tx, rows = self._tx, list(map(astuple, self._changed))
        tx.write_many(_INSERT_MARKS, [row for row in rows if row[0] in self._unwritten])
        tx.write_many(_UPDATE_MARKS, [(*row[1:], row[0]) for row in rows if row[0] not in self._unwritten])
        tx.write_many(_INSERT_TICKS, list(self._new_ticks.values()))
        tx.write_many(_UPDATE_TICKS, [row[2:] + row[:2] for row in self._settled_ticks.values()])
        if any(mark.wake_at is not None for mark in self._changed):
            tx.forget(next_due_at)
        self._unwritten.difference_update(row[0] for row in rows)
        self._changed, self._new_ticks, self._settled_ticks, self._will_flush = {}, {}, {}, False
