"""Users' own modules: kept warm, kept apart from other folders', and loaded again when edited."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from onbeat.sdk.app import import_root

_MOST_WORKSPACES = 64
_BASE_PATH = sys.path.copy()
_NOT_LOCAL = (
    os.path.dirname(os.__file__) + os.sep,
    os.path.dirname(sys.modules["onbeat"].__file__ or "") + os.sep,
)


def standard_module(name: str) -> Any:
    """Import for the worker's own use, which a user's `queue.py` or `token.py` must not disturb."""
    path, sys.path = sys.path, _BASE_PATH.copy()
    try:
        return import_module(name)
    finally:
        sys.path = path


def _is_local(path: str) -> bool:
    return not (path.startswith(_NOT_LOCAL) or "/site-packages/" in path or "/dist-packages/" in path)


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino


class _SourceOnlyLoader(SourceFileLoader):
    """Cached bytecode misses an edit within the same second, and would litter the user's folder."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class Workspace:
    """The local modules and the `sys.path` of bodies that share a folder and an environment."""

    def __init__(self, roots: list[str]) -> None:
        self._first_path = roots + _BASE_PATH
        self._path = self._first_path.copy()
        self._names: set[str] = set()
        self._stamps: dict[str, tuple[int, ...] | None] = {}
        self._set_aside: dict[str, ModuleType] = {}
        self._hidden: dict[str, ModuleType] = {}
        self._own_names: set[str] = set()
        for root in roots:
            with suppress(OSError):
                self._own_names.update(name[:-3] for name in os.listdir(root) if name.endswith(".py"))
        self.is_broken = False
        self.memo: dict[str, Any] = {}  # what was derived from these modules, forgotten with them

    def watch(self, name: str, file: str | None) -> None:
        self._names.add(name)
        if file:
            file = os.path.abspath(file)
            self._stamps.setdefault(file, _stamp(file))

    def is_stale(self) -> bool:
        return self.is_broken or any(_stamp(file) != stamp for file, stamp in self._stamps.items())

    def has_modules(self) -> bool:
        return bool(self._names)

    def path_changed(self) -> bool:
        return sys.path != self._first_path

    def activate(self, permanent: set[str]) -> None:
        sys.path = self._path
        # A local secrets.py wins, as it would in a new process, over one that another body imported.
        if shadowed := (self._own_names & sys.modules.keys()) - permanent:
            names = [name for name in sys.modules if name.partition(".")[0] in shadowed]
            self._hidden = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(self._set_aside)

    def deactivate(self) -> None:
        self._path = list(dict.fromkeys(sys.path))
        self._set_aside = {name: sys.modules.pop(name) for name in self._names if name in sys.modules}
        sys.modules.update(self._hidden)
        self._hidden = {}


class LocalModules:
    """Switches between workspaces, and as an import hook tells the active one what is loaded."""

    def __init__(self) -> None:
        self._workspaces: dict[object, Workspace] = {}
        self._key: object = None
        self._permanent = set(sys.modules)
        self.active = Workspace([])
        self.can_unload = True
        sys.meta_path.insert(0, self)

    def enter(self, folder: str | None, signal_file: str | None, env: dict[str, str] | None) -> None:
        # A module may read the environment as it loads, so steps with different ones share nothing.
        key = folder, signal_file, tuple(env.items()) if env else None
        if key != self._key:
            self.active.deactivate()
            self._key = key
            self._activate(self._workspaces.get(key) or Workspace(_roots(folder, signal_file, env)))
        if self.active.has_modules() and self.active.is_stale():
            self.forget()
            self.enter(folder, signal_file, env)

    def forget(self) -> None:
        """Drop all of the active workspace, since its modules hold on to each other."""
        self.active.deactivate()
        self._workspaces.pop(self._key, None)
        self._key = None
        self.active = Workspace([])
        self.active.activate(self._permanent)

    def _activate(self, workspace: Workspace) -> None:
        if len(self._workspaces) >= _MOST_WORKSPACES and self._key not in self._workspaces:
            del self._workspaces[next(iter(self._workspaces))]
        self.active = self._workspaces[self._key] = workspace
        workspace.activate(self._permanent)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        for entry in path or sys.path:
            if entry not in _BASE_PATH and _is_local(str(entry)):
                sys.path_importer_cache.pop(entry, None)  # its listing may be old, or another folder's
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in finders if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None:
            return None
        file = spec.origin if spec.has_location else None
        place = file or next(iter(spec.submodule_search_locations or ()), None)
        if place and _is_local(place):
            self.active.watch(name, file)
            if file and type(spec.loader) is SourceFileLoader:
                spec.loader = _SourceOnlyLoader(name, file)
            elif isinstance(spec.loader, ExtensionFileLoader):
                self.can_unload = False
        return spec


def _roots(folder: str | None, signal_file: str | None, env: dict[str, str] | None) -> list[str]:
    wanted = [folder]
    if signal_file:
        wanted = [import_root(signal_file), None if folder == os.path.dirname(signal_file) else folder]
    wanted += (env or {}).get("PYTHONPATH", "").split(os.pathsep)
    return [os.path.abspath(root) for root in wanted if root]
