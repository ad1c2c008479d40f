"""How the whole installation is doing."""

from sqlalchemy import func, select

from onbeat import __version__
from onbeat.api.records import Instance, Status
from onbeat.core.clock import DAY, to_iso
from onbeat.core.ids import run_id_floor
from onbeat.core.values import from_json
from onbeat.engine.engine import Engine
from onbeat.engine.execution.leases import holds_lease
from onbeat.engine.history.records import run_records
from onbeat.engine.history.runs import LISTED, find_runs
from onbeat.engine.runs.failure_index import FAILED_HANDLERS
from onbeat.schedules.history.records import failing_schedules
from onbeat.schedules.ticking.ticker import in_maintenance
from onbeat.storage.tables import instances, live_steps, runs
from onbeat.storage.transaction import Tx

_SHOWN = 100


class Leaving:
    """This process, once it has stopped ticking. It says so itself before the database does."""

    instance_id: str | None = None


def _count_by(tx: Tx, column_name: str) -> dict[str, int]:
    column = live_steps.c[column_name]
    return dict(tx.rows(select(column, func.count()).where(column.is_not(None)).group_by(column)))


def live_counts(tx: Tx) -> dict[str, int]:
    return {
        status: tx.scalar(select(func.count()).select_from(runs).where(runs.c.status == status))
        for status in ("queued", "running")
    }


def backlog(tx: Tx) -> dict[str, int]:
    return _count_by(tx, "lane")


def status(tx: Tx) -> Status:
    busy = _count_by(tx, "owner")
    alive: list[Instance] = [
        {
            "id": row.id,
            "host": row.host,
            "pid": row.pid,
            "ticking": row.ticking and row.id != tx.service(Leaving).instance_id,
            "slots": row.slots,
            "busy": busy.get(row.id, 0),
            "provides": from_json(row.provides),
            "startedAt": to_iso(row.started_at),
            "seenAt": to_iso(row.seen_at),
        }
        for row in tx.rows(
            instances.select().where(holds_lease(tx.service(Engine).lease_ms)).order_by(instances.c.started_at)
        )
    ]
    failed_handlers = run_records(tx, find_runs(tx, LISTED, with_tags=[FAILED_HANDLERS], limit=20))
    week_ago = run_id_floor(tx.now - 7 * DAY)
    counts = live_counts(tx)
    return {
        "version": __version__,
        "database": tx.service(Engine).database.backend.describe(),
        "maintenance": in_maintenance(tx),
        "ticking": any(instance["ticking"] for instance in alive),
        "instances": alive,
        "queued": counts["queued"],
        "running": counts["running"],
        "backlog": backlog(tx),
        "failing": failing_schedules(tx, _SHOWN),
        "failedHandlers": [run for run in failed_handlers if run["id"] > week_ago],
    }
