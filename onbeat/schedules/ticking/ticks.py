"""Carries out what `decide` says for a batch of schedules."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from onbeat.core.clock import to_iso
from onbeat.core.durations import format_duration
from onbeat.core.errors import Invalid, OnbeatError
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.runs.slow_work import ASK_AGAIN_MS, Pending, Results
from onbeat.engine.runs.submission import Patience
from onbeat.schedules.expectations import expect_ticks
from onbeat.schedules.model import TICK, Schedule, Settings
from onbeat.schedules.state import ScheduleState, ScheduleStates
from onbeat.schedules.tick_log import TickLog
from onbeat.schedules.ticking import stored_events
from onbeat.schedules.ticking.conditions import Conditions, filtered
from onbeat.schedules.ticking.decide import (
    FIRE,
    MAX_BACKLOG,
    Arrivals,
    Decision,
    arrivals,
    decide,
    decide_arrival,
    decide_behind,
    decide_refused,
)
from onbeat.schedules.ticking.firing import fire
from onbeat.schedules.ticking.overlap import Overlap
from onbeat.schedules.ticking.planned_skips import record_planned_skips
from onbeat.schedules.ticking.resuming import resume_if_due
from onbeat.schedules.ticking.rewind import undecided
from onbeat.schedules.ticking.skips import drop_held, skip, skip_held, stop_firing
from onbeat.schedules.ticking.stored_events import HELD, Event
from onbeat.storage.settings import get_setting
from onbeat.storage.transaction import Tx
from onbeat.workflows.stored_graphs import load_graphs

# Why nothing decided a deadline that was due at the given time.
Downtime = Callable[[int], str]
MAINTENANCE_BEGAN = "maintenance_began"
BEFORE_MAINTENANCE = "downtime: nothing was ticking until maintenance began"
_EVENTS_PER_PASS = 16  # of one schedule; each may be a megabyte
_AWAITS_SLOW_WORK = Decision("held", "waiting for a slow expression to be worked out", ask_again_ms=ASK_AGAIN_MS)


def _by_cause(
    tx: Tx, settings: Settings, missed: list[tuple[int, int]], downtime: Downtime
) -> Iterator[tuple[int, int, str]]:
    """Maintenance is not the cause of what had been missed when it began, so such a stretch is split."""
    began, cadence = get_setting(tx, MAINTENANCE_BEGAN) or 0, settings.cadence.open_only()
    for start, count in missed:
        earlier = cadence.span(start, began - settings.grace_ms if began <= tx.now else 0, 0)
        if earlier.count:
            yield start, min(earlier.count, count), f"{BEFORE_MAINTENANCE} ({to_iso(began)})"
        if earlier.count < count and earlier.following is not None:
            yield earlier.following, count - earlier.count, downtime(earlier.following + cadence.offset_ms)


def take_arrivals(tx: Tx, schedule: Schedule, downtime: Downtime) -> Arrivals | None:
    """Advance a schedule past its due deadlines, and record the ones that are missed."""
    if not schedule.enabled:
        resume_if_due(tx, schedule)
    now, settings, first = tx.now, schedule.settings, schedule.deadline
    if first is None or schedule.due_at is None or schedule.due_at > now:
        return None
    try:
        arrived = arrivals(settings, first, now)
    except OnbeatError as error:  # such as a zone that this instance's tzdata lacks; the others must go on
        stop_firing(tx, schedule, "unusable", f"its deadlines cannot be worked out: {error.message}")
        return None
    missed = [(first, arrived.missed)] if arrived.missed else []
    is_relived = first <= schedule.decided_through or schedule.due_at < schedule.created_at
    if is_relived or settings.cadence.skips_closed_days or ScheduleStates.of(tx).get(schedule.id).manual_skip:
        gaps = undecided(tx, schedule, first, arrived.latest + 1) if is_relived else [(first, arrived.latest + 1)]
        missed, arrived.ticks = record_planned_skips(tx, schedule, first, gaps, arrived.ticks)
    for start, count, cause in _by_cause(tx, settings, missed, downtime) if missed else ():
        lateness = format_duration(now - start - settings.cadence.offset_ms, parts=2)
        reason = f"{cause}; noticed {lateness} late (misfire policy {settings.misfire})"
        skip(tx, schedule, start, "skipped:misfire", reason, count=count)
    if settings.expect_by:
        expect_ticks(tx, schedule, [*(start for start, _ in missed), *arrived.ticks])
    TickLog.of(tx).lags_ms.append(now - schedule.due_at)
    schedule.decided_through = max(schedule.decided_through, arrived.latest)
    schedule.plan(arrived.following, settings.cadence.offset_ms, now)
    return arrived


def close_arrivals(tx: Tx, schedule: Schedule, downtime: Downtime, cause: str) -> None:
    """Account for whatever is due or held, without firing it."""
    drop_held(tx, schedule, cause)
    if arrived := take_arrivals(tx, schedule, downtime):
        for deadline in arrived.ticks:
            TickLog.of(tx).record(schedule.id, deadline, "skipped:dropped", f"{cause} before this tick was decided")


class Ticks:
    def __init__(self, tx: Tx, schedules: Sequence[Schedule], downtime: Downtime) -> None:
        self._tx = tx
        self._schedules = schedules
        self._downtime = downtime
        load_graphs(tx, filter(None, (schedule.settings.body.graph_id for schedule in schedules)))
        self._states = ScheduleStates.of(tx).load([schedule.id for schedule in schedules])

    @cached_property
    def _overlap(self) -> Overlap:
        return Overlap(self._tx, self._schedules)

    def decide_event(self, schedule: Schedule, event: Event, tick_at: int, *, in_maintenance: bool) -> None:
        """One that has just come."""
        tx, settings, state = self._tx, schedule.settings, self._states[schedule.id]
        event.source, event.tick_at = HELD, tick_at
        if settings.expect_by:
            expect_ticks(tx, schedule, [tick_at])
        stopped_by = "maintenance" if in_maintenance else None if schedule.enabled else "the pause"
        obstacle = decide_arrival(settings.overlap, held=state.held_events or 0, hops=event.hops, stopped_by=stopped_by)
        if not self._decide_tick(schedule, settings, state, tick_at, event=event, obstacle=obstacle):
            stored_events.hold(tx, state, event)
            if in_maintenance:
                state.wake()

    def decide_all(self) -> None:
        for schedule in self._schedules:
            arrived = take_arrivals(self._tx, schedule, self._downtime)
            self._decide_schedule(schedule, state := self._states[schedule.id], arrived)
            if state.held_events:
                self._decide_held_events(schedule, state)
            if arrived and arrived.following is None:
                stop_firing(self._tx, schedule, "ended", f"its final deadline, {to_iso(arrived.latest)}, has passed")

    def _decide_schedule(self, schedule: Schedule, state: ScheduleState, arrived: Arrivals | None) -> None:
        settings, held = schedule.settings, state.held
        new, late = (arrived.ticks, arrived.late) if arrived else ([], False)
        had_held = bool(held)
        if state.catching_up or (late and settings.misfire == "catch-up"):
            self._join_backlog(schedule, state, held, new)
            new = []
        elif held and new and settings.overlap == "cancel-other" and not settings.triggers:
            reason = f"replaced by the tick of {to_iso(new[0])}"
            skip_held(self._tx, schedule, [held.pop()], "skipped:overlap", reason)
        if held and self._decide_tick(schedule, settings, state, held[0], was_held=True, overtaken=bool(new)):
            held.pop(0)
            state.wake_at = 0  # a backlog moves by one tick a pass
        for deadline in new:
            ahead = held[0] if held else None
            obstacle = decide_behind(settings.overlap, ahead, has_conditions=bool(settings.triggers)) if held else None
            if not self._decide_tick(
                schedule, settings, state, deadline, obstacle=obstacle, held_ahead=ahead, late=late
            ):
                held.append(deadline)
        if overflow := held[MAX_BACKLOG:]:
            del held[MAX_BACKLOG:]
            skip_held(self._tx, schedule, overflow, "skipped:overlap", f"{MAX_BACKLOG:,} ticks are already held")
        if held or had_held or state.catching_up or state.wake_at is not None:
            state.hold(held)

    def _decide_held_events(self, schedule: Schedule, state: ScheduleState) -> None:
        """Oldest first. A schedule that has gained a cadence may hold deadlines as well."""
        tx, settings = self._tx, schedule.settings
        for_deadlines, state.wake_at = state.wake_at if state.held_json else None, None
        most = _EVENTS_PER_PASS if settings.overlap == "allow" else 1
        for event in stored_events.oldest(tx, schedule.id, HELD, most) if schedule.enabled else ():
            assert event.tick_at
            if not self._decide_tick(schedule, settings, state, event.tick_at, event=event, was_held=True):
                break
            stored_events.release(tx, state, event)
            # The end of the run that it has started wakes the next, which spares a pass.
            awaits_run = TickLog.of(tx).latest.run_id and settings.overlap not in ("allow", "cancel-other")
            state.wake_at = 0 if state.held_events and not awaits_run else None
        state.wake_at = min((at for at in (for_deadlines, state.wake_at) if at is not None), default=None)
        if not (state.held_events or state.held_json):
            state.hold([])

    def _replace_held_event(self, schedule: Schedule, state: ScheduleState, tick_at: int) -> None:
        replaced = stored_events.newest_held(self._tx, schedule.id)
        assert replaced.tick_at
        stored_events.release(self._tx, state, replaced)
        skip_held(
            self._tx, schedule, [replaced.tick_at], "skipped:overlap", f"replaced by the tick of {to_iso(tick_at)}"
        )

    def _join_backlog(self, schedule: Schedule, state: ScheduleState, held: list[int], new: list[int]) -> None:
        state.catching_up = True
        for deadline in new:
            TickLog.of(self._tx).record(schedule.id, deadline, "held", "catching up, oldest first")
        held += new
        if overflow := held[:-MAX_BACKLOG]:
            del held[:-MAX_BACKLOG]
            reason = f"catch-up keeps only the latest {MAX_BACKLOG:,} deadlines"
            skip_held(self._tx, schedule, overflow, "skipped:misfire", reason)

    def _decide_tick(
        self,
        schedule: Schedule,
        settings: Settings,
        state: ScheduleState,
        deadline: int,
        *,
        event: Event | None = None,
        obstacle: Decision | None = None,
        was_held: bool = False,
        overtaken: bool = False,
        held_ahead: int | None = None,
        late: bool = False,
    ) -> bool:
        """Decide one tick and record it. False if it is held. It is `overtaken` if a later one has arrived.

        An `obstacle` decides it, unless the schedule's filter turns its `event` away first.
        """
        tx, overlap, decision, conditions = self._tx, settings.overlap, obstacle, None
        catching_up = state.catching_up and event is None
        patience: Patience = "endless" if catching_up or event or overlap == "queue" else "none"
        try:
            if event:
                decision = filtered(tx, schedule, event) or obstacle
                if was_held and overlap == "skip":
                    overlap = "queue"  # it was held through a pause, say, and is not dropped for that
                elif not (decision or was_held) and state.held_events:
                    self._replace_held_event(schedule, state, deadline)
                    decision = decide_arrival("queue", held=state.held_events or 0, hops=0, stopped_by=None)
            elif settings.triggers and not obstacle:
                conditions = Conditions(tx, schedule, settings.triggers, deadline)
                decision = conditions.unmet() or filtered(tx, schedule, event := conditions.event())
            if decision is None:
                blockers = self._overlap.blockers(schedule, settings)
                decision = decide(overlap, blockers=blockers, held_ahead=held_ahead, catching_up=catching_up)
            if decision is FIRE:
                runs, refusal = fire(tx, schedule, deadline, TICK, patience, cause=event)
        except Pending as pending:
            Results.of(tx).resume_after(pending, schedule.id, partial(_wake, schedule.id))
            decision = obstacle or _AWAITS_SLOW_WORK
        except Invalid as error:
            decision = Decision("skipped:invalid", error.message)
        if decision is FIRE:
            if runs or refusal is None:
                if conditions:
                    conditions.use_up()
                for run in runs:
                    self._overlap.note(schedule, run)
                reason = refusal.reason if refusal else _why_now(was_held, catching_up, late)
                TickLog.of(tx).record(schedule.id, deadline, "triggered", reason, run_id=runs[0].id, was_held=was_held)
                if state.skips:
                    state.skips = 0
                return True
            next_in_ms = None if schedule.due_at is None else schedule.due_at - tx.now
            decision = decide_refused(settings.overlap, refusal, next_in_ms=0 if overtaken else next_in_ms)
        if decision.outcome == "held":
            self._hold(schedule, state, deadline, decision, was_held)
            return False
        skip(tx, schedule, deadline, decision.outcome, decision.reason, was_held=was_held)
        return True

    def _hold(
        self, schedule: Schedule, state: ScheduleState, deadline: int, decision: Decision, was_held: bool
    ) -> None:
        tx = self._tx
        TickLog.of(tx).record(schedule.id, deadline, "held", decision.reason, was_held=was_held)
        if decision.is_behind:
            return
        state.wake_at = None if decision.ask_again_ms is None else tx.now + decision.ask_again_ms
        state.waiting_on = self._overlap.targets.get(schedule.id)
        for run_id in decision.cancel:
            Runs.of(tx).cancel(run_id, f"replaced by the tick of {to_iso(deadline)} of schedule {schedule.label}")


def _wake(schedule_id: str, tx: Tx) -> None:
    ScheduleStates.of(tx).get(schedule_id).wake()


def _why_now(was_held: bool, catching_up: bool, late: bool) -> str | None:
    if catching_up:
        return "caught up after being missed"
    if was_held:
        return "fired after being held"
    return "fired once for the deadlines that were missed" if late else None
