"""What a claim, a result, a timer or a stop does to a step or its run, in memory. `GraphWalk` goes on from there."""

from collections.abc import Callable

from msgspec.structs import replace

from onbeat.core.values import to_json
from onbeat.engine.runs import polling, step_settings
from onbeat.engine.runs.graph_walk import GraphWalk
from onbeat.engine.runs.state import Run, Skipping, StepState, Stop, WaitingFor
from onbeat.nodes.protocol import AskApproval, Wait
from onbeat.storage.transaction import Tx


class Progress(GraphWalk):
    def __init__(self, tx: Tx, resume: Callable[[str, str | None, Tx], None]) -> None:
        super().__init__(tx, resume)
        self._locked: set[str] = set()  # the runs whose steps no worker can claim until the commit
        # More for the caller to follow up:
        self.timed: list[Run] = []  # their timeouts have begun
        self.asking: list[tuple[Run, StepState]] = []  # for approval
        self.children_to_stop: list[tuple[str, Stop]] = []
        self.owners_to_tell: set[str] = set()  # the workers that have steps to stop

    def claim(self, state: StepState, owner: str) -> None:
        """The same change that a worker makes to the step's row when it claims it."""
        state.waiting_for, state.lane, state.owner = "result", None, owner
        state.claims += 1
        state.attempts += 1

    def begin(self, run: Run, state: StepState, at: int) -> None:
        """The step was claimed at `at`, by a clock that may differ from this one."""
        at = max(run.created_at, min(at, self._tx.now))
        if state.started_at is None:
            state.started_at = at
        if (step := run.graph.by_id.get(state.step)) and step.poll:
            polling.begin_timeout(self._tx.now, run, step.poll, state)
        if run.started_at is None:
            run.status, run.started_at = "running", at
            if run.graph.timeout_ms:
                run.wake_at = at + run.graph.timeout_ms
                self.timed.append(run)

    def shut_out_claims(self, *runs: Run) -> None:
        """Before a step that waits for a slot is changed: a worker may have claimed it, and not said so yet."""
        claimable = {
            run.id: run
            for run in runs
            if run.id not in self._locked and any(state.lane and state.is_stored for state in run.unfinished_states())
        }
        self._locked.update(claimable)
        for row in self._store.lock_live_steps(list(claimable)) if claimable else ():
            if row.owner and (state := claimable[row.run_id].state(row.step, row.item)) and state.lane:
                self.claim(state, row.owner)
                state.started_at = row.started_at
        for run in runs:
            for state in run.unfinished_states():
                if state.owner:
                    self.begin(run, state, state.started_at or self._tx.now)

    def succeed(self, run: Run, state: StepState, output: str | None) -> None:
        if state.error:
            state.error = None
        self.finish(run, state, "succeeded", output)
        self.propagate()

    def fail(self, run: Run, state: StepState, error: str, output: str | None = None, least_wait_ms: int = 0) -> None:
        step, error = run.graph.by_id[state.step], self._masked(error)
        stop, retries = run.context.stop if state.stopping else None, step_settings.retries_of(self._tx, step)
        if step.poll and not (stop or run.passes_over(step)):
            if polling.await_next_try(self._tx.now, step.poll, state, error, output, least_wait_ms):
                return
            error, output = polling.give_up(step.poll, state)
        state.error, may_retry = error, retries is not None and state.attempts <= retries.max
        if stop:
            self._finish_stopped(run, state, stop, output)
        elif run.passes_over(step) and (step.poll or may_retry):
            self.finish(run, state, "skipped", output)
        elif retries and may_retry:
            state.wait_for("retry")
            state.wake_at = self._tx.now + max(retries.wait_after(state.attempts), least_wait_ms)
        else:
            self.finish(run, state, "failed", output)
        self.propagate()

    def skip(self, run: Run, state: StepState) -> None:
        self.finish(run, state, "skipped")
        self.propagate()

    def sleep(self, run: Run, state: StepState, wait: Wait) -> None:
        self._wait_in_engine(run, state, "time")
        state.wake_at = self._tx.now + (wait.duration_ms or 0) if wait.until is None else wait.until

    def await_child(self, run: Run, state: StepState, child_id: str) -> None:
        self._wait_in_engine(run, state, "child")
        state.child_id = child_id

    def await_approval(self, run: Run, state: StepState, question: AskApproval) -> None:
        self._wait_in_engine(run, state, "approval")
        if question.timeout:
            due, step = step_settings.due_at(self._tx.now, run, question.timeout), run.graph.by_id[state.step]
            state.timeout_at = min(due, state.timeout_at or due) if step.timeout_ms else due
        state.question, run.derived.has_asked = to_json(question), True
        self.asking.append((run, state))

    def skip_run(self, run: Run, state: StepState, reason: str) -> None:
        """Executing steps and children finish, and those that only wait are skipped."""
        self.shut_out_claims(run)
        run.context = replace(run.context, skipping=run.context.skipping or Skipping(state.step, reason))
        state.tainted = False
        for other in run.unfinished_states():
            is_idle = other.waiting_for not in ("result", "child", "items", "turn")
            if is_idle and run.passes_over(run.graph.by_id[other.step]):
                self.finish(run, other, "skipped")
        self.succeed(run, state, None)

    def wake(self, run: Run, state: StepState) -> None:
        """The earlier of the step's timers is due."""
        step = run.graph.by_id[state.step]
        wake_at = self._tx.now + 1 if step.poll else state.wake_at  # no try begins after the timeout
        if state.timeout_at is not None and (wake_at is None or state.timeout_at < wake_at):
            self._time_out(run, state)
        elif state.waiting_for == "try":
            polling.begin_next_try(self._tx, state)
            self.make_ready(run, step, state)
        elif state.waiting_for == "retry":
            self.make_ready(run, step, state)
        elif state.waiting_for == "expression":
            self._evaluate(run, step, state)
            self.propagate()
        elif state.waiting_for == "turn":
            self._reach_the_rest(run, step, state)
        elif state.waiting_for == "check":  # what it asked for was not stored, and has had no effect
            state.attempts -= 1
            self.make_ready(run, step, state)
        else:
            self.succeed(run, state, None)

    def timeout_error(self, run: Run, state: StepState) -> str:
        return step_settings.timed_out(step_settings.timeout_of(self._tx, run, run.graph.by_id[state.step]))

    def stop(self, run: Run, stop: Stop) -> None:
        """The run ends once its processes and children have, and its clean-up steps have run."""
        self.shut_out_claims(run)
        first = run.context.stop or stop
        stop = replace(first, reason=self._masked(first.reason), cleanup_too=stop.cleanup_too)
        run.context, run.wake_at = replace(run.context, stop=stop), None
        never_began = run.started_at is None
        for state in run.unfinished_states():
            if state.waiting_for == "turn":  # as good as unreached, and it stands for others that are
                continue
            step = run.graph.by_id[state.step]
            if step.cleanup and not (stop.cleanup_too or never_began):
                has_begun = state.waiting_for in ("result", "time", "child", "approval")
                if has_begun and not step_settings.own_timeout(self._tx, step):
                    # It began with no timeout, before its run was stopped.
                    state.timeout_at = state.timeout_at or self._tx.now + step_settings.CLEANUP_TIMEOUT_MS
                continue
            state.stopping = True
            was_told = self._tell_to_stop(state, f"its parent stopped: {stop.reason}", stop.cleanup_too)
            if not was_told and state.waiting_for != "items":
                self._finish_stopped(run, state, stop)
        if never_began:
            for state in run.unfinished_states():
                self._finish_stopped(run, state, stop)
            self._settled.clear()
            self.end(run, stop.status, stop.reason)
        elif run.all_steps_ended and not self._settled:  # it was waiting for its output
            self.conclude(run)
        self.propagate()

    def abort(self, run: Run, error: str) -> None:
        """A fault of onbeat's own ends this run, rather than the transaction that all runs share."""
        reason = self._masked(f"internal error: {error}")
        self.shut_out_claims(run)
        for state in run.unfinished_states():
            self._tell_to_stop(state, f"its parent stopped: {reason}")
            state.wait_for(None)
            state.ended_as, state.error, state.finished_at = "failed", reason, self._tx.now
        self._settled.clear()
        self.end(run, "failed", reason)

    def _wait_in_engine(self, run: Run, state: StepState, what: WaitingFor) -> None:
        timeout = step_settings.timeout_of(self._tx, run, run.graph.by_id[state.step])
        state.wait_for(what)
        state.error, state.timeout_at = None, self._tx.now + timeout if timeout else None

    def _time_out(self, run: Run, state: StepState) -> None:
        if state.lane:  # a poll, between two tries
            self.shut_out_claims(run)
        state.timeout_at, state.timed_out = None, True
        if state.owner:
            state.stopping = True
        error = self.timeout_error(run, state)
        if not self._tell_to_stop(state, f"its parent's step {error}"):
            self.fail(run, state, error)

    def _tell_to_stop(self, state: StepState, reason: str, cleanup_too: bool = False) -> bool:
        """False if it has neither a child nor a worker. `reason` is for a child."""
        if state.waiting_for == "child":
            assert state.child_id
            self.children_to_stop.append((state.child_id, Stop("cancelled", reason, cleanup_too)))
        elif state.owner:
            self.owners_to_tell.add(state.owner)
        else:
            return False
        return True
