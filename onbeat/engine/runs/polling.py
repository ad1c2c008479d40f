"""A step that is tried again and again. All its tries are one attempt, and only the last leaves a record."""

from collections.abc import Collection
from typing import Any

import msgspec

from onbeat.core.errors import OnbeatError
from onbeat.core.values import to_json
from onbeat.engine.runs.logs import forget_log
from onbeat.engine.runs.results import Failure, Result, Success, result_of
from onbeat.engine.runs.state import Run, StepState
from onbeat.engine.runs.step_settings import due_at, spell_due
from onbeat.engine.runs.variables import for_expressions
from onbeat.expressions.expression import OUTPUT
from onbeat.expressions.rendering import holds
from onbeat.nodes.protocol import Answer
from onbeat.secrets.vault import Vault
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Poll


class LastTry(msgspec.Struct, frozen=True):
    count: int
    error: str
    output: str | None


def last_try_of(state: StepState) -> LastTry | None:
    return msgspec.json.decode(state.last_try, type=LastTry) if state.last_try else None


def result_of_try(answer: Answer, vault: Vault, until: str, variables: dict[str, Any], uses: Collection[str]) -> Result:
    """On the worker. A try has failed if `until` does not hold, or cannot be worked out from its output."""
    result = result_of(answer, vault)
    if not isinstance(result, Success):
        return result
    try:
        known = {**for_expressions(variables, uses, vault), OUTPUT: vault.reveal(result.output)}
        if holds(until, known, failed=False):
            return result
        error = f"until is false: {until}"
    except OnbeatError as fault:
        error = f"until: {fault.message}"
    return Failure(vault.masker.mask_error(error), result.output, files_at=result.files_at, secrets=result.secrets)


def begin_timeout(now: int, run: Run, poll: Poll, state: StepState) -> None:
    """With the first try. A poll that begins after its time of day gets no timer, and makes that one try."""
    is_first = state.last_try is None and state.timeout_at is None and not state.timed_out
    if is_first and (due := due_at(now, run, poll.timeout)) > now:
        state.timeout_at = due


def await_next_try(now: int, poll: Poll, state: StepState, error: str, output: str | None, least_wait_ms: int) -> bool:
    """A try has failed, or the timeout has stopped it. False if there is no time for another."""
    if state.timed_out:
        return False
    last, due = last_try_of(state), state.timeout_at
    state.last_try = to_json(LastTry(last.count + 1 if last else 1, error, output))
    if due is None or due <= now:
        return False
    state.wait_for("try")
    state.error = None  # that of an earlier attempt
    state.wake_at, state.timeout_at = now + max(poll.every_ms, least_wait_ms), due
    return True


def begin_next_try(tx: Tx, state: StepState) -> None:
    forget_log(tx, state.latest_attempt())
    due = state.timeout_at
    state.wait_for("slot")
    state.timeout_at, state.attempts = due, state.attempts - 1  # the claim counts it again


def give_up(poll: Poll, state: StepState) -> tuple[str, str | None]:
    """The attempt's error and output. A retry polls afresh."""
    last, timed_out = last_try_of(state), f"timed out {spell_due(poll.timeout)}"
    state.attempts += state.waiting_for == "slot"
    state.last_try, state.stopping = None, False
    if last is None:
        return f"{timed_out}, during its first try", None
    return f"{timed_out}; try {last.count:,} was the last: {last.error}", last.output
