"""Which kinds exist, and the node that runs each."""

import logging
import os
import resource
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from onbeat.core.names import did_you_mean
from onbeat.nodes.connector import Action, Connector
from onbeat.nodes.kinds import BUILTIN_KINDS, Kind
from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.processes import Reaper
from onbeat.nodes.protocol import Call, Failed, Node
from onbeat.nodes.python.signals import SignalSource

if TYPE_CHECKING:
    from onbeat.nodes.python.node import PythonNode

_DESCRIPTORS_WANTED = 8192  # a running step holds up to four

logger = logging.getLogger(__name__)


@cache
def _installed_actions() -> dict[str, Action]:
    from importlib.metadata import entry_points

    actions: dict[str, Action] = {}
    for entry in entry_points(group="onbeat.connectors"):
        try:
            connector = entry.load()
            if not isinstance(connector, Connector):
                raise TypeError(f"{entry.value} is not a Connector")
            if taken := actions.keys() & connector.actions.keys():
                raise ValueError(f"another connector already provides {', '.join(sorted(taken))}")
        except (Exception, SystemExit) as error:
            logger.warning("the connector %r is left out: %s: %s", entry.name, type(error).__name__, error)
        else:
            actions |= connector.actions
    return actions


@cache
def installed_kinds() -> dict[str, Kind]:
    return {**BUILTIN_KINDS, **{name: action.kind for name, action in _installed_actions().items()}}


class Nodes:
    """Routes calls to nodes, each of which is imported and made when it is first needed."""

    def __init__(self, ledger: ProcessRegistry) -> None:
        self._ledger = ledger
        self._reaper = Reaper()
        self._signals: dict[str, SignalSource] = {}
        self._nodes: dict[str, Node] = {}
        self._python: PythonNode | None = None
        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= allowed < _DESCRIPTORS_WANTED:
            wanted = _DESCRIPTORS_WANTED if most == resource.RLIM_INFINITY else min(most, _DESCRIPTORS_WANTED)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))

    def warm(self) -> None:
        """Start the default interpreter's template and one worker now."""
        self._python_node().warm()

    def load_signals(self, signals: Mapping[str, SignalSource]) -> None:
        """Replace the set of signals that run here."""
        replacement = {
            name: SignalSource(os.path.abspath(source.path), source.python) for name, source in signals.items()
        }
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
            hint = did_you_mean(kind, [*installed_kinds(), *self._signals])
            for call in batch:
                call.finish(Failed(f"this worker has no node kind, connector or signal {kind!r}.{hint}"))

    async def close(self) -> None:
        for node in filter(None, [self._python, *self._nodes.values()]):
            await node.close()
        self._python = None
        self._nodes.clear()
        self._ledger.close()

    def _node(self, kind: str) -> Node | None:
        if kind == "code":
            return self._python_node()
        if kind in ("shell", "script", "http", "sleep", "workflow"):
            if kind not in self._nodes:
                self._nodes[kind] = self._make(kind)
            return self._nodes[kind]
        return self._python_node() if kind in self._signals else _installed_actions().get(kind)

    def _python_node(self) -> "PythonNode":
        if self._python is None:
            from onbeat.nodes.python.node import PythonNode

            self._python = PythonNode(self._ledger, self._reaper, self._signals)
        return self._python

    def _make(self, kind: str) -> Node:
        if kind == "http":
            from onbeat.nodes.http.node import HttpNode

            return HttpNode()
        if kind in ("shell", "script"):
            from onbeat.nodes.shell.node import ShellNode

            return ShellNode(self._ledger, self._reaper)
        from onbeat.nodes.waits import WaitingNode

        return WaitingNode()
