"""One transaction's changes to runs: submitting, stopping, and all that follows from a run's end."""

import logging
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

from msgspec.structs import replace

from onbeat.core.errors import OnbeatError
from onbeat.core.ids import new_run_id
from onbeat.core.values import to_json
from onbeat.engine.admission.children import child_submission, resume_parent
from onbeat.engine.admission.decisions import Refusal
from onbeat.engine.admission.gates import UNGATED, Gates, Placement
from onbeat.engine.runs.artifacts import replace_artifacts
from onbeat.engine.runs.failure_index import RARE_ENDS, ending_keys
from onbeat.engine.runs.hooks import Hooks
from onbeat.engine.runs.outputs import Outputs
from onbeat.engine.runs.progress import Progress
from onbeat.engine.runs.repository import RunRepository
from onbeat.engine.runs.results import Ask, Failure, Fault, Result, Skip, Sleep, StartChild, Success
from onbeat.engine.runs.slow_work import Pending, protected
from onbeat.engine.runs.state import (
    DELAYED,
    HOLDING,
    LEAVING,
    WAITING,
    WHOLE,
    Attempt,
    Delay,
    LeftFiles,
    Run,
    StepState,
    Stop,
)
from onbeat.engine.runs.submission import Submission
from onbeat.engine.runs.wakeups import Wakeups
from onbeat.nodes.protocol import STOPPED
from onbeat.secrets.vault import vault_of
from onbeat.storage.transaction import Part, Tx, is_database_error

log = logging.getLogger("onbeat")


