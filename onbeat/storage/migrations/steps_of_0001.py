"""Format 0001 kept all steps in one table, whose columns had several meanings. This tells them apart."""

from functools import lru_cache
from typing import Any

import msgspec
from sqlalchemy import column, func, select, table

from onbeat.storage.compression import compress
from onbeat.storage.migrations.migration import Migration, Row
from onbeat.storage.sql import among

_WHOLE = -1
_LARGEST_INLINE = 2048  # characters; format 0001 did not load a larger output with its run either
_QUEUE = "3-0001"  # ordinary priority, and one queue for all the work that was there
_RUNS = table("onbeat_runs", column("id"), column("graph_id"))
_GRAPHS = table("onbeat_graphs", column("id"), column("document"))
_OUTPUTS = table("onbeat_outputs", column("id"))


class _Step(msgspec.Struct):
    id: str
    for_each: Any = None


class _Graph(msgspec.Struct):
    steps: list[_Step]


class StepMover:
    def __init__(self, migration: Migration) -> None:
        self._migration = migration
        self._connection = migration.connection
        self._for_each_steps = lru_cache(1024)(self._read_for_each_steps)

    def move(self, steps: list[Row]) -> None:
        ended = [step for step in steps if step["finished_at"] is not None]
        self._separate_item_lists([step for step in ended if step["item"] == _WHOLE and step["output"] is not None])
        self._store_apart([step for step in ended if len(step["output"] or "") > _LARGEST_INLINE])
        self._migration.insert("ended_steps", ended)
        self._migration.insert("live_steps", [_live(step) for step in steps if step["finished_at"] is None])

    def _separate_item_lists(self, steps: list[Row]) -> None:
        run_ids = list({step["run_id"] for step in steps})
        found = self._connection.execute(_RUNS.select().where(among(_RUNS.c.id, "ids")), {"ids": run_ids})
        graph_ids: dict[str, str] = dict(found.all())
        likely = select(_GRAPHS.c.id).where(among(_GRAPHS.c.id, "ids"), _GRAPHS.c.document.contains('"for_each"'))
        with_for_each = set(self._connection.scalars(likely, {"ids": list(set(graph_ids.values()))}))
        for step in steps:
            graph_id = graph_ids.get(step["run_id"])
            if graph_id in with_for_each and step["step"] in self._for_each_steps(graph_id):
                step["item_list"], step["output"] = step["output"], None

    def _read_for_each_steps(self, graph_id: str) -> set[str]:
        document = self._connection.execute(select(_GRAPHS.c.document).where(_GRAPHS.c.id == graph_id)).scalar_one()
        try:
            return {step.id for step in msgspec.json.decode(document, type=_Graph).steps if step.for_each is not None}
        except msgspec.DecodeError:  # a damaged body fails its own runs, and must not keep the database shut
            return set()

    def _store_apart(self, steps: list[Row]) -> None:
        """Ids count from 1. Later ones are serials, which start at a million for each commit that was ever made."""
        last = int(self._connection.scalar(select(func.max(_OUTPUTS.c.id))) or "0", 16)
        outputs = []
        for number, step in enumerate(steps, last + 1):
            step["output_id"] = f"{number:016x}"
            content = {"size": len(step["output"]), "compressed": compress(step["output"])}
            outputs.append({"id": step["output_id"], "run_id": step["run_id"], **content})
            step["output"] = None
        self._migration.insert("outputs", outputs)


def _live(old: Row) -> Row:
    at, error = old["wake_at"], old["error"]
    wait: Row
    if old["lane"]:
        wait = {"waiting_for": "slot"}
    elif old["owner"]:
        wait = {"waiting_for": "result", "timeout_at": at}
    elif old["status"] == "queued":
        wait = {"waiting_for": "retry", "wake_at": at}
    elif old["child_id"]:
        wait = {"waiting_for": "child", "timeout_at": at, "timed_out": error is not None, "error": None}
    elif at is None:
        wait = {"waiting_for": "items", "item_list": old["output"]}
    elif error is None:
        wait = {"waiting_for": "time", "wake_at": at}
    else:  # The timeout comes first. The sleep's own end was not kept, and any later time does for it.
        wait = {"waiting_for": "time", "timeout_at": at, "wake_at": at + 1, "error": None}
    return old | {"queue": _QUEUE, "claims": old["attempts"], "wake_at": None, "timed_out": False} | wait
