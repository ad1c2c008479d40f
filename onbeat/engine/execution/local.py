"""Executes steps on this machine."""

import asyncio
import os
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec

from onbeat.core.allowance import TooSlow
from onbeat.core.errors import OnbeatError
from onbeat.engine.execution.executor import Inbox, Task
from onbeat.engine.execution.scratch import Scratch, run_files
from onbeat.engine.runs.log_buffer import LogBuffer
from onbeat.engine.runs.polling import result_of_try
from onbeat.engine.runs.results import Failure, Result, result_of
from onbeat.engine.runs.slow_work import SlowWork
from onbeat.engine.runs.state import Attempt, Run
from onbeat.engine.runs.step_settings import timed_out
from onbeat.engine.runs.variables import for_expressions, require_outputs
from onbeat.nodes.protocol import Answer, Call, Failed, RunChild, Succeeded
from onbeat.nodes.registry import Nodes
from onbeat.secrets.vault import Vault
from onbeat.workflows.graph import Step
from onbeat.workflows.kinds.registry import kind_of
from onbeat.workflows.rendering import render_step

T = TypeVar("T")
Rendered = tuple[dict[str, Any], dict[str, str], str | None, bytes | None]  # config, env, cwd, and `steps` as JSON
_BULKY_INPUT = 16_384  # characters
_SECONDS_FOR_BULKY_CALLS = 0.005


def job_name(workflow: str | None, graph_id: str) -> str:
    """Two workflows with the same text have the same graph."""
    return f"{workflow} {graph_id}" if workflow else graph_id


class LocalExecutor(ABC):
    def __init__(self, inbox: Inbox, nodes: Nodes, scratch: Scratch, slow_work: SlowWork) -> None:
        self.inbox = inbox
        self.scratch = scratch
        self.slow_work = slow_work
        self.calls: dict[Attempt, LocalCall] = {}
        self._nodes = nodes
        self._bulky: dict[str, deque[LocalCall]] = {}  # by job

    def start(self, tasks: list[Task]) -> None:
        ready: list[Call] = []
        for task in tasks:
            call = self.calls[task.attempt] = (
                self.call_with_files(task) if task.step.uses_files or task.run.graph.files else LocalCall(self, task)
            )
            if task.variables and _is_bulky(task):
                if not self._bulky:
                    asyncio.get_running_loop().call_soon(self._start_bulky)
                self._bulky.setdefault(call.job, deque()).append(call)
            elif call.prepare():
                ready.append(call)
        self._nodes.start(ready)

    @abstractmethod
    def call_with_files(self, task: Task) -> "LocalCall": ...

    def start_prepared(self, call: Call) -> None:
        self._nodes.start([call])

    def _start_bulky(self) -> None:
        """A node encodes each call's variables, so these start a few at a time, and jobs take turns."""
        until = time.monotonic() + _SECONDS_FOR_BULKY_CALLS
        while self._bulky and time.monotonic() < until:
            waiting = self._bulky.pop(job := next(iter(self._bulky)))
            call = waiting.popleft()
            if waiting:
                self._bulky[job] = waiting
            if call.prepare():
                self.start_prepared(call)
        if self._bulky:
            asyncio.get_running_loop().call_later(_SECONDS_FOR_BULKY_CALLS, self._start_bulky)

    def stop(self, attempt: Attempt, reason: str, *, kill: bool = False) -> None:
        if call := self.calls.get(attempt):
            call.stop(reason, kill)

    def runs_with_files(self) -> set[str]:
        return self.scratch.holders()

    def session_of(self, attempt: Attempt) -> int | None:
        call = self.calls.get(attempt)
        return call.session if call else None

    def release(self, ended: Sequence[Run]) -> None:
        self.scratch.release(ended)


