"""Putting a process's settings back after a step, apart from what installed packages set as they were imported.

Those packages stay imported, so they would not set it again.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from onbeat.nodes.python.worker.interception import before_calls
from onbeat.nodes.python.worker.standard_settings import IMPORT_PATH, LASTING_CALLS, Setting, environment, settings_of
from onbeat.nodes.python.worker.step_logging import log_from_info


class Settings:
    """Only the environment, as befits an application, unless `everything` is asked for."""

    def __init__(self, *, everything: bool, on_log_handler: Callable[..., None] | None = None) -> None:
        self.environment = environment()
        self.changed_by_local_module = False
        self.changed_for_good = False
        self._everything = everything
        self._on_log_handler = on_log_handler
        self._environment: Setting = self.environment.read, self.environment.write
        self._saved: dict[Setting, Any] = {self._environment: {}}
        self._is_keeping = False
        self._known: set[str] = set()
        for name, module in list(sys.modules.items()):
            self._meet(name, module)

    def load(self, module: ModuleType, run: Callable[[ModuleType], None], *, is_local: bool) -> None:
        if not is_local:
            self.keep_changes(lambda: run(module))
            self._meet(module.__name__, module)
            return
        before = self._read()
        try:
            run(module)
        finally:
            for setting, value in self._read().items():
                if _differ(value, self._saved[setting]) and _differ(value, before.get(setting)):
                    self.changed_by_local_module = True

    def keep_changes(self, action: Callable[[], Any]) -> Any:
        if self._is_keeping:
            return action()
        before, self._is_keeping = self._read(), True
        try:
            return action()
        finally:
            self._is_keeping = False
            for setting, after in self._read().items():
                saved = self._saved[setting]
                self._saved[setting] = _merged(saved, before.get(setting, saved), after)

    def environment_changed(self) -> bool:
        return bool(self.environment.read() != self._saved[self._environment])

    def path_changed(self) -> bool:
        return bool(sys.path != self._saved[IMPORT_PATH])

    def restore(self) -> None:
        self.changed_by_local_module = False
        for (read, write), saved in list(self._saved.items()):
            try:
                if read() != saved:
                    write(saved)
            except Exception:
                self.changed_for_good = True

    def _read(self) -> dict[Setting, Any]:
        return {setting: setting[0]() for setting in list(self._saved)}

    def _meet(self, name: str, module: ModuleType) -> None:
        if name in self._known:
            return
        self._known.add(name)
        if name == "logging":
            log_from_info(module)
            if self._on_log_handler:
                before_calls(module.Logger, "addHandler", self._on_log_handler)
        if self._everything:
            for function in LASTING_CALLS.get(name, ()):
                if hasattr(module, function):
                    before_calls(module, function, self._note_lasting_change)
            for setting in settings_of(name, module):
                self._saved[setting] = setting[0]()

    def _note_lasting_change(self, *_: Any, **__: Any) -> None:
        self.changed_for_good = self.changed_for_good or not self._is_keeping


def _differ(one: Any, other: Any) -> bool:
    try:
        return one is not other and bool(one != other)
    except Exception:  # an array, say
        return True


def _merged(saved: Any, before: Any, after: Any) -> Any:
    """`saved`, with the changes that led from `before` to `after`."""
    if not _differ(before, after):
        return saved
    if isinstance(after, list):
        return [member for member in after if member in (saved or ()) or member not in (before or ())]
    if isinstance(after, dict) and isinstance(saved, dict) and isinstance(before, dict):
        merged = {key: value for key, value in saved.items() if key in after or key not in before}
        for key, value in after.items():
            if key not in before or _differ(before[key], value):
                merged[key] = _merged(saved.get(key), before.get(key), value)
        return merged
    return after
