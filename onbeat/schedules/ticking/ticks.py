"""Carries out what `decide` says for a batch of schedules."""

from collections.abc import Callable, Sequence

from onbeat.core.clock import to_iso
from onbeat.core.durations import format_duration
from onbeat.core.errors import OnbeatError
from onbeat.schedules.model import ENDED, TICK, Schedule, Settings
from onbeat.schedules.state import Mark
from onbeat.schedules.ticking.changes import Desk
from onbeat.schedules.ticking.decide import FIRE, MAX_BACKLOG, Arrivals, Decision, arrivals, decide, decide_refused
from onbeat.schedules.ticking.firing import fire
from onbeat.schedules.ticking.overlap import Overlap
from onbeat.schedules.ticking.rewind import undecided
from onbeat.workflows.stored_graphs import load_graphs

# Why nothing decided a deadline that was due at the given time.
Downtime = Callable[[int], str]


def take_arrivals(desk: Desk, schedule: Schedule, downtime: Downtime) -> Arrivals | None:
    """Advance a schedule past its due deadlines, and record the ones that are missed."""
    now, settings, first = desk.tx.now, schedule.settings, schedule.deadline
    if first is None or schedule.due_at is None or schedule.due_at > now:
        return None
    try:
        arrived = arrivals(settings, first, now)
    except OnbeatError as error:  # such as a zone that this instance's tzdata lacks; the others must go on
        desk.pause(schedule, f"its deadlines cannot be worked out: {error.message}")
        return None
    missed = [(first, arrived.missed)] if arrived.missed else []
    if first <= schedule.decided_through or schedule.due_at < schedule.created_at:
        missed, arrived.ticks = undecided(desk.tx, schedule, first, arrived)
    for start, count in missed:
        due_at = start + settings.cadence.offset_ms
        lateness = format_duration(now - due_at, parts=2)
        reason = f"{downtime(due_at)}; noticed {lateness} late (misfire policy {settings.misfire})"
        desk.skip(schedule, start, "skipped:misfire", reason, count=count)
    desk.journal.lags_ms.append(now - schedule.due_at)
    schedule.decided_through = max(schedule.decided_through, arrived.latest)
    schedule.plan(arrived.following, settings.cadence.offset_ms, now)
    desk.roster.advance(schedule)
    return arrived


def close_arrivals(desk: Desk, schedule: Schedule, downtime: Downtime, cause: str) -> None:
    """Account for whatever is due or held, without firing it."""
    desk.drop_held(schedule, cause)
    if arrived := take_arrivals(desk, schedule, downtime):
        for deadline in arrived.ticks:
            desk.journal.record(schedule.id, deadline, "skipped:dropped", f"{cause} before this tick was decided")


class Ticks:
    def __init__(self, desk: Desk, schedules: Sequence[Schedule], downtime: Downtime) -> None:
        self._desk = desk
        self._schedules = schedules
        self._downtime = downtime
        load_graphs(desk.tx, filter(None, (schedule.settings.body.graph_id for schedule in schedules)))
        self._marks = desk.journal.marks([schedule.id for schedule in schedules])
        self._overlap = Overlap(desk, schedules)

    def decide_all(self) -> None:
        for schedule in self._schedules:
            arrived = take_arrivals(self._desk, schedule, self._downtime)
            self._decide_schedule(schedule, self._marks[schedule.id], arrived)
            if arrived and arrived.following is None:
                reason = f"{ENDED}, {to_iso(arrived.latest)}, has passed"
                self._desk.pause(schedule, reason, keep_held=True)

    def _decide_schedule(self, schedule: Schedule, mark: Mark, arrived: Arrivals | None) -> None:
        settings, held = schedule.settings, mark.held
        new, late = (arrived.ticks, arrived.late) if arrived else ([], False)
        had_held = bool(held)
        if mark.catching_up or (late and settings.misfire == "catch-up"):
            self._join_backlog(schedule, mark, held, new)
            new = []
        elif held and new and settings.overlap == "cancel-other":
            reason = f"replaced by the tick of {to_iso(new[0])}"
            self._desk.skip_held(schedule, [held.pop()], "skipped:overlap", reason)
        if held and self._decide_tick(schedule, settings, mark, held[0], was_held=True, overtaken=bool(new)):
            held.pop(0)
            mark.wake_at = 0  # a backlog moves by one tick a pass
        for deadline in new:
            ahead = held[0] if held else None
            if not self._decide_tick(schedule, settings, mark, deadline, held_ahead=ahead, late=late):
                held.append(deadline)
        if held or had_held or mark.catching_up:
            mark.hold(held)
            self._desk.journal.touch(mark)

    def _join_backlog(self, schedule: Schedule, mark: Mark, held: list[int], new: list[int]) -> None:
        mark.catching_up = True
        for deadline in new:
            self._desk.journal.record(schedule.id, deadline, "held", "catching up, oldest first")
        held += new
        if overflow := held[:-MAX_BACKLOG]:
            del held[:-MAX_BACKLOG]
            reason = f"catch-up keeps only the latest {MAX_BACKLOG:,} deadlines"
            self._desk.skip_held(schedule, overflow, "skipped:misfire", reason)

    def _decide_tick(
        self,
        schedule: Schedule,
        settings: Settings,
        mark: Mark,
        deadline: int,
        *,
        was_held: bool = False,
        overtaken: bool = False,
        held_ahead: int | None = None,
        late: bool = False,
    ) -> bool:
        """Decide one tick and record it. False if it is held. It is `overtaken` if a later one has arrived."""
        desk, catching_up = self._desk, mark.catching_up
        blockers = self._overlap.blockers(schedule, settings)
        decision = decide(settings.overlap, blockers=blockers, held_ahead=held_ahead, catching_up=catching_up)
        if decision is FIRE:
            runs, refusal = fire(desk, schedule, deadline, TICK, "endless" if catching_up else "none")
            if runs or refusal is None:
                for run in runs:
                    self._overlap.note(schedule, run)
                reason = refusal.reason if refusal else _why_now(was_held, catching_up, late)
                desk.journal.record(schedule.id, deadline, "triggered", reason, run_id=runs[0].id, was_held=was_held)
                if mark.skips:
                    mark.skips = 0
                    desk.journal.touch(mark)
                return True
            next_in_ms = None if schedule.due_at is None else schedule.due_at - desk.tx.now
            decision = decide_refused(settings.overlap, refusal, next_in_ms=0 if overtaken else next_in_ms)
        if decision.outcome == "held":
            self._hold(schedule, mark, deadline, decision, was_held)
            return False
        desk.skip(schedule, deadline, decision.outcome, decision.reason, was_held=was_held)
        return True

    def _hold(self, schedule: Schedule, mark: Mark, deadline: int, decision: Decision, was_held: bool) -> None:
        desk = self._desk
        desk.journal.record(schedule.id, deadline, "held", decision.reason, was_held=was_held)
        mark.wake_at = None if decision.ask_again_ms is None else desk.tx.now + decision.ask_again_ms
        mark.waiting_on = self._overlap.targets.get(schedule.id)
        for run_id in decision.cancel:
            desk.batch.cancel(run_id, f"replaced by the tick of {to_iso(deadline)} of schedule {schedule.label}")


def _why_now(was_held: bool, catching_up: bool, late: bool) -> str | None:
    if catching_up:
        return "caught up after being missed"
    if was_held:
        return "fired after being held"
    return "fired once for the deadlines that were missed" if late else None
