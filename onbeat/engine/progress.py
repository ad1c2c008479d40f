"""How one run moves: which steps become ready, and what a result, a timer or a stop leads to.

Everything here changes state in memory and tells the store; nothing executes or waits.
"""

from collections import deque
from typing import Any

from msgspec.structs import replace

from onbeat.core.durations import format_duration
from onbeat.core.errors import Invalid, OnbeatError
from onbeat.core.limits import MAX_BYTES, MAX_STEPS
from onbeat.core.values import checked_json, to_json
from onbeat.engine.secrets import Vault
from onbeat.engine.signals import CAPABILITY_PREFIX, known_signals
from onbeat.engine.state import DEFAULT_CAPABILITY, WHOLE, Run, StepState, Stop
from onbeat.engine.store import RunStore
from onbeat.engine.variables import Variables, stored_outputs
from onbeat.nodes.protocol import CUT_OFF, Failed, Wait
from onbeat.sdk.records import RunStatus, StepStatus
from onbeat.storage.transaction import Tx
from onbeat.workflows.expressions import holds, render
from onbeat.workflows.graph import Retries, Step

DEFAULT_MAX_PARALLEL = 64
_LONGEST_ERROR = 4_000
_LARGEST_GATHERED_OUTPUT = 4 * MAX_BYTES