class Runs(Part):
    """Changes stay in memory until the commit, so a run that is made and claimed at once is written once."""

    def __init__(self, tx: Tx) -> None:
        super().__init__(tx)
        self.vault = vault_of(tx)
        self.store = RunRepository.of(tx)
        self.progress = Progress(tx, _resume)
        self._hooks = tx.service(Hooks)
        self._admitted: list[Run] = []
        self._open_groups: set[str] = set()
        tx.before_commit.append(self._conclude)

    @cached_property
    def gates(self) -> Gates:
        return Gates(self.tx, self.vault)

    def submit(self, submissions: Iterable[Submission]) -> list[Run | Refusal]:
        """Raises `Pending`, with nothing done for the submission that needs slow work."""
        return [self._submit(submission) for submission in submissions]

    def prepare(self, submissions: Iterable[Submission]) -> None:
        """Raises `Pending` if submitting any of these would."""
        for submission in submissions:
            protected(self.tx, self.vault, submission.launch.program.job, submission.launch.input)
            self.gates.keys_of(submission)

    def submit_delayed(self, submission: Submission, at: int) -> Run | Refusal:
        """Its keys are worked out now, so that nothing can refuse it at its time."""
        launch = submission.launch
        if isinstance(keys := self.gates.keys_of(submission), Refusal):
            return keys
        context = replace(launch.context, delay=Delay(launch.target, *keys))
        unlabelled = replace(submission, launch=replace(launch, target=None), context=context, scheduled_at=at)
        run = self._submit(unlabelled, Placement(DELAYED, wake_at=at))
        if isinstance(run, Run):
            run.status = "delayed"
        return run

    def end_delay(self, run: Run) -> None:
        delay = run.context.delay
        assert delay
        placement = self.gates.admit_delayed(run.graph, delay)
        run.status, run.target, run.serial = "queued", delay.target, self.tx.serial()  # it joins the end of any line
        self._enter(run, placement)
        self.store.relabel(run)

    def _submit(self, submission: Submission, placement: Placement | Refusal | None = None) -> Run | Refusal:
        launch, now = submission.launch, self.tx.now
        program, context = launch.program, submission.context or launch.context
        graph = program.graph
        stored_input = protected(self.tx, self.vault, program.job, launch.input)
        if placement is None:
            placement = self.gates.admit(submission, context) if graph.concurrency or graph.throttle else UNGATED
        if isinstance(placement, Refusal):
            return placement
        # With more than fifteen keywords the call is seven times slower, and every tick comes through here.
        run = Run(
            id=submission.id or new_run_id(now),
            serial=self.tx.serial(),
            graph_id=program.graph_id,
            title=launch.title,
            workflow=program.workflow,
            version=program.version,
            origin=submission.origin,
            tags=to_json(submission.tags),
            input=stored_input,
            schedule_id=submission.schedule_id,
            scheduled_at=submission.scheduled_at,
            target=launch.target,
            created_at=now,
            context=context,
            graph=graph,
        )
        self.store.add(run, submission.tags[submission.indexed_from :])
        if submission.narrow_key:
            run.narrow_key = submission.narrow_key
        if context.lineage:
            run.parent_id = context.lineage[-1]
        for reused, output in submission.reused_steps:
            state = self.store.add_step(run, replace(reused, run_id=run.id, output_id=None, is_stored=False))
            if output is not None:
                Outputs.of(self.tx).set(state, run.id, output)
        self._enter(run, placement)
        return run

    def _enter(self, run: Run, placement: Placement) -> None:
        if placement is not UNGATED:
            run.group_name, run.group_limit, run.wake_at = (
                placement.group_name,
                placement.group_limit,
                placement.wake_at,
            )
            self.gates.place(run, placement.place)
        if run.group_name:
            self._open_groups.add(run.group_name)
        if placement.place == HOLDING:
            self._admitted.append(run)
        for run_id in placement.replaced:
            self.cancel(run_id, f"replaced by {run.id} in concurrency group {run.group_name!r}")

    def cancel(self, run_id: str, reason: str) -> None:
        self._stop_by_id(run_id, Stop("cancelled", reason))

    def _stop_by_id(self, run_id: str, stop: Stop) -> None:
        if run := self.store.get(run_id):
            self.stop(run, stop)

    def stop(self, run: Run, stop: Stop) -> None:
        if run.finished_at is not None or (run.context.stop and not stop.cleanup_too):
            return
        if run.place == HOLDING:
            self.gates.place(run, LEAVING)
        self.guarded(run, self.progress.stop, run, stop)

    def end_throttling(self, run: Run) -> None:
        run.wake_at = None
        if run.group_name:
            self.gates.place(run, WAITING)
            self._open_groups.add(run.group_name)
        else:
            self._let_in(run)

    def answer(self, run: Run, state: StepState, result: Result) -> None:
        """Record what became of the attempt that `state` is executing."""
        self.guarded(run, self._apply, run, state, result)

    def _apply(self, run: Run, state: StepState, result: Result) -> None:
        progress = self.progress
        if isinstance(result, Success | Failure) and result.files_at and not run.context.left_files:
            run.context = replace(run.context, left_files=LeftFiles(state.step, result.files_at, self.tx.now))
        if isinstance(result, Success):
            if result.artifacts is not None:
                replace_artifacts(self.tx, state, result.artifacts)
            progress.succeed(run, state, self._output_of(result))
        elif isinstance(result, Failure):
            if run.graph.by_id[state.step].artifacts:  # one that was interrupted has saved none
                replace_artifacts(self.tx, state, result.artifacts or [])
            progress.fail(run, state, result.error, self._output_of(result), result.least_wait_ms)
        elif isinstance(result, Fault):
            progress.abort(run, result.error)
        elif state.stopping:
            progress.fail(run, state, STOPPED)
        elif run.passes_over(run.graph.by_id[state.step]):
            progress.skip(run, state)
        elif isinstance(result, Ask):
            progress.await_approval(run, state, result.question)
        elif isinstance(result, Skip):
            progress.skip_run(run, state, result.reason)
        elif isinstance(result, Sleep):
            progress.sleep(run, state, result.wait)
        else:
            try:
                child = self._start_child(run, state, result)
            except Pending as pending:
                progress.await_work(state, "check", pending, partial(_ask_again, state.latest_attempt(), result))
            except OnbeatError as error:
                progress.fail(run, state, error.message)
            else:
                progress.await_child(run, state, child.id)

    def _output_of(self, result: Success | Failure) -> str | None:
        if result.output is None or result.secrets == self.vault.revision:
            return result.output
        return self.vault.protect_again(result.output)

    def guarded(self, run: Run, action: Callable[..., None], *arguments: Any) -> None:
        """If the action has a bug, that fails `run` alone."""
        try:
            action(*arguments)
        except Exception as error:
            if is_database_error(error):
                raise
            log.exception("run %s hit an internal error", run.id)
            self.progress.abort(run, repr(error))

    def settle(self) -> None:
        """Follow up until nothing more follows: ends free groups, resume parents and raise events."""
        progress = self.progress
        while progress.ended or progress.children_to_stop or progress.asking or self._open_groups or self._admitted:
            while progress.children_to_stop:
                self._stop_by_id(*progress.children_to_stop.pop())
            ended, progress.ended = progress.ended, []
            if ended:
                self._after_ending(ended)
            asking, progress.asking = [each for each in progress.asking if each[1].question], []
            for on_asked in self._hooks.on_asked if asking else ():
                on_asked(self.tx, asking)
            while self._open_groups:
                group = self.gates.group(self._open_groups.pop())
                while run_id := group.next_in_line():
                    self._let_in(self.store.load([run_id])[run_id])
            admitted = [run for run in self._admitted if run.finished_at is None]
            self._admitted = []
            if admitted:
                for hook in self._hooks.on_admitted:
                    hook(self.tx, admitted)
            for run in admitted:
                self.guarded(run, progress.open, run)

    def _conclude(self) -> None:
        self.settle()
        tx, progress = self.tx, self.progress
        tx.flush()
        if progress.owners_to_tell:
            tx.kept(Wakeups).claims_unchecked = True
        for on_timeout_begun in self._hooks.on_timeout_begun if progress.timed else ():
            on_timeout_begun(tx, progress.timed)
        for on_work in self._hooks.on_work if tx.wrote else ():
            on_work(tx, self.store.left_ready, progress.owners_to_tell)

    def _let_in(self, run: Run) -> None:
        self.gates.place(run, HOLDING)
        self._admitted.append(run)

    def _after_ending(self, ended: list[Run]) -> None:
        parents = self.store.load(run.parent_id for run in ended if run.parent_id)
        for run in ended:
            if run.status in RARE_ENDS:
                self.store.index(run, ending_keys(run))
            if run.group_name:
                self.gates.group(run.group_name).remove(run.id)
                self._open_groups.add(run.group_name)
            if run.parent_id in parents and run.context.parent_step:
                parent = parents[run.parent_id]
                state = parent.state(*run.context.parent_step)
                if state and state.waiting_for == "child" and state.child_id == run.id:
                    self.guarded(parent, resume_parent, self.tx, self.progress, parent, state, run)
        for hook in self._hooks.on_ended:
            hook(self.tx, ended)

    def _start_child(self, parent: Run, state: StepState, request: StartChild) -> Run:
        child = self._submit(child_submission(self.tx, parent, state, request))
        if isinstance(child, Refusal):
            raise OnbeatError(f"workflow {self.vault.reveal(request.workflow)} was turned away: {child.reason}")
        if child.context.retry_of and (old := self.store.get(child.context.retry_of)):
            old.context = replace(old.context, retried_by=child.id)
        return child


def _resume(run_id: str, step: str | None, tx: Tx) -> None:
    runs = Runs.of(tx)
    if (run := runs.store.get(run_id)) is None or run.finished_at is not None:
        return
    if step is None:
        runs.guarded(run, runs.progress.conclude, run)
    elif (state := run.state(step, WHOLE)) and state.waiting_for == "expression":
        runs.guarded(run, runs.progress.wake, run, state)
    runs.settle()


def _ask_again(attempt: Attempt, request: StartChild, tx: Tx) -> None:
    runs = Runs.of(tx)
    run = runs.store.get(attempt.run_id)
    state = run.state(attempt.step, attempt.item) if run else None
    if run and state and state.waiting_for == "check" and state.claims == attempt.claim:
        runs.answer(run, state, request)
        runs.settle()
