"""What a function finds around it: its folders, its run's variables and the standard streams."""

from __future__ import annotations

import io
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Union

from onbeat.core.errors import OnbeatError
from onbeat.nodes.python.worker.interception import Overrides
from onbeat.nodes.python.worker.private_folders import PrivateFolder

try:
    from ctypes import CDLL

    _libc: Any = CDLL(None)
    _fflush, _prctl = _libc.fflush, getattr(_libc, "prctl", None)
except (ImportError, OSError):  # ctypes is an optional part of Python
    _fflush = _prctl = None

_PR_SET_CHILD_SUBREAPER = 36
_RUN_VARIABLES = (b"ONBEAT_RUN_ID", b"ONBEAT_STEP_ID", b"ONBEAT_ATTEMPT", b"ONBEAT_RUN_DIR")

RunDir = Union[str, dict[str, str]]  # noqa: UP007 - its path, or the files of one that no other step shares
# The working folder, the run's id, the step's id, the attempt, and the run's folder unless it must be asked for.
Place = list[Any]


class Surroundings:
    def __init__(self, output: int, private_folder: str, env: dict[str, str], ask: Callable[[], RunDir]) -> None:
        self._output = output
        self._ask_for_run_dir = ask
        self._own_cwd = PrivateFolder(f"{private_folder}/work")
        self._own_run_dir = PrivateFolder(f"{private_folder}/run")
        self._given = set(map(os.fsencode, env))
        self._run_variables: dict[bytes, str] = {}
        self._umask = os.umask(0o077)
        self._stdin = sys.stdin
        self._adopts_orphans = _prctl and _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
        self._reset_process()
        self._streams = sys.stdout, sys.stderr

    def enter(self, place: Place, environment: Overrides) -> None:
        cwd, run_id, step_id, attempt, run_dir = place
        if self._stdin.closed:  # by exit()
            self._stdin = open(os.devnull)  # noqa: SIM115
        sys.stdin = self._stdin
        run_dir = run_dir or self._ask_for_run_dir()
        if not isinstance(run_dir, str):
            run_dir = self._own_run_dir.lend(run_dir)
        try:
            os.chdir(cwd or self._own_cwd.lend({}))
        except OSError as error:
            raise OnbeatError(f"cannot use the folder {error.filename}: {error.strerror}") from None
        for name, value in zip(_RUN_VARIABLES, (run_id, step_id, str(attempt), run_dir)):  # noqa: B905
            if self._run_variables.get(name) != value and name not in self._given:
                self._run_variables[name] = value
                environment.put_for_good(name, os.fsencode(value))

    def leave(self) -> bool:
        """False if something of the step remains, so that the worker must go."""
        self.flush()
        self._reset_process()
        return self._own_cwd.take_back() & self._own_run_dir.take_back()

    def log(self, text: str) -> None:
        self.flush()
        os.dup2(self._output, 2)
        sys.stderr.write(text)

    def flush(self) -> None:
        stdout, stderr = self._streams
        if sys.stdout is not stdout or sys.stderr is not stderr:
            with suppress(Exception):
                sys.stdout.flush()
                sys.stderr.flush()
            sys.stdout, sys.stderr = self._streams
        try:
            stdout.flush()
            stderr.flush()
            are_intact = stdout.encoding == stderr.encoding == "utf-8"
        except (OSError, ValueError):  # the function closed one
            are_intact = False
        if not are_intact:
            _open_streams(self._output)
            self._streams = sys.stdout, sys.stderr
        if _fflush:
            _fflush(None)

    def has_children(self) -> bool:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            # Where orphans are not adopted, any child that ever ran may have left some.
            return not self._adopts_orphans and resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss > 0
        return True

    def _reset_process(self) -> None:
        os.dup2(self._output, 1)
        os.dup2(self._output, 2)
        os.umask(self._umask)
        signal.alarm(0)


def open_streams_ahead() -> None:
    """In the fork server, so that a fork only has to redirect them. They must find a pipe, as they will there."""
    kept, pipe = (os.dup(1), os.dup(2)), os.pipe()
    _open_streams(pipe[1])
    os.dup2(kept[0], 1)
    os.dup2(kept[1], 2)
    for descriptor in (*kept, *pipe):
        os.close(descriptor)


def _open_streams(output: int) -> None:
    """Unbuffered, so that nothing is lost in a crash, and output keeps its order with that of subprocesses."""

    def stream(descriptor: int) -> io.TextIOWrapper:
        os.dup2(output, descriptor)
        binary = open(descriptor, "wb", buffering=0, closefd=False)  # noqa: SIM115
        return io.TextIOWrapper(binary, "utf-8", "replace", write_through=True)

    sys.stdout, sys.stderr = stream(1), stream(2)
