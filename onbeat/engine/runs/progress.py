"""How one run moves: which steps become ready, and what a result, a timer or a stop leads to.

Everything here changes state in memory; nothing executes or waits.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from onbeat.api.records import RunStatus, StepStatus
from onbeat.core.errors import OnbeatError
from onbeat.core.values import to_json
from onbeat.engine.runs import polling, step_settings
from onbeat.engine.runs.conditions import evaluate_step
from onbeat.engine.runs.outcome import sees_failure, set_run_output, verdict
from onbeat.engine.runs.outputs import Outputs
from onbeat.engine.runs.queues import queue_of
from onbeat.engine.runs.repository import RunRepository
from onbeat.engine.runs.slow_work import ASK_AGAIN_MS, Pending, Results
from onbeat.engine.runs.state import WHOLE, Run, Skipping, StepState, Stop, WaitingFor
from onbeat.engine.runs.variables import Variables
from onbeat.nodes.protocol import AskApproval, Wait
from onbeat.secrets.vault import vault_of
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Step

# How much a turn reaches. A step or an item counts as one, or as more if it has an `if` or a `for_each`.
_STEPS_PER_TURN = 1_000  # of one run
_STEPS_OF_ALL_RUNS = 2_000
_STEPS_IN_ANY_TURN = 20  # of one run, so that a narrow one never waits for the wide ones
_EXPRESSION_WEIGHT = 10


class Progress:
    def __init__(self, tx: Tx, resume: Callable[[str, str | None, Tx], None]) -> None:
        """`resume` is called in a later turn, with the run and the step, if any, whose slow work is done."""
        self._tx = tx
        self._resume = resume
        self._store = RunRepository.of(tx)
        self._vault = vault_of(tx)
        self._readable = self._vault.masker.mask_error
        self._settled: deque[tuple[Run, StepState]] = deque()
        self._locked: set[str] = set()  # the runs whose steps no worker can claim until the commit
        self._reached: dict[str, int] = {}  # by run
        self._reached_in_all = 0
        self._put_off: set[str] = set()  # the runs that have reached all that they may
        # What the caller has to follow up:
        self.ready: list[tuple[Run, StepState]] = []
        self.timed: list[Run] = []  # their timeouts have begun
        self.ended: list[Run] = []
        self.asking: list[tuple[Run, StepState]] = []  # for approval
        self.children_to_stop: list[tuple[str, Stop]] = []
        self.owners_to_tell: set[str] = set()  # the workers that have steps to stop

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
        self.propagate()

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
        step, error = run.graph.by_id[state.step], self._readable(error)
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

    def await_work(self, state: StepState, what: WaitingFor, pending: Pending, resume: Callable[[Tx], None]) -> None:
        state.wait_for(what)
        state.wake_at = self._tx.now + ASK_AGAIN_MS
        Results.of(self._tx).resume_after(pending, state.run_id, resume)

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
        stop = replace(first, reason=self._readable(first.reason), cleanup_too=stop.cleanup_too)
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
            if state.waiting_for == "child":
                self._stop_child(state, f"its parent stopped: {stop.reason}", stop.cleanup_too)
            elif state.owner:
                self.owners_to_tell.add(state.owner)
            elif state.waiting_for != "items":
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
        reason = self._readable(f"internal error: {error}")
        self.shut_out_claims(run)
        for state in run.unfinished_states():
            if state.waiting_for == "child":
                self._stop_child(state, f"its parent stopped: {reason}")
            elif state.owner:
                self.owners_to_tell.add(state.owner)
            state.wait_for(None)
            state.ended_as, state.error, state.finished_at = "failed", reason, self._tx.now
        self._settled.clear()
        self.end(run, "failed", reason)

    def make_ready(self, run: Run, step: Step, state: StepState) -> None:
        if state.waiting_for != "slot":
            state.wait_for("slot")
            state.child_id = None
        state.lane, state.queue = step_settings.lane_of(run, step), queue_of(self._tx, run, step)
        self.ready.append((run, state))

    def end(self, run: Run, status: RunStatus, error: str | None) -> None:
        if run.finished_at is None:
            run.status, run.finished_at = status, self._tx.now
            if error is not None or run.wake_at is not None:
                run.error, run.wake_at = error, None
            self.ended.append(run)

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
            self.owners_to_tell.add(state.owner)
        elif state.waiting_for == "child":
            self._stop_child(state, f"its parent's step {self.timeout_error(run, state)}")
        else:
            self.fail(run, state, self.timeout_error(run, state))

    def _stop_child(self, state: StepState, reason: str, cleanup_too: bool = False) -> None:
        assert state.child_id
        self.children_to_stop.append((state.child_id, Stop("cancelled", reason, cleanup_too)))

    def _reach(self, run: Run, step: Step) -> None:
        """All that the step needs has ended.

        The first step that is too much for this turn is stored with a timer, which leads to all the others.
        """
        if run.id in self._put_off:
            return
        tainted = bool(step.needs) and any(run.steps[need].tainted for need in step.needs)
        state = self._store.add_step(run, StepState(run.id, step.id, tainted=tainted))
        reached = self._count(run, 1 if step.condition is None and step.for_each is None else _EXPRESSION_WEIGHT)
        is_wide = reached > _STEPS_IN_ANY_TURN or step.for_each is not None
        if reached > _STEPS_PER_TURN or (is_wide and self._reached_in_all > _STEPS_OF_ALL_RUNS):
            self._put_off.add(run.id)
            state.waiting_for, state.wake_at = "turn", self._tx.now
        else:
            self._decide(run, step, state)

    def _count(self, run: Run, weight: int) -> int:
        self._reached_in_all += weight
        reached = self._reached[run.id] = self._reached.get(run.id, 0) + weight
        return reached

    def _reach_the_rest(self, run: Run, first: Step, state: StepState) -> None:
        if run.id in self._put_off or self._reached_in_all > _STEPS_OF_ALL_RUNS:
            return  # its timer stays due, and is older than those of the runs that have had this turn
        self._decide(run, first, state)
        for step in run.graph.steps:
            if run.id in self._put_off:
                break
            if step.id not in run.steps and all(run.has_ended(need) for need in step.needs):
                self._reach(run, step)
        self.propagate()

    def _decide(self, run: Run, step: Step, state: StepState) -> None:
        """Skip it, queue it, or fan it out."""
        stop = run.context.stop
        if (stop and stop.cleanup_too) or ((state.tainted or stop or run.context.skipping) and not step.cleanup):
            self.finish(run, state, "skipped")
        elif step.condition is None and step.for_each is None:
            self.make_ready(run, step, state)
        else:
            self._evaluate(run, step, state)

    def _evaluate(self, run: Run, step: Step, state: StepState) -> None:
        try:
            outcome = evaluate_step(self._tx, run, step, failed=sees_failure(run, step, state))
        except Pending as pending:
            self.await_work(state, "expression", pending, partial(self._resume, run.id, step.id))
            return
        except OnbeatError as error:
            state.error = self._readable(error.message)
            self.finish(run, state, "failed")
            return
        if outcome is False:
            self.finish(run, state, "skipped")
        elif outcome is True:
            self.make_ready(run, step, state)
        else:
            state.wait_for("items")
            state.item_list, state.attempts, state.started_at = outcome, 1, self._tx.now
            self._launch_items(run, step)

    def _launch_items(self, run: Run, step: Step) -> None:
        whole, fanout = run.steps[step.id], run.fanout(step.id)
        approvals = run.context.added_needs.get(step.id, ())  # in a retry that took over some of the items
        if whole.finished_at is not None or not all(map(run.has_ended, approvals)):
            return
        if any(run.steps[approval].tainted for approval in approvals) and not step.cleanup:
            whole.tainted = True
            self.finish(run, whole, "skipped")
            return
        total = len(Variables.of(self._tx).items(run, step))
        window = (
            0 if whole.stopping or run.passes_over(step) else step.max_parallel or step_settings.DEFAULT_MAX_PARALLEL
        )
        while fanout.active < window and fanout.next_item < total:
            if fanout.next_item not in fanout.states:
                self.make_ready(run, step, self._store.add_step(run, StepState(run.id, step.id, fanout.next_item)))
                self._count(run, 1)
            fanout.next_item += 1
        if fanout.active:
            return
        fanout.values = fanout.reads = None
        failures = sorted((item.item, item.error) for item in fanout.states.values() if item.status == "failed")
        if whole.stopping and run.context.stop:
            self._finish_stopped(run, whole, run.context.stop)
        elif failures:
            whole.error = f"{len(failures)} of {total} items failed; item {failures[0][0]}: {failures[0][1]}"
            self.finish(run, whole, "failed")
        else:
            is_cut_short = (
                run.passes_over(step) and sum(each.ended_as == "succeeded" for each in fanout.states.values()) < total
            )
            self.finish(run, whole, "skipped" if is_cut_short else "succeeded")

    def _finish_stopped(self, run: Run, state: StepState, stop: Stop, output: str | None = None) -> None:
        state.error = stop.reason
        self.finish(run, state, stop.status, output)

    def finish(self, run: Run, state: StepState, status: StepStatus, output: str | None = None) -> None:
        state.wait_for(None)
        state.ended_as, state.finished_at = status, self._tx.now
        if output is not None:
            Outputs.of(self._tx).set(state, run.id, output)
        if state.item == WHOLE:
            run.derived.ended_steps += 1
            if status == "failed" and not run.graph.by_id[state.step].continue_on_error:
                state.tainted = True
        else:
            run.fanout(state.step).active -= 1
        self._settled.append((run, state))

    def propagate(self) -> None:
        # A queue and not recursion: a failure may skip a chain of ten thousand steps.
        while self._settled:
            run, state = self._settled.popleft()
            if state.item != WHOLE:
                self._launch_items(run, run.graph.by_id[state.step])
                continue
            for step in run.graph.dependents[state.step]:
                if step.id not in run.steps and run.needs_are_met(step, state.step):
                    self._reach(run, step)
                elif step.id in run.steps and run.steps[step.id].waiting_for == "items":
                    self._launch_items(run, step)
            if run.all_steps_ended and run.finished_at is None:
                self.conclude(run)

    def conclude(self, run: Run) -> None:
        """All its steps have ended. If its output is slow to work out, its timer now stands for that."""
        status, error = verdict(run)
        try:
            set_run_output(self._tx, run, status)
        except Pending as pending:
            run.wake_at = self._tx.now + ASK_AGAIN_MS
            Results.of(self._tx).resume_after(pending, run.id, partial(self._resume, run.id, None))
            return
        except OnbeatError as fault:
            status, error = "failed", self._readable(f"output: {fault.message}")
        self.end(run, status, error)
