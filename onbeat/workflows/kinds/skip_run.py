"""A step that ends its run as skipped."""

from typing import ClassVar

from onbeat.core.errors import Invalid
from onbeat.nodes.instant import InstantNode
from onbeat.nodes.protocol import Call, Node, SkipRun
from onbeat.nodes.registry import Nodes
from onbeat.workflows.kinds.base import FILLED, BuiltinKind, config_schema


class SkipRunKind(BuiltinKind):
    name = short_form = "skip_run"
    main_key = "reason"
    schema = config_schema(["reason"], reason=FILLED)
    text_keys = ("reason",)
    other_spellings = ("skip",)
    refused_settings: ClassVar = {"for_each": "it skips the whole run; look at the list in `if`"}
    needs_folder = False
    only_asks_engine = True

    def node(self, nodes: Nodes) -> Node:
        return InstantNode(_skip)


def _skip(call: Call) -> SkipRun:
    if (reason := call.config["reason"]).lower() == "false":
        raise Invalid("skip_run takes a reason, and always skips; put the condition in `if`")
    return SkipRun(reason)
