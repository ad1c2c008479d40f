"""What a script compiles to. Files cannot name it."""

from onbeat.core.places import Place
from onbeat.expressions.rendering import Rendering
from onbeat.expressions.usage import Usage
from onbeat.nodes.protocol import Node
from onbeat.nodes.registry import Nodes
from onbeat.workflows.kinds.base import FILLED, TEXT, Config, Kind, config_schema
from onbeat.workflows.kinds.shell import ENVIRONMENT_VARIABLES


class ScriptKind(Kind):
    starts_process = True
    sees_previous_output = False

    def __init__(self) -> None:
        super().__init__("script", config_schema(["source", "filename"], source=FILLED, filename=TEXT))

    def note_usage(self, config: Config, place: Place, usage: Usage) -> None:
        usage.variables.update(ENVIRONMENT_VARIABLES)

    def render(self, config: Config, rendering: Rendering) -> Config:
        return config

    def in_folder(self, config: Config, folder: str | None) -> Config:
        return {**config, "folder": folder}

    def node(self, nodes: Nodes) -> Node:
        from onbeat.nodes.shell.script import ScriptNode

        return ScriptNode(nodes.processes, nodes.reaper)
