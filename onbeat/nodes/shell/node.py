"""Runs commands."""

import asyncio
import os
import shlex
import shutil
import time
from collections import deque
from pathlib import Path

from onbeat.core.errors import Invalid
from onbeat.core.values import as_text
from onbeat.nodes.config import text_of, wrong_type
from onbeat.nodes.environment import base_environment, run_variables, usable
from onbeat.nodes.output import STOPPED, failure
from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.processes import Reaper
from onbeat.nodes.protocol import Call, Failed, Node
from onbeat.nodes.shell.command import Command

_LONGEST_ARGUMENT = 100_000  # Linux refuses one of 128 KiB
_SPAWNING_TURN_SECONDS = 0.01


class ShellNode(Node):
    def __init__(self, processes: ProcessRegistry, reaper: Reaper) -> None:
        self._processes = processes
        self._reaper = reaper
        self._environment = base_environment(processes)
        self._waiting: deque[tuple[Call, Command]] = deque()
        self._has_turn = False
        bash = shutil.which("bash")
        self._strict_shell = [bash, "-e", "-o", "pipefail"] if bash else ["/bin/sh", "-e"]

    def start(self, calls: list[Call]) -> None:
        self._waiting.extend((call, Command(call, self._processes, self._reaper)) for call in calls)
        if not self._has_turn:
            self._spawn_some()

    def _spawn_some(self) -> None:
        """Each spawn holds up the event loop, so a burst is spread over several turns of it."""
        self._has_turn = True
        until = time.monotonic() + _SPAWNING_TURN_SECONDS
        while self._waiting and time.monotonic() < until:
            call, command = self._waiting.popleft()
            if command.stopped:
                command.finish(Failed(STOPPED))
                continue
            try:
                self._spawn(call, command)
            except Exception as error:
                command.finish(failure(error))
        self._has_turn = bool(self._waiting)
        if self._has_turn:
            asyncio.get_running_loop().call_soon(self._spawn_some)

    def _spawn(self, call: Call, command: Command) -> None:
        argv = self.argv(call, command)
        if any("\0" in argument for argument in argv):
            raise Invalid("a command cannot hold a NUL character; pass such data through `stdin`")
        cwd = call.cwd
        if cwd is None:
            cwd = os.path.join(call.run_dir(), "work")
            os.makedirs(cwd, exist_ok=True)
        env = self._environment.copy()
        written = call.config.get("source") or call.config["run"]
        source = written if isinstance(written, str) else " ".join(argv)
        for name, value in usable(call, {"PWD": cwd, **run_variables(call), **call.env}, source).items():
            env[name.encode()] = os.fsencode(value)
        stdin = call.config.get("stdin")
        command.spawn(argv, cwd, env, None if stdin is None else as_text(stdin))

    def argv(self, call: Call, command: Command) -> list[str]:
        run = call.config.get("run")
        if isinstance(run, list):
            if not run:
                raise Invalid("`run` is an empty list; name a program to run")
            return [as_text(argument) for argument in run]
        if not isinstance(run, str):
            raise wrong_type("run", "text or a list of arguments", run)
        chosen = text_of(call.config, "shell", "")
        shell = shlex.split(chosen) if chosen.strip() else self._strict_shell
        if len(run.encode()) <= _LONGEST_ARGUMENT:
            return [*shell, "-c", run]
        path = Path(command.scratch(), "run")
        path.write_bytes(run.encode())
        return [*shell, str(path)]
