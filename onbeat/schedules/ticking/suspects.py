"""The schedules and backfills that may be why turns keep failing, and how each is stopped."""

from collections.abc import Collection

from onbeat.engine.loop.suspects import Suspects
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.backfill import backfills_with_room, fill_backfills, give_up_backfill
from onbeat.schedules.ticking.skips import stop_firing
from onbeat.schedules.ticking.ticker import TICKS_PER_PASS, downtime, in_maintenance
from onbeat.schedules.ticking.ticks import Ticks
from onbeat.storage.transaction import Tx


def suspect_schedules(tx: Tx) -> Suspects:
    ids = {schedule.id for schedule in Schedules.of(tx).due(TICKS_PER_PASS)}
    ids.update(state.schedule_id for state in ScheduleStates.of(tx).woken(TICKS_PER_PASS))
    return Suspects("schedule", [] if in_maintenance(tx) else sorted(ids), _decide, (_pause, _pause_unannounced))


def suspect_backfills(tx: Tx) -> Suspects:
    return Suspects("backfill", backfills_with_room(tx), lambda ids, tx: fill_backfills(tx, ids), [give_up_backfill])


def _decide(ids: Collection[str], tx: Tx) -> None:
    Ticks(tx, list(Schedules.of(tx).get(ids).values()), downtime(tx)).decide_all()


def _pause(schedule_id: str, cause: str, tx: Tx) -> None:
    stop_firing(tx, Schedules.of(tx).get([schedule_id])[schedule_id], "unusable", f"internal error: {cause}")


def _pause_unannounced(schedule_id: str, cause: str, tx: Tx) -> None:
    """For one whose settings or ticks cannot be read or written."""
    Schedules.of(tx).get([schedule_id])[schedule_id].enabled = False
    ScheduleStates.of(tx).get(schedule_id).hold([])
    _pause(schedule_id, cause, tx)
