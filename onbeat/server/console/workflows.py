"""Pages about stored workflows: the list, the canvas, and versions."""

from typing import Any

from starlette.requests import Request

from onbeat.engine.history.runs import list_runs
from onbeat.server.api.base import caller, require, system_of
from onbeat.server.console.audit import recent_changes
from onbeat.server.console.pages import PAGE_SIZE, View, api
from onbeat.storage.tables import applied
from onbeat.storage.transaction import Tx
from onbeat.workflows.versions import Workflows

_STRIP = 20
_DIFF_LINES = 2000
_STARTER = """description: Two steps side by side, then a third
nodes:
  build:
    run: echo building
  test:
    run: echo testing
  ship:
    needs: [build, test]
    run: echo shipping
"""


async def index(request: Request) -> View:
    query = request.query_params
    found = await api(request, "/workflows", q=query.get("q", "").strip(), limit=PAGE_SIZE, cursor=query.get("cursor"))

    def read(tx: Tx) -> dict[str, Any]:
        names = (workflow["name"] for workflow in found["items"])
        return {name: list_runs(tx, workflow=name, limit=_STRIP)[::-1] for name in names}

    strips = await system_of(request).read(read)
    return View("workflows.html", {"workflows": found, "strips": strips, "strip_length": _STRIP})


async def new(request: Request) -> View:
    require(caller(request), "admin", "adding a workflow")
    return View("workflow.html", {"workflow": None, "shown": None, "starter": _STARTER})


async def _workflow(request: Request) -> dict[str, Any]:
    name = request.path_params["name"]
    from_file = applied.select().where(applied.c.subject == "workflow", applied.c.name == name)

    def read(tx: Tx) -> dict[str, Any]:
        workflow, file = tx.service(Workflows).get(tx, name), tx.first(from_file)
        return {"workflow": workflow, "source": file and file.source}

    return await system_of(request).read(read)


async def canvas(request: Request) -> View:
    """The latest version unless another is asked for, so that an edit starts from the newest text."""
    values = await _workflow(request)
    number = request.query_params.get("version") or values["workflow"].latest
    shown = await api(request, f"/workflows/{values['workflow'].name}@{number}")
    return View("workflow.html", values | {"shown": shown})


async def versions(request: Request) -> View:
    values, query = await _workflow(request), request.query_params
    path = f"/workflows/{values['workflow'].name}"
    found = await api(request, f"{path}/versions", limit=PAGE_SIZE, cursor=query.get("cursor"))
    diff = await api(request, f"{path}/diff", old=query.get("old"), new=query.get("new"))
    lines = diff["diff"].split("\n")[2:]  # after the two file names
    shown = {"lines": lines[:_DIFF_LINES], "left_out": max(0, len(lines) - _DIFF_LINES)}
    changes = await recent_changes(request, subject="workflow", name=values["workflow"].name)
    for entry in changes["entries"] if changes else ():
        for side in filter(None, (entry["before"], entry["after"])):
            side.pop("body", None)  # the difference shows it better
    return View("versions.html", values | shown | {"versions": found, "diff": diff, "changes": changes})
