"""What the end of a step leads to: the steps after it are skipped, queued or fanned out, and at last the run ends.

Everything here changes state in memory; nothing executes or waits.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from onbeat.api.records import RunStatus, StepStatus
from onbeat.core.errors import OnbeatError
from onbeat.core.values import to_json
from onbeat.engine.runs import step_settings
from onbeat.engine.runs.conditions import evaluate_step
from onbeat.engine.runs.outcome import sees_failure, set_run_output, verdict
from onbeat.engine.runs.outputs import Outputs
from onbeat.engine.runs.queues import queue_of
from onbeat.engine.runs.repository import RunRepository
from onbeat.engine.runs.slow_work import ASK_AGAIN_MS, Pending, Results
from onbeat.engine.runs.state import WHOLE, Run, StepState, Stop, WaitingFor
from onbeat.engine.runs.variables import Variables
from onbeat.secrets.vault import shown, vault_of
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Step

# How much a turn reaches. A step or an item counts as one, or as more if it has an `if` or a `for_each`.
_STEPS_PER_TURN = 1_000  # of one run
_STEPS_OF_ALL_RUNS = 2_000
_STEPS_IN_ANY_TURN = 20  # of one run, so that a narrow one never waits for the wide ones
_EXPRESSION_WEIGHT = 10
_LONGEST_ITEM = 60  # characters of its value in an error


def _item_name(whole: StepState, item: int) -> str:
    value = to_json(shown(whole.item_list)[item])
    return f"item {item} ({value[:_LONGEST_ITEM]}{'…' * (len(value) > _LONGEST_ITEM)})"


class GraphWalk:
    def __init__(self, tx: Tx, resume: Callable[[str, str | None, Tx], None]) -> None:
        """`resume` is called in a later turn, with the run and the step, if any, whose slow work is done."""
        self._tx = tx
        self._resume = resume
        self._store = RunRepository.of(tx)
        self._masked = vault_of(tx).masker.mask_error
        self._settled: deque[tuple[Run, StepState]] = deque()
        self._reached: dict[str, int] = {}  # by run
        self._reached_in_all = 0
        self._put_off: set[str] = set()  # the runs that have reached all that they may
        # What the caller has to follow up:
        self.ready: list[tuple[Run, StepState]] = []
        self.ended: list[Run] = []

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

    def make_ready(self, run: Run, step: Step, state: StepState) -> None:
        if state.waiting_for != "slot":
            state.wait_for("slot")
            state.child_id = None
        state.lane, state.queue = step_settings.lane_of(run, step), queue_of(self._tx, run, step)
        self.ready.append((run, state))

    def await_work(self, state: StepState, what: WaitingFor, pending: Pending, resume: Callable[[Tx], None]) -> None:
        state.wait_for(what)
        state.wake_at = self._tx.now + ASK_AGAIN_MS
        Results.of(self._tx).resume_after(pending, state.run_id, resume)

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
            status, error = "failed", self._masked(f"output: {fault.message}")
        self.end(run, status, error)

    def end(self, run: Run, status: RunStatus, error: str | None) -> None:
        if run.finished_at is None:
            run.status, run.finished_at = status, self._tx.now
            if error is not None or run.wake_at is not None:
                run.error, run.wake_at = error, None
            self.ended.append(run)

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
            state.error = self._masked(error.message)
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
            first, error = failures[0]
            whole.error = f"{len(failures)} of {total} items failed; {_item_name(whole, first)}: {error}"
            self.finish(run, whole, "failed")
        else:
            is_cut_short = (
                run.passes_over(step) and sum(each.ended_as == "succeeded" for each in fanout.states.values()) < total
            )
            self.finish(run, whole, "skipped" if is_cut_short else "succeeded")

    def _finish_stopped(self, run: Run, state: StepState, stop: Stop, output: str | None = None) -> None:
        state.error = stop.reason
        self.finish(run, state, stop.status, output)
