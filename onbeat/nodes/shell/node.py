"""Runs commands."""

import asyncio
import os
import shlex
import shutil
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from onbeat.core.errors import Invalid
from onbeat.core.values import as_text
from onbeat.nodes.config import text_of, wrong_type
from onbeat.nodes.environment import base_environment, command_variables
from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.processes import Reaper, members_of, prefer_for_oom_kill
from onbeat.nodes.protocol import STOPPED, Call, Failed, Node, failure
from onbeat.nodes.shell.command import Command

_LONGEST_ARGUMENT = 100_000  # Linux refuses one of 128 KiB
_SPAWNING_THREADS = 4
_TURN_SECONDS = 0.01
_MARK_CHILDREN_AFTER_SECONDS = 0.02


class ShellNode(Node):
    """A spawn blocks until the system has run the child, so threads do it, and the event loop goes on."""

    def __init__(self, processes: ProcessRegistry, reaper: Reaper) -> None:
        self._processes = processes
        self._reaper = reaper
        self._environment = base_environment(processes)
        self._waiting: deque[tuple[Call, Command]] = deque()
        self._has_turn = False
        self._new_sessions: set[int] = set()
        self._threads = ThreadPoolExecutor(_SPAWNING_THREADS, thread_name_prefix="onbeat-spawn")
        bash = shutil.which("bash")
        self._strict_shell = [bash, "-e", "-o", "pipefail"] if bash else ["/bin/sh", "-e"]

    def start(self, calls: list[Call]) -> None:
        self._waiting.extend((call, Command(call, self._processes, self._reaper, self._note_lasting)) for call in calls)
        if not self._has_turn:
            self._spawn_some()

    async def close(self) -> None:
        self._threads.shutdown()

    def _note_lasting(self, session: int) -> None:
        if not self._new_sessions:
            asyncio.get_running_loop().call_later(_MARK_CHILDREN_AFTER_SECONDS, self._mark_children)
        self._new_sessions.add(session)

    def _mark_children(self) -> None:
        """A command may have started some before it was itself marked for the OOM killer."""
        sessions, self._new_sessions = self._new_sessions, set()
        with suppress(OSError):
            for pid in members_of(sessions):
                prefer_for_oom_kill(pid)

    def _spawn_some(self) -> None:
        """Making a run's folder holds up the event loop, so a burst is spread over several turns of it."""
        self._has_turn = True
        until = time.monotonic() + _TURN_SECONDS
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
            cwd = f"{call.run_dir()}/work"
            with suppress(FileExistsError):
                os.mkdir(cwd)
        env = {**self._environment, b"PWD": os.fsencode(cwd)}
        for name, value in command_variables(call, self.text(call)).items():
            env[name.encode()] = os.fsencode(value)
        stdin = call.config.get("stdin")
        command.spawn(argv, cwd, env, None if stdin is None else as_text(stdin), self._threads)

    def text(self, call: Call) -> str:
        """The command as its author wrote it."""
        run = call.config["run"]
        return run if isinstance(run, str) else " ".join(map(as_text, run))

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
        return [*shell, command.private_file("run", run)]
