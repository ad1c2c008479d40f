"""Which kinds of step exist."""

import logging
from functools import cache

from onbeat.nodes.connector import Action, Connector
from onbeat.workflows.kinds.approve import ApproveKind
from onbeat.workflows.kinds.base import BuiltinKind, Kind
from onbeat.workflows.kinds.code import CodeKind
from onbeat.workflows.kinds.connector import ConnectorKind
from onbeat.workflows.kinds.http import HttpKind
from onbeat.workflows.kinds.script import ScriptKind
from onbeat.workflows.kinds.shell import ShellKind
from onbeat.workflows.kinds.skip_run import SkipRunKind
from onbeat.workflows.kinds.sleep import SleepKind
from onbeat.workflows.kinds.workflow import WorkflowKind

BUILTIN_KINDS: dict[str, BuiltinKind] = {
    kind.name: kind
    for kind in (ShellKind(), HttpKind(), CodeKind(), SleepKind(), WorkflowKind(), ApproveKind(), SkipRunKind())
}
SCRIPT_KIND = ScriptKind()

_OWN_KINDS: dict[str, Kind] = {**BUILTIN_KINDS, SCRIPT_KIND.name: SCRIPT_KIND}
_DECLARED_ELSEWHERE = Kind("", {})

logger = logging.getLogger(__name__)


def kind_of(name: str) -> Kind:
    """The traits of a stored step's kind. Connectors and signals all have the same, so none need be installed."""
    return _OWN_KINDS.get(name, _DECLARED_ELSEWHERE)


@cache
def installed_kinds() -> dict[str, Kind]:
    """Those that a file may name, apart from signals."""
    return {**BUILTIN_KINDS, **{name: ConnectorKind(action) for name, action in _installed_actions().items()}}


def runnable_kinds() -> dict[str, Kind]:
    return installed_kinds() | _OWN_KINDS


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
