"""Compiled graphs, stored by the hash of their content."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from sqlalchemy import bindparam, select

from onbeat.storage.sql import among
from onbeat.storage.statements import Insert, Prepared, Update
from onbeat.storage.tables import graphs
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph

_CACHE_BYTES = 8 * 1024 * 1024
_SELECT = Prepared(select(graphs.c.id, graphs.c.document).where(among(graphs.c.id, "ids")))
_EXISTS = Prepared(select(graphs.c.id).where(graphs.c.id == bindparam("graph_id")))
_INSERT = Prepared(
    graphs.insert().values(id=bindparam("graph_id"), stored_at=bindparam("now"), document=bindparam("text"))
)
_RENEW = Prepared(graphs.update().where(graphs.c.id == bindparam("graph_id")).values(stored_at=bindparam("now")))
_STORED = Prepared(select(graphs.c.id).where(among(graphs.c.id, "ids")))
_INSERT_MANY, _RENEW_MANY = Insert(graphs), Update(graphs, ["stored_at"])
_decode = msgspec.json.Decoder(Graph).decode


class _Cache:
    """Content never changes under its id, so one cache serves every database and thread."""

    def __init__(self) -> None:
        self.graphs: dict[str, Graph] = {}
        self._size = 0

    def add(self, graph_id: str, graph: Graph, size: int) -> None:
        if graph_id in self.graphs:
            return
        if self._size + size > _CACHE_BYTES:
            self.graphs, self._size = {}, 0
        self.graphs[graph_id] = graph
        self._size += size


_cache = _Cache()


class EncodedGraph(NamedTuple):
    id: str
    document: str
    graph: Graph


def encode_graph(graph: Graph) -> EncodedGraph:
    document = msgspec.json.encode(graph)
    return EncodedGraph(blake2b(document, digest_size=16).hexdigest(), document.decode(), graph)


def store_graphs(tx: Tx, encoded: Iterable[EncodedGraph]) -> None:
    """In one round trip however many they are. Unlike `store_graph`, it outdates what processes have cached."""
    if by_id := {each.id: each for each in encoded}:
        stored = set(tx.scalars(_STORED, ids=list(by_id)))
        tx.write_many(_RENEW_MANY, [(tx.now, graph_id) for graph_id in stored])
        tx.write_many(
            _INSERT_MANY, [(each.id, tx.now, each.document) for each in by_id.values() if each.id not in stored]
        )
        for graph_id, document, graph in by_id.values():
            _cache.add(graph_id, graph, len(document))


def store_graph(tx: Tx, graph: Graph) -> str:
    graph_id, document, _ = encode_graph(graph)
    if tx.first(_EXISTS, graph_id=graph_id):
        keep_graph(tx, graph_id)
    else:
        tx.later(_INSERT, incidental=True, graph_id=graph_id, now=tx.now, text=document)
        tx.local(_renewed).add(graph_id)
    _cache.add(graph_id, graph, len(document))
    return graph_id


def _renewed(_tx: Tx) -> set[str]:
    return set()


def keep_graph(tx: Tx, graph_id: str) -> None:
    """Tell retention that a stored graph is in use again."""
    if graph_id not in (renewed := tx.local(_renewed)):
        renewed.add(graph_id)
        tx.later(_RENEW, incidental=True, graph_id=graph_id, now=tx.now)


def load_graphs(tx: Tx, graph_ids: Iterable[str]) -> dict[str, Graph]:
    """Leaves out a graph that is missing or damaged, so that it cannot fail its whole batch."""
    cached = _cache.graphs
    wanted = set(graph_ids)
    found = {graph_id: cached[graph_id] for graph_id in wanted if graph_id in cached}
    if len(found) < len(wanted):
        for graph_id, document in tx.rows(_SELECT, ids=list(wanted - found.keys())):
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
