"""Turns a Python app's broadcast into a workflow file."""

from collections.abc import Mapping
from typing import Any

from onbeat.api.requests import BroadcastDeclaration
from onbeat.core.errors import Invalid
from onbeat.engine.runs.signals import Signal
from onbeat.workflows.graph import with_upstream


def broadcast_text(signals: Mapping[str, Signal], broadcast: BroadcastDeclaration) -> str:
    """The graph as YAML, so that it is stored, shown and compared like any other workflow."""
    import yaml

    nodes: dict[str, Any] = {}
    schema: dict[str, Any] = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    for name, needs in broadcast["needs"].items():
        if name not in signals:
            raise Invalid(
                f"the broadcast {broadcast['name']!r} uses {name!r}, which no applied file declares as a signal"
            )
        declaration = signals[name].declaration
        upstream = with_upstream(needs, broadcast["needs"])
        given = {key: f"${{{{ steps['{key}'].output }}}}" for key in declaration["parameters"] if key in upstream}
        nodes[name] = {"uses": name} | ({"needs": needs} if needs else {}) | ({"with": given} if given else {})
        if not needs:
            own = declaration["inputSchema"]
            if own.get("additionalProperties") is not False:
                schema.pop("additionalProperties", None)
            # Each signal keeps its own default for a parameter that several share.
            for key, rule in own.get("properties", {}).items():
                schema["properties"][key] = {word: value for word, value in rule.items() if word != "default"}
            schema["required"] += [key for key in own.get("required", ()) if key not in schema["required"]]
    document = {"name": broadcast["name"], "input_schema": schema, "nodes": nodes}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)
