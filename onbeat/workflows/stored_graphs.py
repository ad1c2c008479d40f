"""Compiled graphs, stored by the hash of their content."""

from collections.abc import Iterable
from hashlib import blake2b

import msgspec
from sqlalchemy import bindparam

from onbeat.storage.sql import among
from onbeat.storage.tables import graphs
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph

_CACHE_BYTES = 8 * 1024 * 1024
_SELECT = graphs.select().where(among(graphs.c.id, "ids"))
_INSERT = graphs.insert()
_TOUCH = graphs.update().where(graphs.c.id == bindparam("graph_id")).values(stored_at=bindparam("now"))
_decode = msgspec.json.Decoder(Graph).decode


class _Cache:
    """Content never changes under its id, so one cache serves every database and thread."""

    def __init__(self) -> None:
        self.graphs: dict[str, Graph] = {}
        self._size = 0

    def add(self, graph_id: str, graph: Graph, size: int) -> None:
        if self._size + size > _CACHE_BYTES:
            self.graphs, self._size = {}, 0
        self.graphs[graph_id] = graph
        self._size += size


_cache = _Cache()


def store_graph(tx: Tx, graph: Graph) -> str:
    document = msgspec.json.encode(graph)
    graph_id = blake2b(document, digest_size=16).hexdigest()
    # A fresh `stored_at` also tells retention that the graph is in use again.
    if not tx.write(_TOUCH, graph_id=graph_id, now=tx.now):
        tx.write(_INSERT, id=graph_id, stored_at=tx.now, document=document.decode())
    if graph_id not in _cache.graphs:
        _cache.add(graph_id, graph, len(document))
    return graph_id


def load_graphs(tx: Tx, graph_ids: Iterable[str]) -> dict[str, Graph]:
    """Leaves out a graph that is missing or damaged, so that it cannot fail its whole batch."""
    cached = _cache.graphs
    wanted = set(graph_ids)
    found = {graph_id: cached[graph_id] for graph_id in wanted if graph_id in cached}
    if len(found) < len(wanted):
        for graph_id, _, document in tx.rows(_SELECT, ids=list(wanted - found.keys())):
            try:
                found[graph_id] = _decode(document)
            except msgspec.DecodeError:
                continue
            _cache.add(graph_id, found[graph_id], len(document))
    return found


def load_graph(tx: Tx, graph_id: str) -> Graph:
    graph = _cache.graphs.get(graph_id) or load_graphs(tx, [graph_id]).get(graph_id)
    if graph is None:
        raise LookupError(f"the stored body {graph_id} is missing or damaged")
    return graph
