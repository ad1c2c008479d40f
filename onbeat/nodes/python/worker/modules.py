"""Imports. Everything stays loaded, but the job's own modules are watched, so that an edit is noticed."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, Protocol

from onbeat.nodes.python.worker.loading import loading

_BASE_PATH = sys.path.copy()
_NOT_LOCAL = (
    os.path.dirname(os.__file__) + os.sep,
    os.path.dirname(sys.modules["onbeat"].__file__ or "") + os.sep,
)


def standard_module(name: str) -> Any:
    """Import for the worker's own use, which a user's `queue.py` or `token.py` must neither disturb nor lose to."""
    if name in sys.modules and not _is_local(getattr(sys.modules[name], "__file__", None) or os.__file__):
        return sys.modules[name]
    roots = [entry for entry in sys.path if entry not in _BASE_PATH]

    def take_out_shadowed(names: set[str]) -> dict[str, ModuleType]:
        shadowed = [each for each in names if any(os.path.isfile(f"{root}/{each}.py") for root in roots)]
        return {each: sys.modules.pop(each) for each in shadowed}

    hidden = take_out_shadowed({each for each in sys.modules if "." not in each})
    path, sys.path, before = sys.path, _BASE_PATH.copy(), set(sys.modules)
    try:
        return import_module(name)
    finally:
        sys.path = path
        take_out_shadowed(sys.modules.keys() - before)
        sys.modules.update(hidden)


def _is_local(path: str) -> bool:
    return not (path.startswith(_NOT_LOCAL) or "/site-packages/" in path or "/dist-packages/" in path)


def stamp(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


class Observer(Protocol):
    def load(self, module: ModuleType, run: Callable[[ModuleType], None], *, is_local: bool) -> None:
        """Call `run(module)`, which runs its top level."""


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, observer: Observer) -> None:
        super().__init__(name, path)
        self._observer = observer

    def get_code(self, fullname: str) -> CodeType | None:
        if _is_local(self.path):  # cached bytecode misses an edit within the same second, and litters the folder
            return self.source_to_code(self.get_data(self.path), self.path)
        return super().get_code(fullname)

    def exec_module(self, module: ModuleType) -> None:
        with loading:
            self._observer.load(module, super().exec_module, is_local=_is_local(self.path))


class LocalModules:
    """The modules that are not installed. As an import hook, it learns of each that is loaded."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._stamps: dict[str, tuple[int, ...] | None] = {}
        self.names: set[str] = set()
        self.can_unload = True
        sys.meta_path.insert(0, self)

    def watch(self, name: str, file: str | None) -> None:
        self.names.add(name)
        if file:
            file = os.path.abspath(file)
            self._stamps.setdefault(file, stamp(file))

    def has_file(self, file: str) -> bool:
        return file in self._stamps

    def are_stale(self) -> bool:
        return bool(self._stamps) and any(stamp(file) != known for file, known in self._stamps.items())

    def forget(self) -> None:
        """All of them, since they hold on to each other."""
        for name in self.names:
            sys.modules.pop(name, None)
        self.names.clear()
        self._stamps.clear()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        for entry in path or sys.path:
            if entry not in _BASE_PATH and _is_local(str(entry)):
                sys.path_importer_cache.pop(entry, None)  # its listing may be old
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in finders if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None:
            return None
        file = spec.origin if spec.has_location else None
        place = file or next(iter(spec.submodule_search_locations or ()), None)
        if place and _is_local(place):
            self.watch(name, file)
            if isinstance(spec.loader, ExtensionFileLoader):
                self.can_unload = False
        if file and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, file, self._observer)
        return spec


def import_roots(folders: list[str | None], env: dict[str, str]) -> list[str]:
    roots = [*folders, *env.get("PYTHONPATH", "").split(os.pathsep)]
    return [root for root in dict.fromkeys(map(os.path.abspath, filter(None, roots))) if root not in _BASE_PATH]
