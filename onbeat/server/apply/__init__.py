"""Makes the store agree with workflow files and Python apps."""

from onbeat.api.records import Applied
from onbeat.api.requests import ApplyRequest
from onbeat.schedules.sources.plans import Plan, Storage, aside, carry_out, taken_names
from onbeat.server.apply.planning import Planner, Stored


async def apply(storage: Storage, request: ApplyRequest, actor: str) -> Applied:
    async def make_plan() -> Plan[Applied]:
        planner = await aside(Planner, request, await storage.read(Stored))
        await storage.read(planner.look_up)
        return await aside(planner.finish, await taken_names(storage, await aside(planner.plan_schedules)))

    return await carry_out(storage, make_plan, actor, dry_run=request.get("dryRun", False))
