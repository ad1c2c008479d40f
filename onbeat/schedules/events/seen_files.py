"""What is stored about watched files. Any server may report them, and only one that knew the latest state is heard."""

import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import bindparam, select

from onbeat.core.clock import DAY, MINUTE, SECOND, to_iso
from onbeat.core.values import to_json
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.history.retention import BATCH
from onbeat.engine.runs.peers import Peers
from onbeat.schedules.events.accepting import accept, room_for_events
from onbeat.schedules.events.folders import File, Unreadable
from onbeat.schedules.model import Schedule
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.alerts import begin_failing, recover
from onbeat.schedules.ticking.stored_events import FILE, Event
from onbeat.schedules.triggers import Triggers
from onbeat.storage.database import Database
from onbeat.storage.memory import cached
from onbeat.storage.sql import among
from onbeat.storage.statements import Delete, Insert, Prepared, columns_of
from onbeat.storage.tables import file_watches, schedule_states, seen_files
from onbeat.storage.transaction import Tx

_GONE_KNOWN_MS = 7 * DAY
# How long a folder is unreadable before its schedule fails. With several servers, another gets time to read it.
_GRACE_MS, _GRACE_FOR_OTHERS_MS = 3 * SECOND, MINUTE


class Watch(Struct):
    schedule_id: str
    pattern: str
    settle_ms: int
    since_ns: int
    existing: int | None
    revision: int
    unreadable_since: int | None
    problem: str | None
    failing_since: int | None = None  # the schedule's


class Seen(Struct, frozen=True, gc=False):
    schedule_id: str
    path_hash: str
    size: int
    modified_ns: int
    changed_ns: int
    gone_at: int | None = None


class Finding(NamedTuple):
    seen: Seen
    arrived: File | None = None  # if it is an event


_w = file_watches.c
_WATCHES = select(*(_w[field] for field in Watch.__struct_fields__[:-1]), schedule_states.c.failing_since).join_from(
    file_watches, schedule_states, schedule_states.c.schedule_id == _w.schedule_id
)
ALL_WATCHES = Prepared(_WATCHES, Watch)
_WATCH = Prepared(_WATCHES.where(_w.schedule_id == bindparam("schedule")), Watch)
_EXISTING = Prepared(select(_w.schedule_id, _w.existing).where(among(_w.schedule_id, "ids")))
_SEEN = Prepared(
    select(*columns_of(Seen, seen_files))
    .where(seen_files.c.schedule_id == bindparam("schedule"), seen_files.c.path_hash > bindparam("after"))
    .order_by(seen_files.c.path_hash)
    .limit(8 * BATCH),
    Seen,
)
_ADD_WATCH, _INSERT, _DELETE = Insert(file_watches), Insert(seen_files), Delete(seen_files)


@cached
def is_anything_watched(tx: Tx) -> bool:
    return tx.first(select(_w.schedule_id).limit(1)) is not None


def rewatch(tx: Tx, schedule_id: str, old: Triggers, new: Triggers) -> None:
    """Under a new glob, the files that are there already do not count."""
    if old.glob == new.glob:
        _update(tx, schedule_id, settle_ms=new.settle_ms)
        return
    if old.glob:
        if watch := tx.first(_WATCH, schedule=schedule_id):
            note_readable(watch, tx)
        for table in (file_watches, seen_files):
            tx.write(table.delete().where(table.c.schedule_id == schedule_id))
    if new.glob:
        tx.save(
            _ADD_WATCH, [Watch(schedule_id, new.glob, new.settle_ms, time.time_ns(), None, tx.serial(), None, None)]
        )


def existing_files(tx: Tx, schedule_ids: Collection[str]) -> dict[str, int | None]:
    return dict(tx.rows(_EXISTING, ids=list(schedule_ids))) if schedule_ids else {}


def read_seen(schedule_id: str, tx: Tx) -> dict[str, Seen]:
    found: dict[str, Seen] = {}
    after = ""
    while page := tx.rows(_SEEN, schedule=schedule_id, after=after):
        found.update((seen.path_hash, seen) for seen in page)
        after = page[-1].path_hash
    return found


def record(watch: Watch, findings: Sequence[Finding], existing: int | None, tx: Tx) -> tuple[int, int] | None:
    """The new revision and how many of the `findings` there was room for, or None if they are out of date."""
    stored = tx.first(_WATCH, schedule=watch.schedule_id)
    schedule = Schedules.of(tx).by_id(watch.schedule_id)
    if stored is None or schedule is None or stored.revision != watch.revision:
        return None
    room, rows, events = room_for_events(tx, schedule), [], list[tuple[Schedule, Event]]()
    for seen, file in findings:
        if file and len(events) >= room:
            break
        rows.append(seen)
        if file:
            facts = {"path": file.path, "size": file.size, "modified_at": to_iso(seen.modified_ns // 1_000_000)}
            events.append((schedule, Event(schedule.id, "file", tx.now, to_json({"file": facts}), FILE)))
    if findings and not rows:
        return watch.revision, 0
    tx.save(_DELETE, rows)
    tx.save(_INSERT, rows)
    _update(tx, schedule.id, revision=(revision := tx.serial()), existing=existing)
    accept(tx, events)
    Runs.of(tx).settle()
    return revision, len(rows)


def note_unreadable(watch: Watch, error: Unreadable, tx: Tx) -> None:
    stored = tx.first(_WATCH, schedule=watch.schedule_id)
    schedule = Schedules.of(tx).by_id(watch.schedule_id)
    if stored is None or schedule is None or stored.since_ns != watch.since_ns:
        return
    is_alone = sum(peer.ticking for peer in tx.service(Peers).alive(tx)) <= 1
    is_new = stored.existing is None and is_alone  # whoever has just made it is told at once
    if is_new and error.is_missing:
        _update(tx, schedule.id, existing=0, revision=tx.serial())
    if (since := stored.unreadable_since) is None:
        _update(tx, schedule.id, unreadable_since=(since := tx.now))
    if is_new or abs(tx.now - since) >= (_GRACE_MS if is_alone else _GRACE_FOR_OTHERS_MS):
        _update(tx, schedule.id, problem=str(error))
        begin_failing(tx, schedule, str(error))
        Runs.of(tx).settle()


def note_readable(watch: Watch, tx: Tx) -> None:
    _update(tx, watch.schedule_id, unreadable_since=None, problem=None)
    schedule = Schedules.of(tx).by_id(watch.schedule_id)
    if schedule and watch.problem and ScheduleStates.of(tx).get(schedule.id).failing_reason == watch.problem:
        recover(tx, schedule)
        Runs.of(tx).settle()


async def prune_gone_files(database: Database, _cutoff: int) -> None:
    """They are remembered for a while, because a folder that is not mounted looks empty."""

    def prune(tx: Tx) -> int:
        query = select(*seen_files.primary_key).where(seen_files.c.gone_at < tx.now - _GONE_KNOWN_MS)
        old = [tuple(row) for row in tx.rows(query.limit(BATCH))]
        tx.write_many(_DELETE, old)
        for schedule_id in {schedule_id for schedule_id, _ in old}:
            _update(tx, schedule_id, revision=tx.serial())
        return len(old)

    while await database.write(prune) == BATCH:
        pass


def _update(tx: Tx, schedule_id: str, **values: Any) -> None:
    tx.write(file_watches.update().where(_w.schedule_id == schedule_id).values(values))
