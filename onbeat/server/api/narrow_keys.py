"""What a narrow key may send. Which routes it may call is said at each, and what it sees is up to `Tx.narrow_key`."""

from collections.abc import Collection, Mapping
from typing import Any

from onbeat.api.requests import RetryRequest, ScheduleRequest, StartRequest
from onbeat.api.setting_types import CadenceFields
from onbeat.core.errors import Conflict, Forbidden
from onbeat.core.wording import first_few
from onbeat.engine.runs.body import WORKFLOW_KINDS
from onbeat.engine.runs.state import Run
from onbeat.schedules.model import Schedule
from onbeat.server.keys import Principal

_KINDS = ("signal", *WORKFLOW_KINDS)
_JOB_FIELDS = {"kind", "target", "input", "tags"}
_RUN_FIELDS = {*_JOB_FIELDS, "at", "timezone", "delay"}
_POLICY_FIELDS = {"overlapPolicy", "overlapScope", "misfirePolicy", "misfireGraceMs"}
_SCHEDULE_FIELDS = {*_JOB_FIELDS, *_POLICY_FIELDS, *CadenceFields.__annotations__, "name", "enabled"}
_TARGETS_NAMED = 10


def check_target(principal: Principal, target: str | None) -> None:
    if principal.only is not None and target not in principal.only:
        allowed = first_few(list(principal.only), _TARGETS_NAMED)
        raise Forbidden(f"{principal.name} may start only {allowed}, and not {target!r:.200}", field="target")


def _check_fields(principal: Principal, fields: Mapping[str, Any], allowed: Collection[str]) -> None:
    if fields.get("kind") not in (*_KINDS, None):
        raise Forbidden(f"{principal.name} may start only stored workflows and signals", field="kind")
    for field, value in fields.items():
        if field not in allowed and value not in (None, {}):
            raise Forbidden(f"{principal.name} is limited to named jobs, so it cannot set `{field}`", field=field)
    if fields.get("target") is not None:
        check_target(principal, fields["target"])


def _checked(principal: Principal, fields: Mapping[str, Any], allowed: Collection[str]) -> Any:
    """The command line calls a signal a node. No other node is allowed."""
    given = {**fields, "kind": "signal"} if fields.get("kind") == "node" else fields
    _check_fields(principal, given, allowed)
    return given


def checked_run(principal: Principal, fields: StartRequest) -> StartRequest:
    checked: StartRequest = _checked(principal, fields, _RUN_FIELDS)
    return checked


def checked_schedule(principal: Principal, fields: ScheduleRequest) -> ScheduleRequest:
    """With the overlap scope `schedule`, so that its ticks neither wait for nor cancel anyone else's runs."""
    if principal.only is None:
        return fields
    checked: ScheduleRequest = _checked(principal, fields, _SCHEDULE_FIELDS)
    if checked.get("overlapScope") not in (None, "schedule"):
        raise Forbidden(f"the overlap scope of {principal.name}'s schedules is `schedule`", field="overlapScope")
    return {**checked, "overlapScope": "schedule"}


def check_still_allowed(principal: Principal, schedule: Schedule) -> None:
    """The key may have been replaced by one with other jobs."""
    check_target(principal, schedule.target)


def check_retry(principal: Principal, run: Run, fields: RetryRequest) -> None:
    """It could otherwise pass over a workflow's checks, or spend one approval many times."""
    if principal.only is not None:
        check_target(principal, run.title)  # it sees the children of its runs too
        _check_fields(principal, fields, {"latest"})
        if later := run.context.retried_by:
            raise Conflict(f"{run.id} has been retried already; retry {later}, or start a new run")
