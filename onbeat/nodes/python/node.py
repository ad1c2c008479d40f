"""The `code` kind and signals, which run in pools of warm workers."""

import asyncio
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from onbeat.nodes.config import text_of
from onbeat.nodes.environment import own_variables
from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.processes import Reaper
from onbeat.nodes.protocol import STOPPED, Call, Failed, Node, Upcoming, failure
from onbeat.nodes.python.interpreters import Interpreters
from onbeat.nodes.python.job import JobKey, run_dir_of
from onbeat.nodes.python.pool import Pool
from onbeat.nodes.python.signals import Copy, SignalSource
from onbeat.nodes.python.source_usage import SourceUsage, usage_of
from onbeat.nodes.python.worker.wire import VARIABLES

_encode = msgspec.json.Encoder().encode


class PythonNode(Node):
    def __init__(self, registry: ProcessRegistry, reaper: Reaper, signals: Mapping[str, SignalSource]) -> None:
        self._signals = signals
        self._interpreters = Interpreters(registry, reaper)

    def warm(self) -> None:
        self._interpreters.pool(sys.executable).warm()

    def expect(self, upcoming: Iterable[Upcoming]) -> None:
        names: dict[str, set[str]] = {}
        for step in upcoming:
            signal = self._signals.get(step.kind)
            python = step.python or (signal.python if signal else None)
            names.setdefault(_interpreter(python, step.cwd), set()).add(signal.path if signal else step.job)
        for python, jobs in names.items():
            self._interpreters.pool(python).expect(jobs)

    def start(self, calls: list[Call]) -> None:
        used = set()
        for call in calls:
            try:
                signal = self._signals.get(call.kind)
                if signal and signal.copy and not signal.copy.is_there():
                    self._start_after(call, signal.copy)
                else:
                    used.add(self._add(call))
            except Exception as error:
                call.finish(failure(error))
        for pool in used:
            pool.dispatch()

    async def close(self) -> None:
        await self._interpreters.close()

    def _start_after(self, call: Call, copy: Copy) -> None:
        def go_on(fetching: "asyncio.Task[None]") -> None:
            call.on_stop = None
            if fetching.cancelled() or fetching in stopped:
                call.finish(Failed(STOPPED))
            elif isinstance(error := fetching.exception(), Exception):
                call.finish(failure(error))
            else:
                self.start([call])

        def stop(_kill: bool) -> None:
            stopped.append(task)  # it may be too late to cancel
            task.cancel()

        stopped: list[asyncio.Task[None]] = []
        task = asyncio.create_task(copy.fetch())
        task.add_done_callback(go_on)
        call.on_stop = stop

    def _add(self, call: Call) -> Pool:
        env = tuple(own_variables(call).items()) if call.env else ()
        cwd, python = call.cwd, call.python
        folder = None if call.cwd_is_temporary else cwd
        if call.kind == "code":
            source_or_name = text_of(call.config, "source")
            key, values = JobKey(call.job, None, folder, env), _variables(usage_of(source_or_name), call)
        else:
            source_or_name, signal = call.kind, self._signals[call.kind]
            beside_file = os.path.dirname(signal.path)
            cwd, python = cwd or beside_file, python or signal.python
            key = JobKey(
                signal.path, signal.path, folder or beside_file, env, signal.copy.folder if signal.copy else None
            )
            values = [call.config, call.variables.get("input") if call.is_root else None]
        pool = self._interpreters.pool(_interpreter(python, call.cwd), env)
        job = pool.job(key)
        habits = job.habits_of(source_or_name)
        # Else the worker asks if it must. A first call gets what is cheap to send.
        is_likely_used = habits.uses_run_dir or key.file or (call.is_alone and habits.uses_run_dir is None)
        run_dir = run_dir_of(call) if is_likely_used else None
        line = _encode((source_or_name, values, cwd, call.run_id, call.step_id, call.attempt, run_dir))
        pool.add(job, call, habits, line)
        return pool


def _interpreter(python: str | None, cwd: str | None) -> str:
    """A path is relative to the step's folder, as it is for a script. A bare name is looked up on PATH."""
    if not python:
        return sys.executable
    python = os.path.expanduser(python)
    return os.path.join(cwd, python) if cwd and os.sep in python else python


def _variables(source: SourceUsage, call: Call) -> list[Any]:
    variables = call.variables
    # Else each item of a for_each over the input would be sent the whole list.
    if source.input_keys and (given := variables.get("input")):
        variables = {**variables, "input": {key: given[key] for key in source.input_keys if key in given}}
    # For expressions, an unscheduled run has a schedule whose fields are all null.
    if (schedule := variables.get("schedule")) and not schedule["id"]:
        variables = {**variables, "schedule": None}
    return [variables.get(name) if name in source.variables else None for name in VARIABLES]