class LocalCall:
    on_stop: Callable[[bool], None] | None = None
    session: int | None = None
    cwd: str | None = None
    cwd_is_temporary = False
    _has_only_applied_files = False  # in its run's working folder, and any worker can copy those again
    _buffer: LogBuffer | None = None
    _timer: asyncio.TimerHandle | None = None
    _stopped_for: str | None = None

    def __init__(self, executor: LocalExecutor, task: Task) -> None:
        self._executor = executor
        self._task = task
        step = task.step
        self.run_id = task.attempt.run_id
        self.step_id = step.id
        self.attempt = task.attempt.number
        self.kind = step.kind
        self.config: dict[str, Any] = step.config
        self.env = step.env
        self.python = step.python
        self.job = job_name(task.run.workflow, task.run.graph_id)
        self.is_alone = len(task.run.graph.steps) == 1 and step.for_each is None and not (step.retries or step.poll)
        self.timeout_ms = task.timeout_ms
        self.is_root = not step.needs
        self.variables = task.variables

    @property
    def has_retries_left(self) -> bool:
        retries = self._task.step.retries
        return retries is not None and self.attempt <= retries.max

    def prepare(self, rendering: "asyncio.Future[Rendered] | None" = None) -> bool:
        """True if a node may start it now. If not, it has ended, or is started once its rendering is done."""
        try:
            if self._stopped_for is not None:
                raise OnbeatError(self._stopped_for)
            self._prepare(rendering.result() if rendering else self._render())
        except TooSlow:
            task, slow_work = self._task, self._executor.slow_work
            later = slow_work.hand_over(task.run.job, _render_apart, *self._to_render())
            later.add_done_callback(self._rendered)
            self.on_stop = partial(_give_up, later)
        except (OnbeatError, OSError) as error:
            self.finish(Failed(str(error)))
        except Exception as error:
            self.finish(Failed(f"internal error: {error!r}"))
        else:
            return True
        return False

    def _to_render(self) -> tuple[Step, dict[str, Any], tuple[str, ...], Vault]:
        return self._task.step, self.variables, self._task.run.graph.uses, self._task.vault

    def _render(self) -> Rendered | None:
        if self._task.step.templated:
            return self._executor.slow_work.attempt(self._task.run.job, _render, *self._to_render())
        require_outputs(self.variables)
        return None

    def _rendered(self, rendering: "asyncio.Future[Rendered]") -> None:
        self.on_stop = None
        if rendering.cancelled():
            self.finish(Failed("interrupted: onbeat was shut down while this step began"))
        elif self.prepare(rendering):
            self._executor.start_prepared(self)

    def _prepare(self, rendered: Rendered | None) -> None:
        task = self._task
        step, graph, cwd = task.step, task.run.graph, task.step.cwd
        if rendered:
            self.config, self.env, cwd, steps = rendered
            if steps:
                self.variables = {**self.variables, "steps": msgspec.Raw(steps)}
        kind = kind_of(step.kind)
        self.config = kind.in_folder(self.config, graph.folder)
        if kind.needs_folder:
            self._executor.scratch.require_inherited_files(task.run, step)
            self._locate(graph.folder, cwd)
        self._begin_timeout()

    def _begin_timeout(self) -> None:
        if self.timeout_ms:
            reason = timed_out(self.timeout_ms)
            self._timer = asyncio.get_running_loop().call_later(self.timeout_ms / 1000, self.stop, reason, False)

    def _end_timeout(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _locate(self, folder: str | None, cwd: str | None) -> None:
        task = self._task
        cwd = cwd and os.path.expanduser(cwd)
        if folder is None and not (self.is_alone and cwd is None) and not os.path.isabs(cwd or ""):
            folder = self._executor.scratch.workspace(task.run)
            if (files := task.run.graph.files) and files.folder:
                folder = os.path.join(folder, files.folder)
            self.cwd_is_temporary = True
        self.cwd = os.path.join(folder or "", cwd) if cwd else folder
        if self.python and os.sep in self.python:
            self.python = os.path.join(folder or "", os.path.expanduser(self.python))

    async def work_out(self, function: Callable[..., T], *arguments: Any) -> T:
        slow_work, job = self._executor.slow_work, self._task.run.job
        with suppress(TooSlow):
            return slow_work.attempt(job, function, *arguments)
        self._end_timeout()
        result = await slow_work.hand_over(job, function, *arguments)
        self._begin_timeout()
        return result

    def log(self, text: str, stream: int = 0) -> None:
        if self._buffer is None:
            self._buffer = LogBuffer(self._task.attempt, self._task.vault.masker)
        self._buffer.write(text, stream)
        self._executor.inbox.logged(self._buffer)

    def stop(self, reason: str, kill: bool) -> None:
        if self._stopped_for is None or kill:
            self._stopped_for = self._stopped_for or reason
            if self.on_stop:
                self.on_stop(kill)

    def finish(self, answer: Answer) -> None:
        executor, task = self._executor, self._task
        if executor.calls.pop(task.attempt, None) is None:
            return
        self.on_stop = None
        self._end_timeout()
        if self._buffer:
            self._buffer.close()
            executor.inbox.logged(self._buffer)
        if self._stopped_for is not None:
            answer = Failed(self._stopped_for, getattr(answer, "output", None))
        elif isinstance(answer, Failed):
            # By the secrets it was given, which may have changed since.
            answer.error = task.vault.masker.mask_error(answer.error)
        # A retry skips these.
        if isinstance(answer, Succeeded) or (isinstance(answer, Failed) and task.step.continue_on_error):
            place = executor.scratch.place_of_files
            answer.files_at = None if task.step.cleanup else place(task.run, self._has_only_applied_files)
        if task.step.poll and task.step.poll.until:
            self._answer_with_data(result_of_try, answer, task.step.poll.until, task.variables, task.run.graph.uses)
        elif isinstance(answer, RunChild) or isinstance(getattr(answer, "output", None), dict | list):
            self._answer_with_data(result_of, answer)
        else:
            self._report(answer)

    def _report(self, answer: Answer | Result) -> None:
        self._executor.inbox.answer(self._task.attempt, answer)

    def _answer_with_data(self, to_result: Callable[..., Result], answer: Answer, *more: Any) -> None:
        """Checking and masking it takes time for each of its members."""
        executor, task = self._executor, self._task

        def report(done: "asyncio.Future[Result]") -> None:
            if not done.cancelled():
                error = done.exception()
                self._report(Failure(str(error)) if error else done.result())

        try:
            self._report(executor.slow_work.attempt(task.run.job, to_result, answer, task.vault, *more))
        except TooSlow:
            executor.slow_work.hand_over(task.run.job, to_result, answer, task.vault, *more).add_done_callback(report)

    def run_dir(self) -> str:
        return self._executor.scratch.run_dir(self._task.run, self._task.vault)

    def run_files(self) -> dict[str, str]:
        return run_files(self._task.run, self._task.vault)


def _is_bulky(task: Task) -> bool:
    run = task.run
    if len(run.input) + sum(map(len, run.context.variables.values())) > _BULKY_INPUT:
        return True
    read = [run.steps[step_id] for step_id in task.variables.get("steps", ())]
    return any(state.output_id or state.item_list for state in read)


def _render(step: Step, variables: dict[str, Any], uses: tuple[str, ...], vault: Vault) -> Rendered:
    return *render_step(step, for_expressions(variables, uses, vault)), None


def _render_apart(step: Step, variables: dict[str, Any], uses: tuple[str, ...], vault: Vault) -> Rendered:
    """In another process, where the outputs that the step reads have been decoded. Code gets them as they are."""
    rendered = _render(step, variables, uses, vault)[:3] if step.templated else (step.config, step.env, step.cwd)
    return *rendered, msgspec.json.encode(variables["steps"]) if step.kind == "code" and "steps" in variables else None


def _give_up(rendering: "asyncio.Future[Rendered]", _kill: bool) -> None:
    rendering.cancel()
