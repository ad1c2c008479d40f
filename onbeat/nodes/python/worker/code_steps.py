"""Runs the `code` steps of one job, each as if it were a fresh script.

Preparing the process for a step and putting it back takes several times as long as a small step. Python code
reaches the process only through `import` and `open`, so both are put off until the step first calls one of those.
"""

from __future__ import annotations

import builtins
import gc
import sys
import time
from collections.abc import Callable, Coroutine
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from onbeat.nodes.python.worker import functions, wire
from onbeat.nodes.python.worker.exit_hooks import ExitHooks
from onbeat.nodes.python.worker.loading import loading
from onbeat.nodes.python.worker.modules import LocalModules, import_roots, standard_module
from onbeat.nodes.python.worker.settings import Settings
from onbeat.nodes.python.worker.step_logging import flush_handlers
from onbeat.nodes.python.worker.surroundings import Place, Surroundings

# They have no settings, and no way to the environment, files or processes.
_ONLY_COMPUTE = {
    *("time", "datetime", "math", "json", "re", "string", "textwrap", "base64", "hashlib"),
    *("collections", "itertools", "functools", "operator", "heapq", "bisect"),
}


class CodeSteps:
    def __init__(self, surroundings: Callable[[], Surroundings], env: dict[str, str]) -> None:
        self._surroundings = surroundings
        self._env = env
        self._process: _Process | None = None
        self._place: Place | None = None  # of a step that has not yet reached the process
        self._main = ModuleType("__main__")
        self._entered: _Process | None = None
        self._import, self._open = builtins.__import__, builtins.open

    def is_outdated(self) -> bool:
        return bool(self._process and not self._process.modules.can_unload and self._process.modules.are_stale())

    def function(self, source_or_name: str, values: list[Any], place: Place) -> Callable[[], Any]:
        code = functions.compiled(source_or_name)
        if any(values):
            values = functions.guarded(values)
        self._main = ModuleType("__main__")
        names = vars(self._main)
        names["__builtins__"] = builtins
        if code.co_varnames[: len(values)] != wire.VARIABLES:  # the step made one of them global
            names.update(zip(wire.VARIABLES, values))  # noqa: B905
        self._guard(place)
        return partial(FunctionType(code, names), *values)

    def complete(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        self._enter()
        return standard_module("asyncio").run(coroutine)

    def explain(self, error: BaseException, source_or_name: str) -> str:
        self._stop_guarding()
        process = self._watched_process()  # first, so that it sees the imports that a traceback needs
        message, details = functions.explain(error, functions.STEP_FILE, source_or_name)
        process.surroundings.log(details)
        return message

    def finish(self) -> int:
        self._stop_guarding()
        process, self._entered = self._entered, None
        return wire.USED_RUN_DIR | (0 if process.leave(self._main) else wire.LAST) if process else 0

    def close(self) -> None:
        self._stop_guarding()
        if self._process:
            self._process.exit_hooks.run(all_of_them=True)
            self._process.surroundings.flush()

    def _guarded_import(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        is_local = self._process and name in self._process.modules.names
        if is_local or name not in _ONLY_COMPUTE or name not in sys.modules:
            self._enter()
        return self._import(name, *arguments, **keywords)

    def _guarded_open(self, *arguments: Any, **keywords: Any) -> Any:
        self._enter()
        return self._open(*arguments, **keywords)

    def _guard(self, place: Place) -> None:
        self._place = place
        self._import, self._open = builtins.__import__, builtins.open  # an installed package may have replaced them
        builtins.__import__, builtins.open = self._guarded_import, self._guarded_open

    def _stop_guarding(self) -> None:
        if self._place:
            self._place = None
            builtins.__import__, builtins.open = self._import, self._open

    def _watched_process(self) -> _Process:
        if self._process is None:
            with loading:
                self._process = _Process(self._surroundings(), self._env)
        return self._process

    def _enter(self) -> None:
        if place := self._place:
            self._stop_guarding()
            try:
                self._watched_process().enter(place, self._main)
            except BaseException:
                self._guard(place)  # a step that catches this must not go on in the wrong place
                raise
            self._entered = self._process


class _Process:
    """All that a step can change outside its own variables."""

    def __init__(self, surroundings: Surroundings, env: dict[str, str]) -> None:
        self.surroundings = surroundings
        self.exit_hooks = ExitHooks(self._is_users_own)
        self._settings = Settings(everything=True, on_log_handler=self._note_callers)
        self.modules: LocalModules = self._settings.keep_changes(lambda: LocalModules(self._settings))
        self._env = env
        self._cwd: str | None = None
        self._roots: list[str] | None = None

    def enter(self, place: Place, main: ModuleType) -> None:
        self.surroundings.enter(place, self._settings.environment)
        cwd = place[0]
        if cwd != self._cwd or self._roots is None:
            self.modules.forget()
            self._settings.keep_changes(partial(self._move_to, cwd))
        elif self.modules.are_stale():
            self.modules.forget()
        sys.modules["__main__"] = main

    def leave(self, main: ModuleType) -> bool:
        """False if something of the step remains, so that the worker must go."""
        settings = self._settings
        self.exit_hooks.run(all_of_them=False)
        if "logging" in sys.modules and "logging" not in self.modules.names:
            flush_handlers(sys.modules["logging"])
        threading = sys.modules.get("threading")
        if (threading and threading.active_count() > 1) or self.surroundings.has_children():
            self.surroundings.log("onbeat: stopping the threads or processes that the step left running\n")
            return False
        vars(main).clear()  # files that it left open are written out
        gc.collect(1)
        # The job's own modules stay only if loading them again would change nothing.
        environment_changed = settings.environment_changed()
        if environment_changed or settings.changed_by_local_module or settings.path_changed() or self._cwd is None:
            if not self.modules.can_unload:
                return False
            self.modules.forget()
        settings.restore()
        asyncio: Any = sys.modules.get("asyncio")
        if asyncio and sys.version_info < (3, 14):  # its policy remembers the last loop, even a closed one
            asyncio.set_event_loop_policy(type(asyncio.get_event_loop_policy())())
        if environment_changed:
            time.tzset()
        return self.surroundings.leave() and not settings.changed_for_good

    def _move_to(self, cwd: str | None) -> None:
        old, self._roots, self._cwd = self._roots or [], import_roots([cwd], self._env), cwd
        sys.path = self._roots + [entry for entry in sys.path if entry not in old]

    def _note_callers(self, *_: Any, **__: Any) -> None:
        """A module that adds a handler often remembers having done so."""
        frame: Any = sys._getframe()
        while frame := frame.f_back:
            self._is_users_own(frame.f_code.co_filename)

    def _is_users_own(self, file: str) -> bool:
        if self.modules.has_file(file):
            self._settings.changed_by_local_module = True
            return True
        return file == functions.STEP_FILE
