"""The state of the process that a body may change, and putting it back for the next one."""

from __future__ import annotations

import _thread
import os
import resource
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TextIO

from onbeat.core.errors import OnbeatError

try:
    from ctypes import CDLL

    _libc: Any = CDLL(None)
except (ImportError, OSError):  # ctypes is an optional part of Python
    _libc = None

_PR_SET_CHILD_SUBREAPER = 36


def remove_folder(path: str) -> None:
    try:
        os.rmdir(path)
    except FileNotFoundError:
        pass
    except OSError:
        from shutil import rmtree

        rmtree(path, ignore_errors=True)


def _watch_environment() -> set[bytes]:
    """The names that get set or unset from now on. Going through all of os.environ takes longer than a quick step."""
    touched: set[bytes] = set()

    def watched(change: Callable[..., None]) -> Callable[..., None]:
        def noting(name: Any, *value: Any) -> None:
            change(name, *value)
            touched.add(name if type(name) is bytes else os.fsencode(name))

        return noting

    os.putenv, os.unsetenv = watched(os.putenv), watched(os.unsetenv)  # os.environ calls them
    return touched


class Surroundings:
    def __init__(self, output: int, private_folder: str) -> None:
        self._output = output
        self._private_folder = private_folder
        self._in_private_folder = False
        self._environment = dict(os.environb)
        self._touched = _watch_environment()
        self._umask = os.umask(0o077)
        self._stdin = sys.stdin
        self._adopts_orphans = (
            sys.platform == "linux" and _libc and _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
        )
        self._reset_process()
        self._open_streams()

    def enter(self, cwd: str | None, identity: list[str], env: dict[str, str] | None) -> None:
        self._in_private_folder = cwd is None
        try:
            os.chdir(cwd or self._private_folder)
        except OSError as error:
            if cwd:
                raise OnbeatError(f"cannot use the folder {cwd}: {error.strerror}") from None
            os.makedirs(self._private_folder, 0o700)
            os.chdir(self._private_folder)
        for name, text in zip((b"ONBEAT_RUN_ID", b"ONBEAT_STEP_ID", b"ONBEAT_ATTEMPT"), identity):  # noqa: B905
            value = text.encode()
            if self._environment.get(name) != value:
                self._environment[name] = os.environb[name] = value
        self._touched.clear()
        if env:
            os.environ.update(env)
            if "TZ" in env:
                time.tzset()

    def leave(self) -> bool:
        """Undo what a body changed. False if something of it remains, so that the worker must go."""
        self._flush()
        self._reset_process()
        if self._touched:
            for name in self._touched - self._environment.keys():
                os.environb.pop(name, None)
            os.environb.update({name: self._environment[name] for name in self._touched & self._environment.keys()})
            time.tzset()
        if _thread._count() or self._has_children():
            self.log("onbeat: stopping the threads or processes that the step left running\n")
            return False
        return not self._in_private_folder or self._empty_private_folder()

    def environment_changed(self, env: dict[str, str] | None) -> bool:
        """Whether the body, given `env`, set variables itself."""
        given = {os.fsencode(name): os.fsencode(value) for name, value in (env or {}).items()}
        return any(os.environb.get(name) != given.get(name, self._environment.get(name)) for name in self._touched)

    def log(self, text: str) -> None:
        self._flush()
        os.dup2(self._output, 2)
        self._stderr.write(text)

    def _open_streams(self) -> None:
        def text_stream(descriptor: int) -> TextIO:
            return open(descriptor, "w", buffering=1, encoding="utf-8", errors="replace", closefd=False)

        sys.stdout = self._stdout = text_stream(1)
        sys.stderr = self._stderr = text_stream(2)

    def _flush(self) -> None:
        try:
            if sys.stdout is not self._stdout or sys.stderr is not self._stderr:
                with suppress(Exception):
                    sys.stdout.flush()
                    sys.stderr.flush()
                sys.stdout, sys.stderr = self._stdout, self._stderr
            self._stdout.flush()
            self._stderr.flush()
        except (OSError, ValueError):  # the body closed one
            self._reset_process()
            self._open_streams()
        if _libc:
            _libc.fflush(None)

    def _reset_process(self) -> None:
        os.dup2(self._output, 1)
        os.dup2(self._output, 2)
        os.umask(self._umask)
        signal.alarm(0)
        if self._stdin.closed:  # by exit()
            self._stdin = open(os.devnull)  # noqa: SIM115
        sys.stdin = self._stdin

    def _has_children(self) -> bool:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            # Where orphans are not adopted, any child that ever ran may have left some.
            return not self._adopts_orphans and resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss > 0
        return True

    def _empty_private_folder(self) -> bool:
        with suppress(OSError):
            if not os.listdir(self._private_folder):
                return True
        remove_folder(self._private_folder)
        return not os.path.lexists(self._private_folder)
