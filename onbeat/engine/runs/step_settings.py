"""The terms on which a step runs, from its own settings, its run's and its signal's."""

from onbeat.core.clock import MINUTE
from onbeat.core.due_times import is_time_of_day, resolve_due
from onbeat.core.durations import format_duration, parse_duration
from onbeat.core.values import from_json
from onbeat.engine.runs.signal_settings import settings_of_signal
from onbeat.engine.runs.signals import CAPABILITY_PREFIX, known_signals
from onbeat.engine.runs.state import DEFAULT_CAPABILITY, Run
from onbeat.expressions.expression import ZONE
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Retries, Step

DEFAULT_MAX_PARALLEL = 64
# After a cancel or a timeout, a clean-up step must not keep its run alive for ever.
CLEANUP_TIMEOUT_MS = 5 * MINUTE


def lane_of(run: Run, step: Step) -> str:
    """The capabilities that a worker needs for the step, with spaces between them."""
    capability = run.context.requires or run.graph.requires or DEFAULT_CAPABILITY
    if step.requires and step.requires.startswith(CAPABILITY_PREFIX):
        return f"{capability} {step.requires}"
    return step.requires or capability


def retries_of(tx: Tx, step: Step) -> Retries | None:
    if step.retries:
        return step.retries
    return settings_of_signal(tx, step.kind).retries if step.kind in known_signals(tx) else None


def own_timeout(tx: Tx, step: Step) -> int | None:
    if step.timeout_ms or not step.requires:
        return step.timeout_ms
    signal = known_signals(tx).get(step.kind)
    return parse_duration(timeout) if signal and (timeout := signal.declaration["timeout"]) else None


def timeout_of(tx: Tx, run: Run, step: Step) -> int | None:
    return own_timeout(tx, step) or (CLEANUP_TIMEOUT_MS if run.context.stop else None)


def due_at(now: int, run: Run, due: str) -> int:
    """When a wait that begins now times out. A time of day is the first after the run was created."""
    zone = from_json(run.context.variables.get(ZONE, "null"))
    return resolve_due(due, run.created_at if is_time_of_day(due) else now, zone)


def spell_due(due: str) -> str:
    return f"at {due}" if is_time_of_day(due) else f"after {due}"


def timed_out(timeout_ms: int | None) -> str:
    return f"timed out after {format_duration(timeout_ms or 0)}"
