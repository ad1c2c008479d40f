"""The schedules' part of the migration to format 0002. It goes through the store, which need not be in SQL.

Format 0001 told a pause's cause by its reason's words, and kept a resumed schedule's last pause there too. It had
other words for searching.
"""

import re
from contextlib import suppress

from msgspec import DecodeError
from msgspec.structs import replace

from onbeat.core.errors import OnbeatError
from onbeat.schedules.model import Schedule
from onbeat.schedules.state import PauseCause, ScheduleStates
from onbeat.schedules.store import Filter, ScheduleStore
from onbeat.schedules.stores.repository import Schedules
from onbeat.storage.database import Database
from onbeat.storage.settings import get_setting, set_setting
from onbeat.storage.tables import settings
from onbeat.storage.transaction import Tx

PAGE = 1_000  # schedules in one turn
_PENDING = "schedules_to_upgrade"  # the migration sets it; `before` is the serial that the last page ended with
_CAUSES: dict[PauseCause, str] = {
    "ended": r"its final deadline",
    "imported": r"imported from a crontab; resume it once cron no longer runs it\Z",
    "failures": r"[\d,]+ failures? in a row; the last was run-",
    "unusable": r"its deadlines cannot be worked out: |its workflow \S+ was deleted\Z",
}


async def upgrade_schedules(database: Database) -> None:
    """Processes that start together share the pages, and none goes on before the last is done."""
    if await database.read(_is_needed):
        while await database.write(_upgrade_page):
            pass


def _is_needed(tx: Tx) -> bool:
    """An empty store proves nothing: this process may have been started without ONBEAT_SCHEDULE_STORE."""
    return bool(get_setting(tx, _PENDING) and Schedules.of(tx).page(Filter(), None, 1))


def _upgrade_page(tx: Tx) -> bool:
    """Whether there may be more. A schedule that is in the new form already is left as it is."""
    if not (pending := get_setting(tx, _PENDING)):
        return False
    page = Schedules.of(tx).page(Filter(), pending["before"], PAGE)
    found = [schedule for schedule in page if schedule.paused_reason or not schedule.enabled]
    states = ScheduleStates.of(tx).load([schedule.id for schedule in found])
    for schedule in found:
        state = states[schedule.id]
        if schedule.enabled:
            state.last_pause = schedule.paused_reason
        elif state.pause_cause is None:
            state.pause_cause = _cause(schedule.paused_reason or "")
    # Not through `Schedules`, which would count this as an edit.
    changed = [new for schedule in page if (new := _upgraded(schedule)) != schedule]
    tx.service(ScheduleStore).update(tx, changed)  # type: ignore[type-abstract]
    if page:
        set_setting(tx, _PENDING, {"before": page[-1].serial})
    else:
        tx.write(settings.delete().where(settings.c.name == _PENDING))
    return bool(page)


def _upgraded(schedule: Schedule) -> Schedule:
    new = replace(schedule, paused_reason=None if schedule.enabled else schedule.paused_reason)
    with suppress(DecodeError, OnbeatError):  # the ticker will pause it, and say why
        new.search = schedule.words_shown(schedule.settings)
    return new


def _cause(reason: str) -> PauseCause:
    return next((cause for cause, words in _CAUSES.items() if re.match(words, reason)), "asked")
