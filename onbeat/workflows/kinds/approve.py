"""A step that waits until a person approves or rejects it."""

from typing import Any, ClassVar

from onbeat.core.due_times import parse_due
from onbeat.core.errors import Invalid
from onbeat.core.names import check_name
from onbeat.core.places import Place, typed
from onbeat.expressions.expression import ZONE
from onbeat.expressions.syntax import has_expression
from onbeat.expressions.usage import Usage
from onbeat.nodes.instant import InstantNode
from onbeat.nodes.protocol import AskApproval, Call, Node
from onbeat.nodes.registry import Nodes
from onbeat.workflows.kinds.base import FILLED, MAP, BuiltinKind, Config, config_schema, is_fixed

_MOST_APPROVERS = 100


class ApproveKind(BuiltinKind):
    name = short_form = "approve"
    main_key = "message"
    schema = config_schema(
        ["message"],
        message=FILLED,
        timeout=FILLED,
        input_schema=MAP,
        approvers={"type": "array", "items": FILLED, "minItems": 1, "maxItems": _MOST_APPROVERS},
    )
    text_keys = ("message", "timeout")
    output_keys = ("by", "at", "comment", "input")
    schema_keys = ("input_schema",)
    other_spellings = ("approval", "confirm")
    step_hints: ClassVar = {"approvers": " Write approve: {message: TEXT, approvers: [KEY]}."}
    refused_settings: ClassVar = {
        "for_each": "ask once for the whole list, or run a workflow that asks for each item",
        "continue_on_error": "the steps after it could then run unapproved",
    }
    needs_folder = False
    only_asks_engine = True
    asks_a_person = True

    def is_written(self, key: str, place: Place) -> bool:
        """An empty `approvers` is a mistake, and must not mean anyone."""
        return key == "approvers" or super().is_written(key, place)

    def read_value(self, key: str, place: Place) -> Any:
        if key == "approvers" and isinstance(place.content, list):
            return [typed(member, "an approver") for member in place.content]
        return super().read_value(key, place)

    def check(self, config: Config, place: Place, templated: bool) -> None:
        if templated and has_expression(config.get("input_schema")):
            raise place.at("input_schema").error("input_schema cannot hold an expression; write the form out")
        if is_fixed(config, "timeout", templated):
            place.at("timeout").check(parse_due, config["timeout"])
        if is_fixed(config, "approvers", templated):
            place.at("approvers").check(_approvers, config["approvers"])

    def note_usage(self, config: Config, place: Place, usage: Usage) -> None:
        if "timeout" in config:
            usage.variables.add(ZONE)

    def node(self, nodes: Nodes) -> Node:
        return InstantNode(_ask)


def _ask(call: Call) -> AskApproval:
    config = call.config
    timeout = parse_due(config["timeout"]) if "timeout" in config else None
    return AskApproval(config["message"], timeout, _approvers(config["approvers"]) if "approvers" in config else ())


def _approvers(names: Any) -> tuple[str, ...]:
    if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise Invalid("approvers must be a list with the name of at least one key")
    return tuple(check_name(name, "key name") for name in names)