class Progress:
    def __init__(self, tx: Tx, store: RunStore, vault: Vault) -> None:
        self._tx = tx
        self._store = store
        self._vault = vault
        self._now = tx.now
        self._settled: deque[tuple[Run, StepState]] = deque()
        self.variables = Variables(store, vault)
        # What the caller has to follow up:
        self.ready: list[StepState] = []
        self.ended: list[Run] = []
        self.children_to_stop: list[tuple[str, str]] = []

    def open(self, run: Run) -> None:
        """Admission has let the run in. It may already have steps, taken over from a run that it retries."""
        if not run.graph.steps:
            self.end(run, "failed", "internal error: the stored body is missing or damaged")
            return
        self._settled.extend((run, state) for state in run.steps.values() if state.finished_at is not None)
        for state in run.unfinished_states():
            self._launch_items(run, run.graph.by_id[state.step])
        for step in run.graph.roots:
            if step.id not in run.steps:
                self._reach(run, step)
        self._propagate()

    def succeed(self, run: Run, state: StepState, output: str | None) -> None:
        state.output, state.error = output, None
        self._finish(run, state, "succeeded")
        self._propagate()

    def fail(self, run: Run, state: StepState, failure: Failed, output: str | None = None) -> None:
        step = run.graph.by_id[state.step]
        retries = step.retries or self._signal_retries(step)
        state.error = self._readable(failure.error)
        if state.stopping and run.context.stop:
            state.output = output
            self._finish_stopped(run, state, run.context.stop)
        elif retries and state.attempts <= retries.max:
            wait = max(retries.wait_after(state.attempts), failure.retry_after_ms or 0)
            self._park(state, "queued", self._now + wait)
        else:
            state.output = output
            self._finish(run, state, "failed")
        self._propagate()

    def sleep(self, run: Run, state: StepState, wait: Wait) -> None:
        until = self._now + (wait.duration_ms or 0) if wait.until is None else wait.until
        timeout = run.graph.by_id[state.step].timeout_ms
        state.error = None
        if timeout and self._now + timeout < until:
            until, state.error = self._now + timeout, f"timed out after {format_duration(timeout)}"
        self._park(state, "running", until)

    def await_child(self, run: Run, state: StepState, child_id: str) -> None:
        timeout = run.graph.by_id[state.step].timeout_ms
        self._park(state, "running", timeout and self._now + timeout)
        state.child_id, state.error = child_id, None

    def wake(self, run: Run, state: StepState) -> None:
        """The step's timer is due: a retry, the end of a sleep, or the timeout of a child."""
        step = run.graph.by_id[state.step]
        self._store.touch_step(state)
        state.wake_at = None
        if state.status == "queued":
            self.make_ready(run, step, state)
        elif state.child_id:
            state.error = f"timed out after {format_duration(step.timeout_ms or 0)}"
            self.children_to_stop.append((state.child_id, f"its parent's step {state.error}"))
        elif state.error:
            self.fail(run, state, Failed(state.error))
        else:
            self.succeed(run, state, None)

    def stop(self, run: Run, stop: Stop, *, cleanup_too: bool = False) -> None:
        """The run ends once its processes and children have, and its clean-up steps have run."""
        stop = run.context.stop or stop
        run.context, run.wake_at = replace(run.context, stop=stop), None
        self._store.touch(run)
        never_began = run.started_at is None
        for state in run.unfinished_states():
            step = run.graph.by_id[state.step]
            if state.finished_at is not None or (step.cleanup and not (cleanup_too or never_began)):
                continue
            self._store.touch_step(state)
            state.stopping = True
            if state.child_id and state.status == "running" and not state.owner:
                self.children_to_stop.append((state.child_id, f"its parent stopped: {stop.reason}"))
            elif not state.owner and (step.for_each is None or state.item != WHOLE):
                self._finish_stopped(run, state, stop)
        if never_began:
            for state in run.unfinished_states():
                self._finish_stopped(run, state, stop)
            self._settled.clear()
            self.end(run, stop.status, stop.reason)
        self._propagate()

    def abort(self, run: Run, error: Exception) -> None:
        """A fault of onbeat's own ends this run, rather than the transaction that all runs share."""
        reason = self._readable(f"internal error: {error!r}")
        for state in run.unfinished_states():
            self._park(state, "failed", None)
            state.error, state.finished_at = reason, self._now
        self._settled.clear()
        self.end(run, "failed", reason)

    def make_ready(self, run: Run, step: Step, state: StepState) -> None:
        capability = run.context.requires or run.graph.requires or DEFAULT_CAPABILITY
        if step.requires:
            is_signal = step.requires.startswith(CAPABILITY_PREFIX)
            capability = f"{capability} {step.requires}" if is_signal else step.requires
        state.status, state.lane, state.owner, state.child_id = "queued", capability, None, None
        self.ready.append(state)

    def end(self, run: Run, status: RunStatus, error: str | None) -> None:
        if run.finished_at is None:
            run.status, run.error, run.finished_at, run.wake_at = status, error, self._now, None
            self._store.touch(run)
            self.ended.append(run)

    def _reach(self, run: Run, step: Step) -> None:
        """All that the step needs has ended: skip it, queue it, or fan it out."""
        tainted = any(run.steps[need].tainted for need in step.needs)
        stop = run.context.stop
        state = self._store.add_step(run, StepState(run.id, step.id, tainted=tainted))
        if (tainted or stop) and not step.cleanup:
            self._finish(run, state, "skipped")
        elif step.condition is None and step.for_each is None:
            self.make_ready(run, step, state)
        else:
            failed = stop.status == "failed" or tainted if stop else tainted
            try:
                self._evaluate(run, step, state, failed)
            except OnbeatError as error:
                state.error = self._readable(error.message)
                self._finish(run, state, "failed")

    def _evaluate(self, run: Run, step: Step, state: StepState, failed: bool) -> None:
        variables = self.variables.with_secrets(run, self.variables.of_step(run, step, state))
        if step.condition is not None and not holds(step.condition, variables, failed=failed):
            self._finish(run, state, "skipped")
        elif step.for_each is None:
            self.make_ready(run, step, state)
        else:
            items = _checked_items(render(step.for_each, variables))
            state.output = self._vault.protect(checked_json(items, "the for_each list"))
            state.status, state.attempts, state.started_at = "running", 1, self._now
            self._launch_items(run, step)

    def _launch_items(self, run: Run, step: Step) -> None:
        whole, fanout = run.steps[step.id], run.fanout(step.id)
        total = len(self.variables.items(run, step))
        window = 0 if whole.stopping else step.max_parallel or DEFAULT_MAX_PARALLEL
        while fanout.active < window and fanout.next_item < total:
            if fanout.next_item not in fanout.states:
                self.make_ready(run, step, self._store.add_step(run, StepState(run.id, step.id, fanout.next_item)))
            fanout.next_item += 1
        if fanout.active or whole.finished_at is not None:
            return
        failures = sorted((item.item, item.error) for item in fanout.states.values() if item.status == "failed")
        if whole.stopping and run.context.stop:
            self._finish_stopped(run, whole, run.context.stop)
        elif failures:
            whole.error = f"{len(failures)} of {total} items failed; item {failures[0][0]}: {failures[0][1]}"
            self._finish(run, whole, "failed")
        else:
            self._finish(run, whole, "succeeded")

    def _park(self, state: StepState, status: StepStatus, wake_at: int | None) -> None:
        state.status, state.wake_at, state.owner, state.lane = status, wake_at, None, None
        self._store.touch_step(state)

    def _finish_stopped(self, run: Run, state: StepState, stop: Stop) -> None:
        state.error = stop.reason
        self._finish(run, state, stop.status)

    def _finish(self, run: Run, state: StepState, status: StepStatus) -> None:
        self._park(state, status, None)
        state.finished_at = self._now
        if state.item == WHOLE:
            run.unfinished -= 1
            if status == "failed" and not run.graph.by_id[state.step].continue_on_error:
                state.tainted = True
        else:
            run.fanout(state.step).active -= 1
        self._settled.append((run, state))

    def _propagate(self) -> None:
        # A queue and not recursion: a failure may skip a chain of ten thousand steps.
        while self._settled:
            run, state = self._settled.popleft()
            if state.item != WHOLE:
                self._launch_items(run, run.graph.by_id[state.step])
                continue
            for step in run.graph.dependents[state.step]:
                if step.id not in run.steps and _needs_met(run, step, state.step):
                    self._reach(run, step)
            if run.unfinished == 0 and run.finished_at is None:
                self._conclude(run)

    def _conclude(self, run: Run) -> None:
        status: RunStatus = "succeeded"
        error = None
        if stop := run.context.stop:
            status, error = stop.status, stop.reason
        elif failed := first_failure(run):
            status = "failed"
            error = failed.error if len(run.graph.steps) == 1 else f"step {failed.step}: {failed.error}"
        try:
            run.output = self._output(run, status)
        except OnbeatError as fault:
            status, error = "failed", self._readable(f"output: {fault.message}")
        self.end(run, status, error)

    def _output(self, run: Run, status: RunStatus) -> str | None:
        if run.graph.output is not None:
            if status != "succeeded":
                return None
            value = render(run.graph.output, self.variables.of_ended_run(run))
            return self._vault.protect(checked_json(value, "the run's output"))
        for step in reversed(run.graph.steps):
            if run.steps[step.id].status == "succeeded" and not step.cleanup:
                stored = stored_outputs(self._store, run, step)
                if not isinstance(stored, list):
                    return stored
                if sum(len(member or "") for member in stored) > _LARGEST_GATHERED_OUTPUT:
                    return to_json({CUT_OFF: {"output": f"the outputs of step {step.id} exceed 4 MiB in all"}})
                return self._vault.protect(to_json(self.variables.output(run, step)))
        return None

    def _signal_retries(self, step: Step) -> Retries | None:
        signal = known_signals(self._tx).get(step.kind)
        return Retries(count) if signal and (count := signal.declaration["retries"]) else None

    def _readable(self, error: str) -> str:
        error = self._vault.masker.mask(error).replace("\0", "\ufffd")[:_LONGEST_ERROR]
        return error.encode(errors="replace").decode()


def first_failure(run: Run) -> StepState | None:
    """The step that failed the run."""
    failures = [
        state
        for state in run.steps.values()
        if state.status == "failed" and not run.graph.by_id[state.step].continue_on_error
    ]
    return min(failures, key=lambda state: state.finished_at or 0) if failures else None


def _needs_met(run: Run, step: Step, just_ended: str) -> bool:
    if len(step.needs) == 1:
        return True
    if run.unmet is None:
        run.unmet = {}
    if step.id not in run.unmet:
        ended = {need for need in step.needs if need in run.steps and run.steps[need].finished_at is not None}
        run.unmet[step.id] = set(step.needs) - ended
    run.unmet[step.id].discard(just_ended)
    return not run.unmet[step.id]


def _checked_items(items: Any) -> list[Any]:
    if not isinstance(items, list):
        raise Invalid(f"for_each needs a list, but got {type(items).__name__}")
    if len(items) > MAX_STEPS:
        raise Invalid(f"for_each got {len(items):,} items; the limit is {MAX_STEPS:,}")
    return items
