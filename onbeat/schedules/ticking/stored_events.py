"""Events that no run has had yet: those whose ticks are held, and those that are there for a deadline to use."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import bindparam, func, select

from onbeat.schedules.state import ScheduleState
from onbeat.schedules.triggers import Upstream
from onbeat.secrets.vault import vault_of
from onbeat.storage.statements import Delete, Insert, Prepared, columns_of
from onbeat.storage.tables import stored_events
from onbeat.storage.transaction import Tx

HELD, FILE = "held", "file"  # values of `source`


class Event(Struct):
    schedule_id: str
    trigger_tag: str  # what follows `trigger:` on its run
    happened_at: int
    document: str  # what the body sees, as JSON; sealed, if it has been stored and holds a secret
    source: str = HELD
    serial: int = 0
    tick_at: int | None = None
    hops: int = 0
    is_wanted: bool = False

    @property
    def tags(self) -> list[str]:
        return [f"trigger:{self.trigger_tag}"] if self.trigger_tag else []

    @property
    def scheduled_at(self) -> int | None:
        """The time that its run inherits, in place of its tick's."""
        return self.happened_at if self.trigger_tag == "after" else None


_c = stored_events.c
_OF_SOURCE = (_c.schedule_id == bindparam("schedule"), _c.source == bindparam("wanted"))
_BY_THEN = _c.happened_at <= bindparam("until")
_EVENTS = select(*columns_of(Event, stored_events)).where(*_OF_SOURCE)
_OLDEST = Prepared(_EVENTS.order_by(_c.serial).limit(bindparam("most")), Event)
_NEWEST = Prepared(_EVENTS.order_by(_c.serial.desc()).limit(1), Event)
_BETWEEN = Prepared(_EVENTS.where(_c.happened_at >= bindparam("since"), _BY_THEN).order_by(_c.serial), Event)
_TIMES = Prepared(
    select(_c.source, _c.happened_at).where(
        _c.schedule_id == bindparam("schedule"), _c.happened_at >= bindparam("since"), _BY_THEN
    )
)
_TICKS = Prepared(select(_c.tick_at).where(*_OF_SOURCE).order_by(_c.serial))
_COUNT = Prepared(select(func.count()).select_from(stored_events).where(*_OF_SOURCE))
_DELETE_BY_THEN = Prepared(stored_events.delete().where(*_OF_SOURCE, _BY_THEN))
_DELETE_ALL = Prepared(stored_events.delete().where(*_OF_SOURCE))
_INSERT, _DELETE = Insert(stored_events), Delete(stored_events)


def source_of(upstream: Upstream) -> str:
    return f"after {upstream.name}"


def store(tx: Tx, event: Event) -> None:
    tx.save(_INSERT, [replace(event, serial=tx.serial(), document=vault_of(tx).seal(event.document))])


def hold(tx: Tx, state: ScheduleState, event: Event) -> None:
    store(tx, event)
    state.held_events = (state.held_events or 0) + 1


def release(tx: Tx, state: ScheduleState, event: Event) -> None:
    tx.save(_DELETE, [event])
    state.held_events = (state.held_events or 1) - 1


def release_all(tx: Tx, state: ScheduleState) -> list[int]:
    """Returns the times of their ticks."""
    held = tx.scalars(_TICKS, schedule=state.schedule_id, wanted=HELD)
    delete(tx, state.schedule_id, HELD)
    state.held_events = None
    return held


def oldest(tx: Tx, schedule_id: str, source: str, most: int) -> Sequence[Event]:
    return tx.rows(_OLDEST, schedule=schedule_id, wanted=source, most=most)


def newest_held(tx: Tx, schedule_id: str) -> Event:
    event: Event = tx.first(_NEWEST, schedule=schedule_id, wanted=HELD)
    return event


def between(tx: Tx, schedule_id: str, source: str, since: int, until: int) -> Sequence[Event]:
    return tx.rows(_BETWEEN, schedule=schedule_id, wanted=source, since=since, until=until)


def times_between(tx: Tx, schedule_id: str, since: int, until: int) -> Iterable[tuple[str, int]]:
    """Each one's source, and when it happened."""
    return tx.rows(_TIMES, schedule=schedule_id, since=since, until=until)


def count(tx: Tx, schedule_id: str, source: str) -> int:
    return int(tx.scalar(_COUNT, schedule=schedule_id, wanted=source))


def delete(tx: Tx, schedule_id: str, source: str, until: int | None = None) -> None:
    if until is None:
        tx.later(_DELETE_ALL, schedule=schedule_id, wanted=source)
    else:
        tx.later(_DELETE_BY_THEN, schedule=schedule_id, wanted=source, until=until)
