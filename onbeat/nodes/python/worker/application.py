"""Runs the signals of one application file. Its modules, threads and event loop last as long as the worker."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from onbeat.core.errors import OnbeatError
from onbeat.nodes.python.worker import functions, wire
from onbeat.nodes.python.worker.exit_hooks import ExitHooks
from onbeat.nodes.python.worker.loading import loading
from onbeat.nodes.python.worker.modules import LocalModules, import_roots, standard_module
from onbeat.nodes.python.worker.own_copy import OwnCopy
from onbeat.nodes.python.worker.settings import Settings
from onbeat.nodes.python.worker.surroundings import Place, Surroundings
from onbeat.sdk.app import Signal, load_file, module_name
from onbeat.sdk.packages import import_root


class Application:
    def __init__(
        self, surroundings: Surroundings, file: str, folder: str, env: dict[str, str], copy: OwnCopy | None
    ) -> None:
        roots = [import_root(file), None if folder == os.path.dirname(file) else folder]
        if copy:
            file, roots = copy.path_of(file), [root and copy.path_of(root) for root in roots]
        self._copy = copy
        self._surroundings = surroundings
        self._file = file
        self._exit_hooks = ExitHooks(lambda _: False)
        self._settings = Settings(everything=False)
        self._modules = LocalModules(self._settings)
        self._signals: dict[str, Signal] | None = None
        self._loop: Any = None
        sys.path[:0] = import_roots(roots, env)

    def is_outdated(self) -> bool:
        return self._modules.are_stale()

    def function(self, source_or_name: str, values: list[Any], place: Place) -> Callable[[], Any]:
        if self._copy:
            if self._signals is None:
                with loading:
                    self._copy.make()
            place[0] = self._copy.path_of(place[0])
        self._surroundings.enter(place, self._settings.environment)
        if self._signals is None:
            # What the file sets as it loads, say from a .env file, holds for every call.
            with loading:
                self._signals = self._settings.keep_changes(self._load)
                if self._copy:
                    self._copy.note_state()
        if source_or_name not in self._signals:
            raise OnbeatError(f"{self._file} no longer defines the signal {source_or_name!r}; apply it again")
        return self._signals[source_or_name].signature.bind(*values)

    def complete(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        asyncio = standard_module("asyncio")
        if self._loop is None:
            with suppress(RuntimeError):
                self._loop = asyncio.get_event_loop()  # the file may have bound something to it as it loaded
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        task = self._loop.create_task(coroutine)
        try:
            return self._loop.run_until_complete(task)
        finally:
            if task.cancel():  # an exception got out of the loop while the task was waiting
                self._loop.run_until_complete(asyncio.wait([task]))

    def explain(self, error: BaseException, source_or_name: str) -> str:
        message, details = functions.explain(error, self._file, None)
        self._surroundings.log(details)
        return message

    def finish(self) -> int:
        if self._settings.environment_changed():
            self._settings.restore()
            time.tzset()
        is_sound = self._surroundings.leave() and self._signals is not None  # a failed load leaves half of a file
        is_sound = is_sound and not (self._copy and self._copy.is_changed())
        return wire.USED_RUN_DIR | (0 if is_sound else wire.LAST)

    def close(self) -> None:
        self._exit_hooks.run(all_of_them=True)
        self._surroundings.flush()

    def _load(self) -> dict[str, Signal]:
        if not os.path.isfile(self._file):
            raise OnbeatError(f"cannot read {self._file}, which defines this signal: it is gone")
        name = module_name(self._file)
        self._modules.watch(name, self._file)
        try:
            return {signal.name: signal for signal in load_file(self._file, name)[0]}
        except SystemExit as error:  # with 0, it would pass for the signal's success
            raise RuntimeError(f"{self._file} called sys.exit({error.code!r}) as it loaded") from error
