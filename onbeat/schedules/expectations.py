"""The successes that schedules are waiting for. `ticking/lateness.py` judges each when its time comes."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct
from sqlalchemy import bindparam, func, select

from onbeat.engine.runs.wakeups import NEVER
from onbeat.schedules.model import Schedule, Settings
from onbeat.storage.changes import Changes
from onbeat.storage.sql import among, earliest
from onbeat.storage.statements import Delete, Insert, Prepared, columns_of
from onbeat.storage.tables import expectations
from onbeat.storage.transaction import Part, Reply, Tx

_SCHEDULES_PER_PASS = 128
_ROWS_PER_PASS = 1_500  # a whole backlog of one schedule fits


class Expectation(Struct, frozen=True, gc=False):
    schedule_id: str
    kind: Literal["by", "every"]
    since: int  # what its due time counts from: a tick's deadline, or else the last success or resume
    check_at: int  # never after its due time
    is_raised: bool = False


_c = expectations.c
_IS_DUE = _c.check_at <= bindparam("now")
_NEXT_CHECK = Prepared(earliest(_c.check_at))
_DUE_SCHEDULES = Prepared(select(_c.schedule_id).where(_IS_DUE).order_by(_c.check_at).limit(_SCHEDULES_PER_PASS))
_DUE = Prepared(
    select(*columns_of(Expectation, expectations))
    .where(among(_c.schedule_id, "ids"), _IS_DUE)
    .order_by(*expectations.primary_key)
    .limit(_ROWS_PER_PASS),
    Expectation,
)
_OLDEST_TICKS = Prepared(
    select(_c.schedule_id, func.min(_c.since))
    .where(among(_c.schedule_id, "ids"), _c.kind == "by")
    .group_by(_c.schedule_id)
)
_OWN = _c.schedule_id == bindparam("schedule")
_CHECK_NOW = expectations.update().values(check_at=0)
_CHECK_OWN_NOW = Prepared(_CHECK_NOW.where(_OWN))
_DELETE_EVERY = Prepared(expectations.delete().where(_OWN, _c.kind == "every"))
_INSERT, _DELETE = Insert(expectations), Delete(expectations)


class _NextCheck:
    """It may be early, but never late. Asking for it takes no round trip of its own."""

    def __init__(self, tx: Tx) -> None:
        self.ask(tx)

    def ask(self, tx: Tx) -> None:
        self._at = NEVER
        self._reply: Reply | None = tx.later(_NEXT_CHECK)

    def note(self, times: Iterable[int]) -> None:
        self._at = min([self._at, *times])

    @property
    def at(self) -> int:
        if self._reply:
            self.note(row[0] for row in self._reply.rows)
            self._reply = None
        return self._at


def ask_for_next_check(tx: Tx) -> None:
    tx.kept(_NextCheck)


def next_check_at(tx: Tx) -> int:
    tx.flush([expectations])
    return tx.kept(_NextCheck).at


def expect_ticks(tx: Tx, schedule: Schedule, deadlines: Iterable[int]) -> None:
    """For a schedule with `expect_by`, and the ticks that it has just been given."""
    for deadline in deadlines:
        if (due_at := due_time(schedule, "by", deadline)) is not None:
            Expectations.of(tx).put(Expectation(schedule.id, "by", deadline, due_at))


def expect_success(tx: Tx, schedule: Schedule) -> None:
    """Count `expect_every` from now."""
    if (due_at := due_time(schedule, "every", tx.now)) is not None:
        tx.later(_DELETE_EVERY, schedule=schedule.id)
        Expectations.of(tx).put(Expectation(schedule.id, "every", tx.now, due_at))


def revise_expectations(tx: Tx, schedule: Schedule, old: Settings) -> None:
    """After an edit, what is yet to be judged follows the new settings."""
    if old.expect_every is None:
        expect_success(tx, schedule)
    if (old.expect_by or old.expect_every) and _due_settings(old) != _due_settings(schedule.settings):
        Expectations.of(tx).check_again(schedule)


def _due_settings(settings: Settings) -> tuple[str | None, ...]:
    return settings.expect_by, settings.expect_every, settings.cadence.timezone


def due_time(schedule: Schedule, kind: str, since: int) -> int | None:
    settings = schedule.settings
    due = settings.expect_by if kind == "by" else settings.expect_every
    return None if due is None else settings.cadence.due_time(due, since)


class Expectations(Part):
    def __init__(self, tx: Tx) -> None:
        super().__init__(tx)
        self._put, self._removed = Changes[Expectation](), Changes[Expectation]()
        tx.track([expectations], [self._put, self._removed], self._flush)

    def put(self, expectation: Expectation) -> None:
        self._put.add(expectation)

    def take_due(self) -> Sequence[Expectation]:
        """They are removed, unless they are put back. Those of one schedule come together, oldest first."""
        tx = self.tx
        ids = set(tx.scalars(_DUE_SCHEDULES, now=tx.now))
        due: Sequence[Expectation] = tx.rows(_DUE, ids=list(ids), now=tx.now) if ids else []
        if len(due) == _ROWS_PER_PASS and due[0].schedule_id != due[-1].schedule_id:
            due = [each for each in due if each.schedule_id != due[-1].schedule_id]
        for expectation in due:
            self._removed.add(expectation)
        tx.kept(_NextCheck).ask(tx)
        return due

    def check_again(self, schedule: Schedule) -> None:
        self.tx.later(_CHECK_OWN_NOW, schedule=schedule.id)
        self._note([0])

    def check_those_begun_after(self, at: int) -> None:
        """The clock has gone back."""
        if self.tx.write(_CHECK_NOW.where(_c.kind == "every", _c.since > at)):
            self._note([0])

    def oldest_ticks(self, schedule_ids: Iterable[str]) -> dict[str, int]:
        """By schedule, the first deadline that has yet to be judged."""
        return dict(self.tx.rows(_OLDEST_TICKS, ids=list(schedule_ids)))

    def _note(self, times: Iterable[int]) -> None:
        if next_check := self.tx.memory.kept.get(_NextCheck):
            next_check.note(times)

    def _flush(self) -> None:
        put = {(each.schedule_id, each.kind, each.since): each for each in self._put.take()}.values()
        # After the clock has gone back, a deadline that was missed comes again.
        self.tx.save(_DELETE, [*self._removed.take(), *put])
        self.tx.save(_INSERT, put)
        self._note(each.check_at for each in put)
