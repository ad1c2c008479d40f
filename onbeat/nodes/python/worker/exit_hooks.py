"""`atexit`, for a process that outlives its steps."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from onbeat.nodes.python.worker.modules import standard_module


class ExitHooks:
    def __init__(self, is_for_this_step: Callable[[str], bool]) -> None:
        """`is_for_this_step` gets the file that registers a hook. Other hooks wait for the worker's end."""
        self._hooks: list[tuple[partial[Any], Callable[..., Any], bool]] = []
        pid, register, unregister = os.getpid(), atexit.register, atexit.unregister

        def add(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
            if os.getpid() != pid:
                return register(function, *arguments, **keywords)
            hook = partial(function, *arguments, **keywords)
            self._hooks.append((hook, function, is_for_this_step(sys._getframe(1).f_code.co_filename)))
            return function

        def remove(function: Any) -> None:
            unregister(function)
            self._hooks = [entry for entry in self._hooks if entry[1] != function]

        atexit.register, atexit.unregister = add, remove

    def run(self, *, all_of_them: bool) -> None:
        for entry in self._hooks[::-1]:
            hook, _, is_for_this_step = entry
            if (all_of_them or is_for_this_step) and entry in self._hooks:
                self._hooks.remove(entry)
                try:
                    hook()
                except SystemExit:
                    pass
                except BaseException as error:
                    trace = error.__traceback__ and error.__traceback__.tb_next
                    standard_module("traceback").print_exception(type(error), error, trace)
