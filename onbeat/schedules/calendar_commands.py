"""What people do to stored calendars."""

from collections.abc import Iterator
from itertools import islice

from onbeat.audit.recording import record_change
from onbeat.core.errors import Conflict, Invalid, NotFound, about
from onbeat.core.names import check_name, did_you_mean
from onbeat.core.wording import first_few
from onbeat.engine.loop.clock_watch import ClockWatch
from onbeat.engine.runs.wakeups import NEVER
from onbeat.schedules.cadence import holiday_code
from onbeat.schedules.commands import decide_before_edit, reconfigure
from onbeat.schedules.model import Schedule
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.store import Filter
from onbeat.schedules.stored_calendars import stored_calendars, with_current_calendar
from onbeat.schedules.stores.repository import Schedules
from onbeat.storage.settings import get_setting, set_setting
from onbeat.storage.tables import calendars
from onbeat.storage.transaction import Tx

_TO_REPLAN = "calendars_to_replan"  # a setting: by calendar, the serial below which its schedules have the old copy
_SCHEDULES_PER_TURN = 100
_USERS_NAMED = 20


@about("name")
def check_calendar_name(name: str) -> None:
    if code := holiday_code(check_name(name, "calendar name")):
        raise Invalid(f"{name!r} is taken by the built-in calendar {code}; choose another name, such as {name}-office")


def set_calendar(tx: Tx, name: str, body: str, packed: str) -> None:
    """Its schedules follow in `replan_some`."""
    if stored_calendars(tx).get(name) != packed:
        set_setting(tx, _TO_REPLAN, {**(get_setting(tx, _TO_REPLAN) or {}), name: None})
    record_change(tx, "calendar", name, _audited(tx, name), {"body": body})
    tx.put(calendars, name=name, body=body, packed=packed, updated_at=tx.now)


def _audited(tx: Tx, name: str) -> dict[str, str] | None:
    row = tx.first(calendars.select().where(calendars.c.name == name))
    return {"body": row.body} if row else None


def replan_some(tx: Tx) -> bool:
    """A calendar may have any number of schedules, so they take several turns. Returns whether some are left."""
    waiting = dict(get_setting(tx, _TO_REPLAN) or {})
    if not waiting:
        return False
    name, below = waiting.popitem()
    page = Schedules.of(tx).page(Filter(text=name), below, _SCHEDULES_PER_TURN)
    outdated = Schedules.of(tx).get(each.id for each in page if _is_outdated(tx, each))
    ScheduleStates.of(tx).load(outdated)
    Schedules.of(tx).look_up_names([schedule.name for schedule in outdated.values() if schedule.name])
    decide_before_edit(tx, list(outdated.values()))
    for schedule in outdated.values():
        reconfigure(tx, schedule, schedule.name, schedule.settings)
    if len(page) == _SCHEDULES_PER_TURN:
        waiting[name] = page[-1].serial
    set_setting(tx, _TO_REPLAN, waiting)
    return bool(waiting)


class Replanner:
    """A stage of the loop, so that an edit reaches every schedule even if its request does not live that long."""

    def advance(self, tx: Tx, clock_watch: ClockWatch) -> None:
        replan_some(tx)

    def next_due(self, tx: Tx) -> int:
        return tx.now if get_setting(tx, _TO_REPLAN) else NEVER


def delete_calendar(tx: Tx, name: str) -> None:
    if name not in stored_calendars(tx):
        hint = did_you_mean(name, stored_calendars(tx)) or " See `onbeat calendar list`."
        raise NotFound(f"there is no stored calendar {name[:200]!r}.{hint}")
    refuse_if_used(name, users_of(tx, name))
    record_change(tx, "calendar", name, _audited(tx, name), None)
    tx.write(calendars.delete().where(calendars.c.name == name))


def refuse_if_used(name: str, schedules: Iterator[Schedule]) -> None:
    if users := [schedule.label for schedule in islice(schedules, _USERS_NAMED + 1)]:
        raise Conflict(
            f"calendar {name} is in use by {first_few(users, _USERS_NAMED)}; give them another calendar first",
            code="in_use",
        )


def users_of(tx: Tx, name: str) -> Iterator[Schedule]:
    for schedule in Schedules.of(tx).scan(Filter(text=name)):
        if (calendar := schedule.settings.cadence.calendar) and calendar.name == name:
            yield schedule


def _is_outdated(tx: Tx, schedule: Schedule) -> bool:
    return with_current_calendar(tx, schedule.settings.cadence) != schedule.settings.cadence
