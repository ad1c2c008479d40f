"""What a deadline waits for: a success of each upstream, and a file. And the filter that events must pass."""

from typing import Any, NamedTuple

import msgspec

from onbeat.core.allowance import check_allowance
from onbeat.core.clock import DAY, SECOND, to_iso
from onbeat.core.errors import Invalid
from onbeat.core.values import from_json, to_json
from onbeat.engine.events.event_input import as_reason
from onbeat.engine.runs.slow_work import Results
from onbeat.engine.runs.stored_vars import vars_for
from onbeat.expressions.rendering import holds
from onbeat.schedules.cadence import Cadence
from onbeat.schedules.model import Schedule
from onbeat.schedules.ticking import stored_events
from onbeat.schedules.ticking.decide import MOST_EVENTS, Decision
from onbeat.schedules.ticking.stored_events import FILE, Event, source_of
from onbeat.schedules.triggers import Triggers
from onbeat.secrets.masking import Masker
from onbeat.secrets.vault import vault_of
from onbeat.storage.transaction import Tx


class Window(NamedTuple):
    """When a run or a file counts for a deadline. Both ends are included."""

    look_back_at: int
    give_up_at: int


class _Parts(msgspec.Struct):
    upstream: dict[str, msgspec.Raw] = {}
    file: dict[str, Any] = {}


_parts_of = msgspec.json.Decoder(_Parts).decode


def window(cadence: Cadence, triggers: Triggers, deadline: int) -> Window:
    regular = cadence.plain()
    following = regular.after(deadline)
    previous = _previous(regular, deadline)
    half_before = DAY // 2 if previous is None else (deadline - previous) // 2
    if triggers.give_up:
        give_up_at = cadence.due_time(triggers.give_up, deadline)
    elif following is None:
        give_up_at = deadline + half_before
    else:
        give_up_at = following - (triggers.look_back_ms or (following - deadline) // 2)
        if give_up_at <= deadline:  # the next look-back has begun already, and this one would get no time at all
            give_up_at = following
    return Window(deadline - (triggers.look_back_ms or half_before), give_up_at)


def _previous(cadence: Cadence, deadline: int) -> int | None:
    """Cadences only count forwards, so it looks further and further back."""
    distance = SECOND
    while distance < deadline:
        first = cadence.resume(deadline, deadline - distance)
        if first is not None and first < deadline:
            return cadence.span(first, deadline - 1, 1).latest[-1]
        distance *= 8
    return None


class Conditions:
    """How they stand for one deadline."""

    def __init__(self, tx: Tx, schedule: Schedule, triggers: Triggers, deadline: int) -> None:
        self._tx, self._schedule_id, self._deadline = tx, schedule.id, deadline
        self._window = window(schedule.settings.cadence, triggers, deadline)
        self._wanted = {source_of(upstream): f"a success of {upstream.shown}" for upstream in triggers.upstreams}
        # Of several successes, the latest up to the deadline; and if there is none, the first after it.
        times = stored_events.times_between(tx, schedule.id, *self._window)
        self._chosen = dict(sorted(times, key=lambda found: (found[1] <= deadline, -abs(found[1] - deadline))))
        if triggers.glob:
            self._wanted[FILE] = f"a file {triggers.glob}"
            # With this many unused no newer file can be noted, so they must do.
            if FILE in self._chosen or stored_events.count(tx, schedule.id, FILE) >= MOST_EVENTS:
                self._chosen[FILE] = self._window.give_up_at

    def unmet(self) -> Decision | None:
        if not (missing := " and ".join(what for source, what in self._wanted.items() if source not in self._chosen)):
            return None
        since, until = self._window
        if self._tx.now >= until:
            return Decision("skipped:unmet", f"gave up at {to_iso(until)} on {missing} since {to_iso(since)}")
        return Decision("held", f"waiting until {to_iso(until)} for {missing}", ask_again_ms=until - self._tx.now)

    def event(self) -> Event:
        """Once they are met: what the body sees."""
        unsealed, seen = vault_of(self._tx).unsealed, dict[str, Any]()
        for source in self._wanted:
            at = self._chosen[source]
            found = stored_events.between(self._tx, self._schedule_id, source, 0 if source == FILE else at, at)
            if source == FILE:
                files = (_parts_of(unsealed(event.document)).file for event in found)
                seen["files"] = list({file["path"]: file for file in files}.values())
            else:
                seen.setdefault("upstream", {}).update(_parts_of(unsealed(found[-1].document)).upstream)
        return Event(self._schedule_id, "", self._deadline, to_json(seen))

    def use_up(self) -> None:
        """A success that is older than the one that was used is of no more use."""
        for source in self._wanted:
            stored_events.delete(self._tx, self._schedule_id, source, self._chosen[source])


def filtered(tx: Tx, schedule: Schedule, event: Event) -> Decision | None:
    """Why the schedule does not want the event, if so. Raises `Pending`, or `Invalid` if its filter fails."""
    triggers = schedule.settings.triggers
    if triggers and triggers.condition and not event.is_wanted:
        vault = vault_of(tx)
        given = triggers.condition, vault.unsealed(event.document), vars_for(tx, triggers.condition)
        if not Results.of(tx).shared(schedule.id, [given, vault.revision], _holds, *given, vault.masker):
            return Decision("skipped:filter", f"this is false for the event: {triggers.condition}")
    event.is_wanted = True
    return None


def _holds(condition: str, event: str, stored: dict[str, str], masker: Masker) -> bool:
    check_allowance(len(event))
    try:
        return holds(condition, {"event": from_json(event), "vars": stored}, failed=False)
    except Invalid as error:
        raise Invalid(f"the condition failed: {as_reason(error, masker)}") from None
