"""A step that runs an action of an installed connector."""

from typing import Any

from onbeat.core.places import Place
from onbeat.nodes.connector import Action
from onbeat.nodes.protocol import Node
from onbeat.nodes.registry import Nodes
from onbeat.workflows.kinds.base import Kind, typed_map


class ConnectorKind(Kind):
    def __init__(self, action: Action) -> None:
        super().__init__(action.name, action.schema, action.requires)
        self.path_keys = action.paths
        self._action = action

    def read_value(self, key: str, place: Place) -> Any:
        rule = self.schema.get("properties", {}).get(key)
        if place.is_respelled and isinstance(rule, dict) and "string" in rule.get("type", ()):
            return place.content
        return typed_map(place, key) if key in ("env", "headers") and not self.requires else place.value()

    def node(self, nodes: Nodes) -> Node:
        return self._action
