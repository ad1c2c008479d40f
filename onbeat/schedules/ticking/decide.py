"""What becomes of a deadline. Pure functions that follow the tables in docs/schedules.md."""

from collections.abc import Sequence

from msgspec import Struct

from onbeat.api.records import Outcome
from onbeat.api.settings import OverlapPolicy
from onbeat.core.clock import SECOND, to_iso
from onbeat.core.wording import counted
from onbeat.engine.admission.decisions import Refusal
from onbeat.schedules.model import Settings

MAX_BACKLOG = 1_000
MOST_EVENTS = 10_000  # that one schedule holds, or keeps for its deadlines
MOST_HOPS = 20
ASK_AGAIN_MS = 30 * SECOND
RETRY_FAULT_MS = 10 * SECOND


class Arrivals(Struct):
    """The deadlines that have come since the last look. Only the last two fields count closed days."""

    missed: int  # how many of the oldest will never fire
    ticks: list[int]  # the rest
    late: bool  # the ticks are not simply one deadline, on time
    latest: int
    following: int | None


def arrivals(settings: Settings, deadline: int, now: int) -> Arrivals:
    """The misfire policy. `deadline` is the oldest that is undecided, and it is due."""
    cadence, policy = settings.cadence, settings.misfire
    keep = MAX_BACKLOG if policy == "catch-up" else 1
    if not cadence.skips_closed_days:
        span = every = cadence.span(deadline, now, keep)
    else:
        every, first = cadence.span(deadline, now, 1), next(cadence.open_from(deadline), None)
        if first is None or first > every.latest[-1]:
            return Arrivals(0, [], False, every.latest[-1], every.following)
        span = cadence.open_only().span(first, now, keep)
    on_time = now - (span.latest[-1] + cadence.offset_ms) < settings.grace_ms
    ticks = span.latest if on_time or policy != "skip" else []
    late = not on_time or (span.count > 1 and policy != "skip")
    return Arrivals(span.count - len(ticks), ticks, late, every.latest[-1], every.following)


class Decision(Struct, frozen=True):
    outcome: Outcome
    reason: str
    cancel: Sequence[str] = ()
    ask_again_ms: int | None = None  # for a held tick; None waits for a run to end
    is_behind: bool = False  # it is held, but is not the one that its schedule looks at next


FIRE = Decision("triggered", "nothing is in its way")


def decide(overlap: OverlapPolicy, *, blockers: Sequence[str], held_ahead: int | None, catching_up: bool) -> Decision:
    """The overlap policy. `blockers` are the live runs in a tick's way; `held_ahead` is an earlier, held tick."""
    if overlap == "buffer-one" and held_ahead is not None:
        return Decision("skipped:overlap", f"the tick of {to_iso(held_ahead)} is already held")
    if overlap == "allow" or not blockers:
        return FIRE
    runs = ", ".join(blockers[:3])
    if catching_up:
        return Decision("held", f"catching up, after {runs}")
    if overlap == "skip":
        return Decision("skipped:overlap", f"{runs} had not finished")
    if overlap in ("buffer-one", "queue"):
        return Decision("held", f"waiting for {runs} to finish")
    return Decision("held", f"waiting for {runs} to stop", cancel=blockers)


def decide_behind(overlap: OverlapPolicy, held_ahead: int | None, *, has_conditions: bool) -> Decision | None:
    """For a deadline that may not overtake the one that is held."""
    if held_ahead is not None and (overlap == "queue" or (has_conditions and overlap != "buffer-one")):
        return Decision("held", f"waiting for the tick of {to_iso(held_ahead)}", is_behind=True)
    return None


def decide_arrival(overlap: OverlapPolicy, *, held: int, hops: int, stopped_by: str | None) -> Decision | None:
    """What keeps a new event from being decided as a deadline is. `held` counts the earlier ones."""
    if hops > MOST_HOPS:
        return Decision("skipped:invalid", f"a chain of runs stops at {MOST_HOPS} hops")
    if held >= MOST_EVENTS or (held and not stopped_by and overlap in ("skip", "buffer-one")):
        return Decision("skipped:overlap", f"{counted(held, 'tick')} {'is' if held == 1 else 'are'} already held")
    if stopped_by:
        return Decision("held", f"waiting for the end of {stopped_by}", is_behind=True)
    if held and overlap != "cancel-other":
        return Decision("held", f"it came after {counted(held, 'held tick')}", is_behind=True)
    return None


def decide_refused(overlap: OverlapPolicy, refusal: Refusal, *, next_in_ms: int | None) -> Decision:
    """A tick was to fire, and no run was made. `next_in_ms` is the time until the schedule's next deadline."""
    if refusal.gate == "invalid":
        return Decision("skipped:invalid", refusal.reason)
    if refusal.gate == "fault":
        if next_in_ms is None or next_in_ms >= ASK_AGAIN_MS:
            return Decision("held", f"{refusal.reason}; it will be tried again", ask_again_ms=RETRY_FAULT_MS)
        return Decision("errored", refusal.reason)
    if overlap == "buffer-one":
        return Decision("held", refusal.reason, ask_again_ms=ASK_AGAIN_MS)
    return Decision("skipped:concurrency" if refusal.gate == "concurrency" else "skipped:throttle", refusal.reason)
