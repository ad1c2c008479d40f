"""What the forms of schedules and handlers offer to choose from."""

from typing import Any

from starlette.requests import Request

from onbeat.engine.runs.signals import known_kinds, known_signals
from onbeat.server.api.base import system_of
from onbeat.server.console.pages import api
from onbeat.storage.transaction import Tx

SUGGESTED = 1_000


async def names_under(request: Request, path: str) -> list[str]:
    return sorted(item["name"] for item in (await api(request, path, limit=SUGGESTED))["items"])


async def body_choices(request: Request, stored: dict[str, Any] | None) -> dict[str, Any]:
    def read(tx: Tx) -> dict[str, Any]:
        schemas = {name: kind.schema for name, kind in known_kinds(tx).items()}
        signals = sorted(known_signals(tx))
        targets = {"signal": signals, "node": [name for name in schemas if name not in signals]}
        if stored and stored["kind"] in targets and stored["target"] not in schemas:
            targets[stored["kind"]].append(stored["target"])  # it is gone, but the form shows what is stored
        return {"schemas": schemas, "signals": targets["signal"], "nodes": targets["node"]}

    return await system_of(request).read(read) | {"workflows": await names_under(request, "/workflows")}
