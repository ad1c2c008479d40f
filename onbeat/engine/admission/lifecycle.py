"""One transaction's changes to runs: submitting, stopping, and all that follows from a run's end."""

import logging
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from onbeat.core.errors import Invalid, OnbeatError
from onbeat.core.ids import new_run_id
from onbeat.core.limits import MAX_CHILD_DEPTH
from onbeat.core.values import checked_json, to_json
from onbeat.engine.admission.decisions import Refusal
from onbeat.engine.admission.gates import OPEN, Gates
from onbeat.engine.runs.failure_index import RARE_ENDS, ending_keys
from onbeat.engine.runs.hooks import Hooks
from onbeat.engine.runs.progress import Progress
from onbeat.engine.runs.repository import RunStore
from onbeat.engine.runs.state import HOLDING, LEAVING, WAITING, Run, StepState, Stop
from onbeat.engine.runs.submission import Submission, make_launch
from onbeat.engine.runs.wakeups import Wakeups
from onbeat.nodes.protocol import Answer, Failed, RunChild, Succeeded, Wait
from onbeat.secrets.vault import vault_of
from onbeat.storage.transaction import Part, Tx, is_database_error
from onbeat.workflows.inputs import check_input
from onbeat.workflows.versions import Workflows, split_reference

log = logging.getLogger("onbeat")

# An error names the nearest child and the first cause, and not every run in between.
_THROUGH_CHILDREN = re.compile(r"^(step \S+: )?child run run-\w+ \w+: ")


class Runs(Part):
    """Changes stay in memory until the commit, so a run that is made and claimed at once is written once."""

    def __init__(self, tx: Tx) -> None:
        super().__init__(tx)
        self.vault = vault = vault_of(tx)
        self.store = RunStore(tx)
        self.progress = Progress(tx, self.store, vault)
        self.gates = Gates(tx, vault.masker)
        self._hooks = tx.service(Hooks)
        self._workflows = tx.service(Workflows)
        self._admitted: list[Run] = []
        self._open_groups: set[str] = set()
        if tx.writable:
            tx.before_commit.append(self.flush)

    @cached_property
    def wakeups(self) -> Wakeups:
        return self.tx.kept(Wakeups)

    def submit(self, submissions: Iterable[Submission]) -> list[Run | Refusal]:
        return [self._submit(submission) for submission in submissions]

    def _submit(self, submission: Submission) -> Run | Refusal:
        launch, now = submission.launch, self.tx.now
        program, context = launch.program, submission.context or launch.context
        graph = program.graph
        granted = self.gates.admit(submission, context) if graph.concurrency or graph.throttle else OPEN
        if isinstance(granted, Refusal):
            return granted
        # By position: this many keywords make the call seven times slower, and every tick comes through here.
        run = Run(
            submission.id or new_run_id(now), self.tx.serial(), program.graph_id, launch.title, program.workflow,
            program.version, submission.origin, to_json(submission.tags), self.vault.protect(launch.input),
            submission.schedule_id, submission.scheduled_at, context.lineage[-1] if context.lineage else None,
            launch.target, granted.group_name, granted.group_limit, now, "queued", granted.place, context,
            None, None, granted.wake_at, None, None, graph, len(graph.steps),
        )  # fmt: skip
        self.store.add(run, submission.tags[submission.indexed_from :])
        for state in submission.reused_steps:
            self.store.add_step(run, replace(state, run_id=run.id))
        if run.group_name:
            self.gates.place(run, granted.place)
            self._open_groups.add(run.group_name)
        if granted.place == HOLDING:
            self._admitted.append(run)
        for victim in granted.victims:
            self.cancel(victim, f"replaced by {run.id} in concurrency group {run.group_name!r}")
        return run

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
        self.wakeups.stops_pending = True

    def end_throttling(self, run: Run) -> None:
        run.wake_at = None
        self.store.touch(run)
        if run.group_name:
            self.gates.place(run, WAITING)
            self._open_groups.add(run.group_name)
        else:
            self._let_in(run)

    def answer(self, run: Run, state: StepState, answer: Answer) -> None:
        """Record what a node answered for the attempt that `state` is executing."""
        self.guarded(run, self._apply, run, state, answer)

    def _apply(self, run: Run, state: StepState, answer: Answer) -> None:
        output = None
        try:
            if isinstance(answer, Succeeded | Failed):
                output = self._stored(answer.output)
            elif state.stopping:
                answer = Failed("stopped")
            elif isinstance(answer, RunChild):
                self.progress.await_child(run, state, self._start_child(run, state, answer).id)
        except OnbeatError as error:
            answer = Failed(error.message)
        if isinstance(answer, Succeeded):
            self.progress.succeed(run, state, output)
        elif isinstance(answer, Failed):
            self.progress.fail(run, state, answer, output)
        elif isinstance(answer, Wait):
            self.progress.sleep(run, state, answer)

    def guarded(self, run: Run, action: Callable[..., None], *arguments: Any) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self._abort(run, error)

    def settle(self) -> None:
        """Follow up until nothing more follows: ends free groups, resume parents and raise events."""
        progress = self.progress
        while progress.ended or progress.children_to_stop or self._open_groups or self._admitted:
            while progress.children_to_stop:
                self._stop_by_id(*progress.children_to_stop.pop())
            ended, progress.ended = progress.ended, []
            if ended:
                self._after_ending(ended)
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

    def flush(self) -> None:
        self.settle()
        self.wakeups.note(self.store.changed_runs, self.store.changed_steps)
        self.store.flush()
        self.gates.flush()

    def _let_in(self, run: Run) -> None:
        self.gates.place(run, HOLDING)
        self.store.touch(run)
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
                if state and state.child_id == run.id and state.finished_at is None:
                    self.guarded(parent, self._resume_parent, parent, state, run)
        for hook in self._hooks.on_ended:
            hook(self.tx, ended)

    def _start_child(self, parent: Run, state: StepState, request: RunChild) -> Run:
        lineage = (*parent.context.lineage, parent.id)
        if len(lineage) > MAX_CHILD_DEPTH:
            raise Invalid(f"child runs are nested deeper than the limit of {MAX_CHILD_DEPTH}")
        program = self._workflows.resolve(self.tx, *split_reference(request.name))
        document = checked_json(check_input(program.graph.input_schema, request.input), "the child's input")
        launch = make_launch(program, document, parent.context.requires)
        context = replace(
            launch.context, lineage=lineage, parent_step=(state.step, state.item), quiet=parent.context.quiet
        )
        child = self._submit(Submission(launch, "child", context=context))
        if isinstance(child, Refusal):
            raise OnbeatError(f"workflow {request.name} was turned away: {child.reason}")
        return child

    def _resume_parent(self, parent: Run, state: StepState, child: Run) -> None:
        if child.status == "succeeded":
            self.progress.succeed(parent, state, child.output)
        else:
            cause = _THROUGH_CHILDREN.sub("", child.error or "")
            error = state.error or f"child run {child.id} {child.status}: {cause}"
            self.progress.fail(parent, state, Failed(error))

    def _stored(self, output: Any) -> str | None:
        return None if output is None else self.vault.protect(checked_json(output, "the step's output"))

    def _abort(self, run: Run, error: Exception) -> None:
        if is_database_error(error):
            raise error
        log.error("run %s hit an internal error", run.id, exc_info=error)
        self.progress.abort(run, error)
        self.wakeups.stops_pending = True
