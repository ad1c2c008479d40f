"""The names by which runs know their schedules, which outlive the schedules."""

from contextlib import suppress

from sqlalchemy import bindparam, select

from onbeat.core.errors import NotFound, Unavailable
from onbeat.engine.history.run_search import holds
from onbeat.engine.runs.hooks import NameAndZone
from onbeat.schedules.model import Schedule
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.storage.sql import among
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import schedule_states
from onbeat.storage.transaction import Tx

_c = schedule_states.c
_LAST_NAMES = Prepared(select(_c.schedule_id, _c.deleted_name).where(among(_c.schedule_id, "ids")))
_DELETED_AS = Prepared(select(_c.schedule_id).where(_c.deleted_name.is_not(None), _c.deleted_name == bindparam("name")))


def names_of(tx: Tx, ids: set[str]) -> dict[str, NameAndZone]:
    names: dict[str, NameAndZone] = {}
    with suppress(Unavailable):  # runs can be read while the schedules' store is away
        names = {each.id: (each.name, each.settings.cadence.timezone) for each in Schedules.of(tx).get(ids).values()}
    if gone := list(ids - names.keys()):
        names |= {schedule_id: (name, None) for schedule_id, name in tx.rows(_LAST_NAMES, ids=gone)}
    return names


def ids_shown_with(tx: Tx, text: str) -> list[str]:
    """The schedules whose runs a list shows with this text, deleted ones too."""
    deleted = select(_c.schedule_id).where(_c.deleted_name.is_not(None), holds(_c.deleted_name, text))
    found = [each.id for each in Schedules.of(tx).scan(Filter(text=text)) if text.casefold() in _shown(each).casefold()]
    return [*found, *tx.scalars(deleted)]


def _shown(schedule: Schedule) -> str:
    """A run has its own title, but that of a node lacks the command."""
    return f"{schedule.label}\n{schedule.settings.runs_what}" if schedule.kind == "node" else schedule.label


def ids_ever_called(tx: Tx, reference: str) -> list[str]:
    """The schedule that has this name or id prefix, and those that were deleted under the name."""
    schedules = Schedules.of(tx)
    if reference.isprintable() and (deleted := tx.scalars(_DELETED_AS, name=reference)):
        return [*deleted, *filter(None, [schedules.named(reference)])]
    with suppress(NotFound):
        return [schedules.find(reference).id]
    return []
