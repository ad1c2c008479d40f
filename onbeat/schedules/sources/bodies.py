"""The bodies of file entries and crontab jobs. They are checked against what is being applied, and not stored yet."""

from collections.abc import Mapping

from msgspec.structs import replace

from onbeat.core.values import from_json
from onbeat.engine.runs.body import Body, check_folder, signal_input_schema
from onbeat.workflows.inputs import check_input
from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.loading.compile import node_graph
from onbeat.workflows.stored_graphs import EncodedGraph, encode_graph


def with_graph(body: Body, kinds: Mapping[str, Kind], *, checks_input: bool = True) -> tuple[Body, EncodedGraph]:
    """For the body of a node or a signal."""
    folder = check_folder(body.folder)
    graph = encode_graph(node_graph(body.target, body.config, folder, body.options, kinds, literal=body.literal))
    if body.kind == "signal" and checks_input:
        check_input(signal_input_schema(kinds[body.target].schema, body.config), from_json(body.input))
    return replace(body, graph_id=graph.id), graph
