"""How one run moves: which steps become ready, and what a result, a timer or a stop leads to.

Everything here changes state in memory and tells the store; nothing executes or waits.
"""

from collections import deque
from typing import Any

from msgspec.structs import replace

from onbeat.api.records import RunStatus, StepStatus
from onbeat.core.errors import Invalid, OnbeatError
from onbeat.core.limits import MAX_STEPS
from onbeat.core.values import checked_json
from onbeat.engine.runs import step_settings
from onbeat.engine.runs.outcome import run_output, verdict
from onbeat.engine.runs.repository import RunStore
from onbeat.engine.runs.state import WHOLE, Run, StepState, Stop
from onbeat.engine.runs.variables import Variables
from onbeat.expressions.rendering import holds, render
from onbeat.nodes.protocol import Failed, Wait
from onbeat.secrets.vault import Vault
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Step


class Progress:
    def __init__(self, tx: Tx, store: RunStore, vault: Vault) -> None:
        self._tx = tx
        self._store = store
        self._vault = vault
        self._readable = vault.masker.mask_error
        self._now = tx.now
        self._settled: deque[tuple[Run, StepState]] = deque()
        self.variables = Variables(tx, store, vault)
        # What the caller has to follow up:
        self.ready: list[StepState] = []
        self.ended: list[Run] = []
        self.children_to_stop: list[tuple[str, Stop]] = []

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
        retries = step_settings.retries_of(self._tx, run.graph.by_id[state.step])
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
        timeout = step_settings.timeout_of(self._tx, run, run.graph.by_id[state.step])
        state.error = None
        if timeout and self._now + timeout < until:
            until, state.error = self._now + timeout, step_settings.timed_out(timeout)
        self._park(state, "running", until)

    def await_child(self, run: Run, state: StepState, child_id: str) -> None:
        timeout = step_settings.timeout_of(self._tx, run, run.graph.by_id[state.step])
        self._park(state, "running", self._now + timeout if timeout else None)
        state.child_id, state.error = child_id, None

    def wake(self, run: Run, state: StepState) -> None:
        """The step's timer is due: a retry, the end of a sleep, or a timeout."""
        step = run.graph.by_id[state.step]
        self._store.touch_step(state)
        state.wake_at = None
        if state.status == "queued":
            self.make_ready(run, step, state)
        elif state.owner:
            state.stopping = True
        elif state.child_id:
            state.error = step_settings.timed_out(step_settings.timeout_of(self._tx, run, step))
            self.children_to_stop.append((state.child_id, Stop("cancelled", f"its parent's step {state.error}")))
        elif state.error:
            self.fail(run, state, Failed(state.error))
        else:
            self.succeed(run, state, None)

    def stop(self, run: Run, stop: Stop) -> None:
        """The run ends once its processes and children have, and its clean-up steps have run."""
        first = run.context.stop or stop
        stop = Stop(first.status, self._readable(first.reason), stop.cleanup_too)
        run.context, run.wake_at = replace(run.context, stop=stop), None
        self._store.touch(run)
        never_began = run.started_at is None
        for state in run.unfinished_states():
            step = run.graph.by_id[state.step]
            is_work = step.for_each is None or state.item != WHOLE
            if step.cleanup and not (stop.cleanup_too or never_began):
                if is_work and state.status == "running" and not step_settings.own_timeout(self._tx, step):
                    self._limit_cleanup(state)
                continue
            self._store.touch_step(state)
            state.stopping = True
            if state.awaited_child:
                reason = f"its parent stopped: {stop.reason}"
                self.children_to_stop.append((state.awaited_child, Stop("cancelled", reason, stop.cleanup_too)))
            elif is_work and not state.owner:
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
            if state.awaited_child:
                self.children_to_stop.append((state.awaited_child, Stop("cancelled", f"its parent stopped: {reason}")))
            self._park(state, "failed", None)
            state.error, state.finished_at = reason, self._now
        self._settled.clear()
        self.end(run, "failed", reason)

    def make_ready(self, run: Run, step: Step, state: StepState) -> None:
        state.status, state.lane = "queued", step_settings.lane_of(run, step)
        state.owner = state.child_id = state.wake_at = None
        self.ready.append(state)

    def end(self, run: Run, status: RunStatus, error: str | None) -> None:
        if run.finished_at is None:
            run.status, run.error, run.finished_at, run.wake_at = status, error, self._now, None
            self._store.touch(run)
            self.ended.append(run)

    def _limit_cleanup(self, state: StepState) -> None:
        """It began with no timeout, before its run was stopped."""
        deadline = self._now + step_settings.CLEANUP_TIMEOUT_MS
        if state.wake_at is None or state.wake_at > deadline:
            state.wake_at = deadline
            if not (state.owner or state.awaited_child):
                state.error = step_settings.timed_out(step_settings.CLEANUP_TIMEOUT_MS)  # what its sleep now ends with
            self._store.touch_step(state)

    def _reach(self, run: Run, step: Step) -> None:
        """All that the step needs has ended: skip it, queue it, or fan it out."""
        tainted = any(run.steps[need].tainted for need in step.needs)
        stop = run.context.stop
        state = self._store.add_step(run, StepState(run.id, step.id, tainted=tainted))
        if (stop and stop.cleanup_too) or ((tainted or stop) and not step.cleanup):
            self._finish(run, state, "skipped")
        elif step.condition is None and step.for_each is None:
            self.make_ready(run, step, state)
        else:
            failed = tainted or (stop is not None and stop.status == "failed")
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
        if whole.finished_at is not None:
            return
        total = len(self.variables.items(run, step))
        window = 0 if whole.stopping else step.max_parallel or step_settings.DEFAULT_MAX_PARALLEL
        while fanout.active < window and fanout.next_item < total:
            if fanout.next_item not in fanout.states:
                self.make_ready(run, step, self._store.add_step(run, StepState(run.id, step.id, fanout.next_item)))
            fanout.next_item += 1
        if fanout.active:
            return
        fanout.values = fanout.reads = None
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
        status, error = verdict(run)
        try:
            run.output = run_output(run, status, self._store, self.variables, self._vault)
        except OnbeatError as fault:
            status, error = "failed", self._readable(f"output: {fault.message}")
        self.end(run, status, error)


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
