"""What others may not do to a narrow key's schedule. The key reads its settings and its runs, and can stop it."""

from onbeat.core.errors import Conflict
from onbeat.schedules.model import Schedule, Settings
from onbeat.storage.transaction import Tx


def refuse_replacing(tx: Tx, schedule: Schedule) -> None:
    """The key may have taken a name that was meant for another schedule."""
    if schedule.narrow_key != tx.narrow_key:
        raise _refusal(schedule, "replace it")


def check_edit(tx: Tx, schedule: Schedule, settings: Settings) -> None:
    if schedule.narrow_key == tx.narrow_key:
        return
    body = settings.body
    if (body.kind, body.target) != (schedule.kind, schedule.target):
        raise _refusal(schedule, "change what it runs")
    if body.config or body.options.env or settings.triggers:
        raise _refusal(schedule, "give it config, env or events")


def _refusal(schedule: Schedule, action: str) -> Conflict:
    return Conflict(
        f"schedule {schedule.label} belongs to the narrow key {schedule.narrow_key}; "
        f"to {action}, delete it and create your own",
        code="narrow_key",
    )
