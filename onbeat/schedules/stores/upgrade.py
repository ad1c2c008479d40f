"""The schedules' part of the migration to format 0002. It goes through the store, which need not be in SQL."""

from msgspec.structs import replace

from onbeat.schedules.state import PauseCause, ScheduleStates
from onbeat.schedules.store import Filter, ScheduleStore
from onbeat.schedules.stores.repository import Schedules
from onbeat.storage.settings import get_setting
from onbeat.storage.tables import settings
from onbeat.storage.transaction import Tx

PENDING = "schedules_to_upgrade"  # the setting by which the migration asks for it


def upgrade_schedules(tx: Tx) -> None:
    """Format 0001 told a pause's cause by its reason's words, and kept a resumed schedule's last pause there too."""
    if not get_setting(tx, PENDING):
        return
    found = [each for each in Schedules.of(tx).scan(Filter()) if each.paused_reason or not each.enabled]
    states = ScheduleStates.of(tx).load([schedule.id for schedule in found])
    for schedule in found:
        if schedule.enabled:
            states[schedule.id].last_pause = schedule.paused_reason
        else:
            states[schedule.id].pause_cause = _cause(schedule.paused_reason or "")
    # Not through `Schedules`, which would count this as an edit.
    resumed = [replace(schedule, paused_reason=None) for schedule in found if schedule.enabled]
    tx.service(ScheduleStore).update(tx, resumed)  # type: ignore[type-abstract]
    tx.write(settings.delete().where(settings.c.name == PENDING))


def _cause(reason: str) -> PauseCause:
    if reason.startswith("its final deadline"):
        return "ended"
    if reason.startswith("imported from a crontab;"):
        return "imported"
    if " in a row; the last was run-" in reason:
        return "failures"
    return "unusable" if reason.startswith(("its deadlines cannot", "its workflow ")) else "asked"
