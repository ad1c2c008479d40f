"""Executes steps on this machine."""

import asyncio
import os
from collections.abc import Callable, Iterable
from typing import Any

from onbeat.core.errors import OnbeatError
from onbeat.engine.execution.executor import Inbox, Task
from onbeat.engine.execution.scratch import Scratch, run_files
from onbeat.engine.runs.logs import LogBuffer
from onbeat.engine.runs.state import Attempt, Run
from onbeat.engine.runs.step_settings import timed_out
from onbeat.engine.runs.variables import with_secrets
from onbeat.nodes.protocol import Answer, Call, Failed, Succeeded
from onbeat.nodes.registry import Nodes
from onbeat.workflows.kinds.registry import kind_of
from onbeat.workflows.rendering import render_step


def job_name(workflow: str | None, graph_id: str) -> str:
    """Two workflows with the same text have the same graph."""
    return f"{workflow} {graph_id}" if workflow else graph_id


class LocalExecutor:
    def __init__(self, inbox: Inbox, nodes: Nodes, scratch: Scratch) -> None:
        self.inbox = inbox
        self.scratch = scratch
        self.calls: dict[Attempt, LocalCall] = {}
        self._nodes = nodes

    def start(self, tasks: list[Task]) -> None:
        ready: list[Call] = []
        for task in tasks:
            call = self.calls[task.attempt] = LocalCall(self, task)
            try:
                call.prepare()
            except (OnbeatError, OSError) as error:
                call.finish(Failed(str(error)))
            except Exception as error:
                call.finish(Failed(f"internal error: {error!r}"))
            else:
                ready.append(call)
        self._nodes.start(ready)

    def stop(self, attempt: Attempt, reason: str, *, kill: bool = False) -> None:
        if call := self.calls.get(attempt):
            call.stop(reason, kill)

    def release(self, ended: Iterable[Run]) -> None:
        self.scratch.release(ended)

    async def close(self) -> None:
        await self._nodes.close()


class LocalCall:
    on_stop: Callable[[bool], None] | None = None
    cwd: str | None = None
    cwd_is_temporary = False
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
        self.is_alone = len(task.run.graph.steps) == 1 and step.for_each is None and not step.retries
        self.timeout_ms = task.timeout_ms
        self.is_root = not step.needs
        self.variables = task.variables

    def prepare(self) -> None:
        task = self._task
        step, graph, cwd = task.step, task.run.graph, task.step.cwd
        if step.templated:
            self.config, self.env, cwd = render_step(step, with_secrets(task.run, self.variables, task.vault))
        kind = kind_of(step.kind)
        self.config = kind.in_folder(self.config, graph.folder)
        if kind.needs_folder:
            self._executor.scratch.require_inherited_files(task.run, step)
            self._locate(graph.folder, cwd)
        if self.timeout_ms:
            reason = timed_out(self.timeout_ms)
            self._timer = asyncio.get_running_loop().call_later(self.timeout_ms / 1000, self.stop, reason, False)

    def _locate(self, folder: str | None, cwd: str | None) -> None:
        task = self._task
        cwd = cwd and os.path.expanduser(cwd)
        if folder is None and not (self.is_alone and cwd is None) and not os.path.isabs(cwd or ""):
            folder = self._executor.scratch.workspace(task.run)
            self.cwd_is_temporary = True
        self.cwd = os.path.join(folder or "", cwd) if cwd else folder
        if self.python and os.sep in self.python:
            self.python = os.path.join(folder or "", os.path.expanduser(self.python))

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
        if self._timer:
            self._timer.cancel()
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
            answer.files_at = None if task.step.cleanup else executor.scratch.place_of_files(task.run)
        executor.inbox.answer(task.attempt, answer)

    def run_dir(self) -> str:
        return self._executor.scratch.run_dir(self._task.run, self._task.vault)

    def run_files(self) -> dict[str, str]:
        return run_files(self._task.run, self._task.vault)
