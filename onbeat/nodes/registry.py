"""The nodes of one process, and which of them gets a call."""

import os
import resource
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from onbeat.core.names import did_you_mean
from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.processes import Reaper
from onbeat.nodes.protocol import Call, Failed, Node, Upcoming
from onbeat.nodes.python.signals import SignalSource

if TYPE_CHECKING:
    from onbeat.nodes.python.node import PythonNode

_DESCRIPTORS_WANTED = 8192  # a running step holds up to four


class Runnable(Protocol):
    """All that is asked of a kind here."""

    def node(self, nodes: "Nodes") -> Node: ...


class Nodes:
    """Routes calls to nodes, each of which is imported and made when it is first needed."""

    def __init__(self, processes: ProcessRegistry, kinds: Callable[[], Mapping[str, Runnable]]) -> None:
        self._kinds = kinds
        self.processes = processes
        self.reaper = Reaper()
        self._signals: dict[str, SignalSource] = {}
        self._nodes: dict[str, Node] = {}
        self._python: PythonNode | None = None
        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= allowed < _DESCRIPTORS_WANTED:
            wanted = _DESCRIPTORS_WANTED if most == resource.RLIM_INFINITY else min(most, _DESCRIPTORS_WANTED)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))

    def warm(self) -> None:
        """Start the default interpreter's fork server and its spare workers now."""
        self.python().warm()

    def expect(self, upcoming: Iterable[Upcoming]) -> None:
        """These calls are due within seconds, so fork their processes now. It replaces the last such notice."""
        if in_python := [step for step in upcoming if step.kind == "code" or step.kind in self._signals]:
            self.python().expect(in_python)

    def load_signals(self, signals: Mapping[str, SignalSource]) -> None:
        """Replace the set of signals that run here."""
        replacement = {name: replace(source, path=os.path.abspath(source.path)) for name, source in signals.items()}
        self._signals.clear()
        self._signals.update(replacement)

    def start(self, calls: list[Call]) -> None:
        batches: dict[str, list[Call]] = {}
        folders: set[str] = set()  # those known to exist
        for call in calls:
            if call.cwd is not None and call.cwd not in folders:
                if not os.path.isdir(call.cwd):
                    call.finish(Failed(f"the folder {call.cwd} does not exist; restore it, or set `cwd`"))
                    continue
                folders.add(call.cwd)
            batches.setdefault(call.kind, []).append(call)
        for kind, batch in batches.items():
            if node := self._node(kind):
                node.start(batch)
                continue
            hint = did_you_mean(kind, [*self._kinds(), *self._signals])
            for call in batch:
                call.finish(Failed(f"this worker has no node kind, connector or signal {kind!r}.{hint}"))

    async def close(self) -> None:
        for node in filter(None, {self._python, *self._nodes.values()}):
            await node.close()
        self._python = None
        self._nodes.clear()
        self.processes.close()

    def python(self) -> "PythonNode":
        if self._python is None:
            from onbeat.nodes.python.node import PythonNode

            self._python = PythonNode(self.processes, self.reaper, self._signals)
        return self._python

    def _node(self, kind: str) -> Node | None:
        if kind not in self._nodes:
            if kind in self._signals:
                return self.python()
            if found := self._kinds().get(kind):
                self._nodes[kind] = found.node(self)
        return self._nodes.get(kind)
