"""Export and import: every definition of an installation as one document, in the form in which it is stored.

Nothing is compiled again, so whatever runs in one installation runs alike in the next.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Table, false, func, select

from onbeat.api.records import AuditSubject, Imported
from onbeat.audit.recording import record_change
from onbeat.core.aside import aside
from onbeat.core.batches import batches
from onbeat.core.clock import from_iso, to_iso
from onbeat.core.digests import digest
from onbeat.core.errors import Conflict, Invalid
from onbeat.core.values import from_json, to_json
from onbeat.engine.history.runs import STORED_LIVE
from onbeat.schedules.events.edits import follow_edit
from onbeat.schedules.events.exports import EVENT_TABLES, continue_watch, event_rows, watches
from onbeat.schedules.expectations import expect_success
from onbeat.schedules.model import Schedule, Settings
from onbeat.schedules.sources.plans import Plan, carry_out, in_turns, rows_for
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.ticker import set_maintenance
from onbeat.schedules.ticking.watermark import exported_watermarks, import_watermark
from onbeat.secrets.vault import EXISTING
from onbeat.storage import tables
from onbeat.storage.database import Storage
from onbeat.storage.settings import get_setting, set_setting
from onbeat.storage.sql import among
from onbeat.storage.statements import Delete, Insert
from onbeat.storage.transaction import Tx
from onbeat.workflows.sent_files import Archive, archives_of_signals, load_archive

Document = dict[str, Any]
_FORMAT = 1
_UNFINISHED = "unfinished_import"  # a setting: the checksum of the document, until all of it is stored
_TABLES = {
    "vars": tables.var_values,
    "calendars": tables.calendars,
    "workflows": tables.workflows,
    "versions": tables.versions,
    "handlers": tables.handlers,
    "applied": tables.applied,
}
_AUDITED_AS: dict[Table | None, AuditSubject] = {
    tables.var_values: "var",
    tables.calendars: "calendar",
    tables.versions: "workflow",
    tables.handlers: "handler",
}
_TIMES = {"created_at", "updated_at", "deadline", "due_at", "decided_through", "planned_at"}
_JSON = {"document", "settings"}
_NOT_EXPORTED = {"serial", "kind", "target", "tags", "search", "settings_json", "revision"}  # a store works them out
_SCHEDULE_FIELDS = [field for field in Schedule.__struct_fields__ if field not in _NOT_EXPORTED]
_STATE_FIELDS = ("pause_cause", "manual_skip", "held_json", "catching_up", "held_events", "event_tick_at")
_IDS_PER_QUERY = 2_000
_UNFINISHED_RUNS = select(func.count()).where(tables.runs.c.status.in_(STORED_LIVE))


def _readable(row: Document) -> Document:
    return {
        key: to_iso(value) if key in _TIMES else from_json(value) if key in _JSON else value
        for key, value in row.items()
        if value is not None
    }


def _as_stored(entry: Document) -> Document:
    return {
        key: from_iso(value) if key in _TIMES else to_json(value) if key in _JSON else value
        for key, value in entry.items()
    }


def export(tx: Tx) -> bytes:
    """As JSON."""
    rows: dict[str, list[Document]] = {}
    for section, table in _TABLES.items():  # sorted here, because databases differ in how they sort text
        rows[section] = [row._asdict() for row in sorted(tx.rows(table.select()), key=lambda row: row[:2])]
    schedules = list(Schedules.of(tx).scan(Filter()))[::-1]
    for ids in batches([schedule.id for schedule in schedules], _IDS_PER_QUERY):
        ScheduleStates.of(tx).load(ids)
    states, watched = ScheduleStates.of(tx).load(()), watches(tx)
    events = event_rows(tx, (states[schedule.id] for schedule in schedules))
    watermarks = exported_watermarks(tx, (states[schedule.id] for schedule in schedules))

    def outline() -> Document:
        rows["schedules"] = [
            {field: getattr(schedule, field) for field in _SCHEDULE_FIELDS}
            | {field: getattr(states[schedule.id], field) for field in _STATE_FIELDS}
            | {"settings": schedule.settings_json, "watch": watched.get(schedule.id)}
            | {"watermark": watermarks.get(schedule.id)}
            for schedule in schedules
        ]
        return {section: list(map(_readable, found)) for section, found in rows.items()} | events

    document = {"onbeat_export": _FORMAT, "secrets": sorted(tx.scalars(EXISTING)), **tx.wait_for(outline)}
    document["runs_left_behind"] = tx.scalar(_UNFINISHED_RUNS)
    graphs: dict[str, str] = {}
    for ids in batches(_graph_ids(document), _IDS_PER_QUERY):
        query = select(tables.graphs.c.id, tables.graphs.c.document).where(among(tables.graphs.c.id, "ids"))
        graphs.update(tx.rows(query, ids=ids))
    document["graphs"] = bodies = tx.wait_for(lambda: {key: from_json(graphs[key]) for key in sorted(graphs)})
    of_graphs = {graph["files"]["archive"] for graph in bodies.values() if "files" in graph}
    archive_ids = sorted(of_graphs | archives_of_signals(tx))
    archives = dict(load_archive(tx, archive_id) for archive_id in archive_ids)

    def finish() -> bytes:
        document["files"] = msgspec.to_builtins(archives)
        return msgspec.json.encode({**document, "checksum": digest(document, size=16)})

    return tx.wait_for(finish)


def _graph_ids(document: Document) -> list[str]:
    bodies = [each["settings"]["body"] for each in document["schedules"]]
    bodies += (each["document"]["body"] for each in document["handlers"])
    return list({each["graph_id"] for each in (*document["versions"], *bodies) if each.get("graph_id")})


class _Row(Struct):
    table: Table | None  # None for a schedule, which may be kept elsewhere
    cells: Document

    @property
    def size(self) -> int:
        return rows_for(*(cell for cell in self.cells.values() if isinstance(cell, str)))


async def import_document(storage: Storage, document: Document, actor: str) -> Imported:
    turns = await aside(_turns, document)

    async def make_plan() -> Plan[Imported]:
        stored = await storage.read(lambda tx: tx.scalars(EXISTING))
        result: Imported = {
            "workflows": sum(not workflow["deleted"] for workflow in document["workflows"]),
            "schedules": len(document["schedules"]),
            "handlers": len(document["handlers"]),
            "calendars": len(document["calendars"]),
            "vars": len(document["vars"]),
            "missingSecrets": sorted(set(document["secrets"]).difference(stored)),
        }
        return Plan(result, turns)

    return await carry_out(storage, make_plan, actor)


def _turns(document: Document) -> list[Callable[[Tx], None]]:
    """What a definition needs is stored before it."""
    if (written_as := document.get("onbeat_export")) != _FORMAT:
        is_newer = type(written_as) is int and written_as > _FORMAT
        raise Invalid(
            "a newer onbeat exported this; upgrade first" if is_newer else "`onbeat export` did not write this"
        )
    checksum = document.get("checksum")
    if checksum != digest({key: value for key, value in document.items() if key != "checksum"}, size=16):
        raise Invalid("the export was edited or cut short; import it as it was written, and make changes afterwards")
    archives = map(Archive.of, msgspec.convert(document["files"], dict[str, bytes]).values())
    rows = [_Row(tables.graphs, {"id": key, "document": to_json(graph)}) for key, graph in document["graphs"].items()]
    rows += (_Row(table, entry) for section, table in EVENT_TABLES.items() for entry in document[section])
    for section, table in (*_TABLES.items(), ("schedules", None)):
        rows += (_Row(table, _as_stored(entry)) for entry in document[section])
    return [
        partial(_begin, checksum, [entry["id"] for entry in document["schedules"]]),
        *(turn for archive in archives for turn in archive.turns()),
        *(partial(_store, some) for some in in_turns([rows], lambda row: row.size)),
        partial(set_setting, name=_UNFINISHED, value=None),
    ]


def _begin(checksum: str, schedule_ids: list[str], tx: Tx) -> None:
    if get_setting(tx, _UNFINISHED) != checksum:
        if held := next(_kinds_stored(tx, schedule_ids), None):
            raise Conflict(f"an import needs an empty installation, and this one has {held}", code="not_empty")
        set_setting(tx, _UNFINISHED, checksum)
    set_maintenance(tx, True)


def _kinds_stored(tx: Tx, schedule_ids: list[str]) -> Iterator[str]:
    if Schedules.of(tx).page(Filter(), None, 1):
        yield "schedules"
    for section, table in _TABLES.items():
        query = table.select().where(table.c.deleted == false()) if section == "workflows" else table.select()
        if tx.first(query.limit(1)):
            yield "signals" if section == "applied" else section
    states = tables.schedule_states
    known = states.select().where(among(states.c.schedule_id, "ids")).limit(1)
    if any(tx.first(known, ids=ids) for ids in batches(schedule_ids, _IDS_PER_QUERY)):
        yield "the history of deleted schedules that the export has too; import it into a new home or database"


def _store(rows: list[_Row], tx: Tx) -> None:
    """It may be done again, after an import that was cut short."""
    for table in (tables.graphs, *EVENT_TABLES.values(), *_TABLES.values()):
        if found := [{"stored_at": tx.now, **row.cells} for row in rows if row.table is table]:
            tx.write_many(Delete(table), [tuple(each[key.name] for key in table.primary_key) for each in found])
            tx.write_many(Insert(table), [tuple(each.get(column.name) for column in table.c) for each in found])
    subject: AuditSubject | None
    for row in rows:
        if subject := "signal" if row.cells.get("subject") == "signal" else _AUDITED_AS.get(row.table):
            name = row.cells["name"]
            values = {key: value for key, value in _readable(row.cells).items() if key not in ("name", "packed")}
            record_change(tx, subject, name, None, values, workflow=name if subject == "workflow" else None)
    entries = [row.cells for row in rows if row.table is None]
    existing = Schedules.of(tx).get(entry["id"] for entry in entries)
    Schedules.of(tx).look_up_names([entry["name"] for entry in entries if "name" in entry])
    for entry in entries:
        if entry["id"] not in existing:
            _add_schedule(tx, entry)


def _add_schedule(tx: Tx, entry: Document) -> None:
    fields: Any = dict.fromkeys(_NOT_EXPORTED, "") | {field: entry.get(field) for field in _SCHEDULE_FIELDS}
    schedule = Schedule(**fields | {"serial": tx.serial(), "revision": 0})
    settings = msgspec.json.decode(entry["settings"], type=Settings)
    schedule.configure(schedule.name, settings)
    schedule.settings_json = entry["settings"]
    Schedules.of(tx).take_name(schedule, schedule.name)
    Schedules.of(tx).add(schedule)
    state = ScheduleStates.of(tx).add(schedule.id)
    for field in _STATE_FIELDS:
        setattr(state, field, entry.get(field))
    state.wake()
    if watermark := entry.get("watermark"):
        import_watermark(tx, state, watermark)
    follow_edit(tx, schedule, None, settings)
    if watch := entry.get("watch"):
        continue_watch(tx, schedule.id, watch)
    expect_success(tx, schedule)
