"""What a schedule's creation, edit or deletion means for its events."""

from onbeat.schedules.events.accepting import accept
from onbeat.schedules.events.seen_files import rewatch
from onbeat.schedules.events.upstreams import Planned, existing_sources, refuse_cycles, relink, resolved, upstreams_of
from onbeat.schedules.events.webhooks import key_of
from onbeat.schedules.model import Schedule, Settings
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.ticking import stored_events
from onbeat.schedules.ticking.decide import MOST_EVENTS
from onbeat.schedules.ticking.stored_events import FILE, source_of
from onbeat.schedules.triggers import Triggers
from onbeat.storage.transaction import Tx

_NONE = Triggers()


def checked_triggers(tx: Tx, planned: Planned, before: Settings | None) -> Settings:
    """Against what is stored. What an edit leaves alone is not refused, even if it has gone since."""
    settings, old = planned.settings, (before and before.triggers) or _NONE
    if (new := settings.triggers) is None:
        return settings
    if new.webhook and (new.webhook, new.secret) != (old.webhook, old.secret):
        key_of(tx, new)
    if new.upstreams:
        kept = {upstream.source for upstream in old.upstreams if upstream in new.upstreams}
        settings = resolved(settings, kept | existing_sources(tx, new.upstreams))
        refuse_cycles(tx, [planned._replace(settings=settings)])
    return settings


def follow_edit(tx: Tx, schedule: Schedule, before: Settings | None, after: Settings | None) -> None:
    """Once the schedule has the settings `after`. None stands for a schedule that does not exist."""
    old, new = (settings.triggers or _NONE if settings else _NONE for settings in (before, after))
    had_cadence, has_cadence = (bool(settings and settings.cadence.has_deadlines) for settings in (before, after))
    if old is _NONE and new is _NONE:
        return
    relink(tx, schedule.id, before, after)
    if (old.glob, old.settle_ms) != (new.glob, new.settle_ms):
        rewatch(tx, schedule.id, old, new)
    if had_cadence:
        kept = upstreams_of(after) if has_cadence else ()
        for upstream in old.upstreams:
            if upstream not in kept:
                stored_events.delete(tx, schedule.id, source_of(upstream))
        if old.glob and not (new.glob and has_cadence):
            unused = stored_events.oldest(tx, schedule.id, FILE, MOST_EVENTS) if new.glob else ()
            stored_events.delete(tx, schedule.id, FILE)
            accept(tx, [(schedule, event) for event in unused])  # no deadline will list them now
    elif has_cadence and (last := ScheduleStates.of(tx).get(schedule.id).event_tick_at):
        schedule.decided_through = max(schedule.decided_through, last)  # so that no deadline takes the time of a tick
