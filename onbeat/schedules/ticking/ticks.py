"""Carries out what `decide` says for a batch of schedules."""

from collections.abc import Callable, Sequence
from functools import partial

from onbeat.core.clock import to_iso
from onbeat.core.durations import format_duration
from onbeat.core.errors import OnbeatError
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.runs.slow_work import ASK_AGAIN_MS, Pending, Results
from onbeat.schedules.expectations import expect_ticks
from onbeat.schedules.model import TICK, Schedule, Settings
from onbeat.schedules.state import ScheduleState, ScheduleStates
from onbeat.schedules.tick_log import TickLog
from onbeat.schedules.ticking.decide import FIRE, MAX_BACKLOG, Arrivals, Decision, arrivals, decide, decide_refused
from onbeat.schedules.ticking.firing import fire
from onbeat.schedules.ticking.overlap import Overlap
from onbeat.schedules.ticking.rewind import undecided
from onbeat.schedules.ticking.skips import drop_held, skip, skip_held, stop_firing
from onbeat.storage.transaction import Tx
from onbeat.workflows.stored_graphs import load_graphs

# Why nothing decided a deadline that was due at the given time.
Downtime = Callable[[int], str]
_AWAITS_SLOW_WORK = Decision("held", "waiting for a slow expression to be worked out", ask_again_ms=ASK_AGAIN_MS)


def take_arrivals(tx: Tx, schedule: Schedule, downtime: Downtime) -> Arrivals | None:
    """Advance a schedule past its due deadlines, and record the ones that are missed."""
    now, settings, first = tx.now, schedule.settings, schedule.deadline
    if first is None or schedule.due_at is None or schedule.due_at > now:
        return None
    try:
        arrived = arrivals(settings, first, now)
    except OnbeatError as error:  # such as a zone that this instance's tzdata lacks; the others must go on
        stop_firing(tx, schedule, "unusable", f"its deadlines cannot be worked out: {error.message}")
        return None
    missed = [(first, arrived.missed)] if arrived.missed else []
    if first <= schedule.decided_through or schedule.due_at < schedule.created_at:
        missed, arrived.ticks = undecided(tx, schedule, first, arrived)
    for start, count in missed:
        due_at = start + settings.cadence.offset_ms
        lateness = format_duration(now - due_at, parts=2)
        reason = f"{downtime(due_at)}; noticed {lateness} late (misfire policy {settings.misfire})"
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
        self._overlap = Overlap(tx, schedules)

    def decide_all(self) -> None:
        for schedule in self._schedules:
            arrived = take_arrivals(self._tx, schedule, self._downtime)
            self._decide_schedule(schedule, self._states[schedule.id], arrived)
            if arrived and arrived.following is None:
                stop_firing(self._tx, schedule, "ended", f"its final deadline, {to_iso(arrived.latest)}, has passed")

    def _decide_schedule(self, schedule: Schedule, state: ScheduleState, arrived: Arrivals | None) -> None:
        settings, held = schedule.settings, state.held
        new, late = (arrived.ticks, arrived.late) if arrived else ([], False)
        had_held = bool(held)
        if state.catching_up or (late and settings.misfire == "catch-up"):
            self._join_backlog(schedule, state, held, new)
            new = []
        elif held and new and settings.overlap == "cancel-other":
            reason = f"replaced by the tick of {to_iso(new[0])}"
            skip_held(self._tx, schedule, [held.pop()], "skipped:overlap", reason)
        if held and self._decide_tick(schedule, settings, state, held[0], was_held=True, overtaken=bool(new)):
            held.pop(0)
            state.wake_at = 0  # a backlog moves by one tick a pass
        for deadline in new:
            ahead = held[0] if held else None
            if not self._decide_tick(schedule, settings, state, deadline, held_ahead=ahead, late=late):
                held.append(deadline)
        if overflow := held[MAX_BACKLOG:]:
            del held[MAX_BACKLOG:]
            skip_held(self._tx, schedule, overflow, "skipped:overlap", f"{MAX_BACKLOG:,} ticks are already held")
        if held or had_held or state.catching_up:
            state.hold(held)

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
        was_held: bool = False,
        overtaken: bool = False,
        held_ahead: int | None = None,
        late: bool = False,
    ) -> bool:
        """Decide one tick and record it. False if it is held. It is `overtaken` if a later one has arrived."""
        tx, catching_up = self._tx, state.catching_up
        blockers = self._overlap.blockers(schedule, settings)
        decision = decide(settings.overlap, blockers=blockers, held_ahead=held_ahead, catching_up=catching_up)
        if decision is FIRE:
            try:
                runs, refusal = fire(tx, schedule, deadline, TICK, "endless" if catching_up else "none")
            except Pending as pending:
                Results.of(tx).resume_after(pending, schedule.id, partial(_wake, schedule.id))
                self._hold(schedule, state, deadline, _AWAITS_SLOW_WORK, was_held)
                return False
            if runs or refusal is None:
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
