"""Makes the store agree with workflow files and Python apps."""

from onbeat.api.records import Applied
from onbeat.api.requests import ApplyRequest
from onbeat.core.aside import aside
from onbeat.schedules.calendar_commands import replan_some
from onbeat.schedules.sources.plans import Plan, carry_out
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.apply.planning import Planner, Stored
from onbeat.storage.database import Storage


async def apply(storage: Storage, request: ApplyRequest, actor: str) -> Applied:
    async def make_plan() -> Plan[Applied]:
        planner = await aside(Planner, request, await storage.read(Stored))
        await storage.read(planner.look_up)
        names = await aside(planner.plan_schedules)
        await aside(planner.choose_names, await storage.read(lambda tx: Schedules.of(tx).taken(names)))
        await storage.read(planner.resolve_declared)
        plan = await aside(planner.finish)
        await storage.read(planner.resolve_upstreams)
        return plan

    dry_run = request.get("dryRun", False)
    applied = await carry_out(storage, make_plan, actor, dry_run=dry_run)
    has_more = not dry_run and any(change["subject"] == "calendar" for change in applied["changes"])
    while has_more:
        has_more = await storage.write(replan_some, actor)
    return applied
