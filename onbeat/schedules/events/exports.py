"""What an export takes along so that no event is lost: those that have not run, and which files were seen."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import and_, bindparam, select

from onbeat.schedules.state import ScheduleState
from onbeat.schedules.ticking.stored_events import FILE
from onbeat.secrets.vault import vault_of
from onbeat.storage.tables import deliveries, file_watches, seen_files, stored_events, ticks
from onbeat.storage.transaction import Tx

EVENT_TABLES = {"events": stored_events, "held_ticks": ticks, "deliveries": deliveries, "seen_files": seen_files}
_HELD = ticks.select().where(ticks.c.schedule_id == bindparam("schedule"), ticks.c.outcome == "held")
_OF_EVENTS = and_(
    stored_events.c.schedule_id == deliveries.c.schedule_id, stored_events.c.tick_at == deliveries.c.tick_at
)
_w = file_watches.c


def event_rows(tx: Tx, states: Iterable[ScheduleState]) -> dict[str, list[dict[str, Any]]]:
    """By the names of `EVENT_TABLES`. A secret in an event stays encrypted, unless the event only names a file."""
    events = sorted((row._asdict() for row in tx.rows(stored_events.select())), key=lambda event: event["serial"])
    for serial, event in enumerate(events, -len(events)):  # before any that the next installation accepts
        event["serial"] = serial
        if event["source"] == FILE:
            event["document"] = vault_of(tx).unsealed(event["document"])
    holding = [state.schedule_id for state in states if state.held_json or state.held_events]
    found = {
        "held_ticks": [row for schedule_id in holding for row in tx.rows(_HELD, schedule=schedule_id)],
        "deliveries": tx.rows(deliveries.select().join(stored_events, _OF_EVENTS)),
        "seen_files": tx.rows(seen_files.select()),
    }
    return {"events": events} | {
        section: [row._asdict() for row in sorted(rows, key=lambda row: row[:2])] for section, rows in found.items()
    }


def watches(tx: Tx) -> dict[str, dict[str, Any]]:
    """By schedule, when its watch began."""
    rows = tx.rows(select(_w.schedule_id, _w.since_ns, _w.existing))
    return {row.schedule_id: {"since_ns": row.since_ns, "existing": row.existing} for row in rows}


def continue_watch(tx: Tx, schedule_id: str, watch: dict[str, Any]) -> None:
    tx.write(file_watches.update().where(_w.schedule_id == schedule_id).values(watch))
