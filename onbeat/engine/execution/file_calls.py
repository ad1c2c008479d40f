"""Executes the steps that have to do with files: it fetches them first, and saves artifacts afterwards."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from onbeat.core.errors import Invalid, OnbeatError, Unavailable
from onbeat.core.values import to_json
from onbeat.engine.execution.applied_files import copy_files, is_as_copied
from onbeat.engine.execution.artifact_copies import ArtifactCopies
from onbeat.engine.execution.artifact_files import find_files
from onbeat.engine.execution.executor import Inbox, Task
from onbeat.engine.execution.local import LocalCall, LocalExecutor, Rendered
from onbeat.engine.execution.scratch import Scratch, is_watched_for_files
from onbeat.engine.runs.artifact_store import ArtifactStore
from onbeat.engine.runs.artifacts import SCHEME, Artifact, artifacts_in, with_artifacts
from onbeat.engine.runs.results import Failure, Result, Success, result_of
from onbeat.engine.runs.slow_work import SlowWork
from onbeat.engine.runs.state import Run
from onbeat.engine.runs.variables import for_expressions
from onbeat.expressions.rendering import Rendering
from onbeat.nodes.protocol import STOPPED, Answer, Failed, Succeeded, until_stopped
from onbeat.nodes.registry import Nodes
from onbeat.secrets.vault import Vault
from onbeat.storage.database import Database
from onbeat.workflows.graph import Step
from onbeat.workflows.paths import FilePath, Paths


class FileExecutor(LocalExecutor):
    def __init__(
        self,
        inbox: Inbox,
        nodes: Nodes,
        scratch: Scratch,
        slow_work: SlowWork,
        database: Database,
        copies: ArtifactCopies,
    ) -> None:
        super().__init__(inbox, nodes, scratch, slow_work)
        self.database = database
        self.store: ArtifactStore = database.services[ArtifactStore]
        self.copies = copies

    def call_with_files(self, task: Task) -> LocalCall:
        return FileCall(self, task)

    def runs_with_files(self) -> set[str]:
        return super().runs_with_files().union(self.copies.holders)

    def release(self, ended: Sequence[Run]) -> None:
        super().release(ended)
        if self.copies.holders:
            self.copies.release(run.id for run in ended)


class FileCall(LocalCall):
    """Fetching and saving hold its slot, but take none of its timeout."""

    _executor: FileExecutor

    def __init__(self, executor: FileExecutor, task: Task) -> None:
        super().__init__(executor, task)
        self.is_alone = False  # its folders must outlast its node
        self._readable: list[Artifact] | None = None
        self._wanted: list[FilePath] = []
        self._saved: list[Artifact] = []
        self._is_running = self._is_killed = False

    def prepare(self, rendering: "asyncio.Future[Rendered] | None" = None) -> bool:
        if self._readable is None:
            self._after(self._add_variables(), self.prepare)
        elif super().prepare(rendering):
            self._after(self._get_files(), self._start)
        return False

    def stop(self, reason: str, kill: bool) -> None:
        self._is_killed |= kill
        super().stop(reason, kill)

    def finish(self, answer: Answer) -> None:
        was_running, self._is_running = self._is_running, False
        has_more_to_do = self._wanted or self._watches_applied_files()
        if was_running and has_more_to_do and isinstance(answer, Succeeded | Failed) and not self._is_killed:
            self._end_timeout()
            until_stopped(self, self._save(), partial(self._finish_saved, answer))
        else:
            super().finish(answer)

    def _report(self, answer: Answer | Result) -> None:
        if self._task.step.artifacts and isinstance(answer := result_of(answer, self._task.vault), Success | Failure):
            answer = replace(answer, artifacts=self._saved)
        super()._report(answer)

    def _prepare(self, rendered: Rendered | None) -> None:
        super()._prepare(rendered)
        self._end_timeout()
        if self.cwd is None:
            self._locate(self._task.run.graph.folder, rendered[2] if rendered else self._task.step.cwd)

    async def _add_variables(self) -> None:
        run, variables, found = self._task.run, dict(self.variables), []
        if "run" in variables:
            variables["run"] = {**variables["run"], "dir": self.run_dir()}
        if self._task.step.reads_artifacts:
            found = await self._executor.database.read(lambda tx: artifacts_in(tx, run, variables))
            variables = with_artifacts(run, variables, found, partial(self._executor.copies.path_of, run.id))
            if "item" in variables and found:
                variables["item"] = self._with_paths(variables["item"], {each.reference for each in found})
        self.variables, self._readable = variables, found
        self._task = replace(self._task, variables=variables)

    def _with_paths(self, value: Any, references: set[str]) -> Any:
        if isinstance(value, dict):
            return {key: self._with_paths(member, references) for key, member in value.items()}
        if isinstance(value, list):
            return [self._with_paths(member, references) for member in value]
        is_reference = isinstance(value, str) and value in references
        return f"{self._executor.copies.folder(self.run_id)}/{value.removeprefix(SCHEME)}" if is_reference else value

    async def _get_files(self) -> None:
        task, copies = self._task, self._executor.copies
        if files := task.run.graph.files:
            await copy_files(self._executor.database, files, self._executor.scratch.workspace(task.run))
        if task.step.paths or task.step.artifacts:
            assert self.cwd
            folders = [self.cwd, self.run_dir(), copies.folder(self.run_id)]
            arguments = task.step, self.variables, task.run.graph.uses, task.vault, folders
            config, self._wanted = await self._executor.slow_work.call(task.run.job, _render_paths, *arguments)
            self.config = {**self.config, **config}
        if needed := self._readable or []:
            if self.kind != "code":  # which gets the variables themselves
                given = to_json([self.config, self.env, self.cwd, self.variables.get("item"), self._wanted])
                needed = copies.mentioned(self.run_id, given, needed)
            for artifact in needed:
                await copies.fetch(self.run_id, artifact)

    def _start(self) -> None:
        self._is_running = True
        self._begin_timeout()
        self._executor.start_prepared(self)

    def _watches_applied_files(self) -> bool:
        return self._task.run.graph.files is not None and is_watched_for_files(self._task.run)

    async def _save(self) -> None:
        task, store = self._task, self._executor.store
        if self._watches_applied_files():
            workspace = self._executor.scratch.workspace(task.run)
            self._has_only_applied_files = await asyncio.to_thread(is_as_copied, workspace)
        if not self._wanted:
            return
        private = [f"{self.run_dir()}/{name}" for name in self.run_files()]
        files, faults = await asyncio.to_thread(find_files, self._wanted, private, task.vault.masker)
        await store.remove_earlier(task.attempt)
        for position, (name, path) in enumerate(files.items()):
            try:
                self._saved.append(await store.save(task.attempt, position, name, path))
            except (OnbeatError, OSError) as error:
                cause = error.strerror if isinstance(error, OSError) else error
                faults.insert(0, f"cannot save the artifact {path}: {cause}")
                if isinstance(error, Unavailable):
                    break
        if faults:
            raise OnbeatError(faults[0])

    def _finish_saved(self, answer: Succeeded | Failed, fault: Failed | None) -> None:
        if fault and isinstance(answer, Succeeded):
            answer = Failed(fault.error, answer.output)
        elif fault:  # the step's own error says more
            self.log(f"onbeat: {fault.error}\n")
        super().finish(answer)

    def _after(self, work: Coroutine[Any, Any, None], go_on: Callable[[], object]) -> None:
        def on_done(fault: Failed | None) -> None:
            if fault or self._stopped_for is not None:
                self.finish(fault or Failed(STOPPED))
            else:
                go_on()

        until_stopped(self, work, on_done)


def _render_paths(
    step: Step, variables: dict[str, Any], uses: tuple[str, ...], vault: Vault, folders: list[str]
) -> tuple[dict[str, Any], list[FilePath]]:
    """Those of its config, and those of its artifacts."""
    rendering = Rendering(for_expressions(variables, uses, vault)) if step.templated else None
    paths, config = Paths(rendering, folders[0], folders[1:]), dict[str, Any]()
    for key, takes_list in step.paths.items():
        config[key] = found = [each.path for each in paths.render(step.config[key], key)]
        if not takes_list:
            if len(found) != 1:
                raise Invalid(f"{key} takes one path, but got {len(found)}")
            config[key] = found[0]
    return config, paths.render(step.artifacts, "artifacts")
