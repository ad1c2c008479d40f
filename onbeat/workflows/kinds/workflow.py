"""A step that runs another workflow, and waits for it."""

import re
from typing import Any, ClassVar

from onbeat.core.names import check_name
from onbeat.core.places import Place, exact_value
from onbeat.core.values import checked_json
from onbeat.nodes.config import map_of, text_of
from onbeat.nodes.instant import InstantNode
from onbeat.nodes.protocol import Call, Node, RunChild
from onbeat.nodes.registry import Nodes
from onbeat.workflows.kinds.base import FILLED, MAP, BuiltinKind, Config, config_schema, is_fixed


class WorkflowKind(BuiltinKind):
    name = short_form = "workflow"
    main_key = "name"
    schema = config_schema(["name"], name=FILLED, input=MAP)
    text_keys = ("name",)
    step_hints: ClassVar = {"input": " Write workflow: {name: NAME, input: {…}}."}
    needs_folder = False
    only_asks_engine = True

    def read_value(self, key: str, place: Place) -> Any:
        return exact_value(place) if key == "input" else super().read_value(key, place)

    def check(self, config: Config, place: Place, templated: bool) -> None:
        if is_fixed(config, "name", templated):
            name = re.sub(r"@[0-9]+\Z", "", config["name"])
            place.at("name").check(check_name, name, "workflow name (NAME or NAME@3)")

    def node(self, nodes: Nodes) -> Node:
        return InstantNode(_run_child)


def _run_child(call: Call) -> RunChild:
    given = map_of(call.config, "input")
    checked_json(given, "the child run's input")
    return RunChild(text_of(call.config, "name"), given)
