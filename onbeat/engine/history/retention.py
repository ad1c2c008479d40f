"""Prunes old history in small batches, between the loop's passes."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, get_args

from sqlalchemy import bindparam, func, select

from onbeat.api.records import RunStatus
from onbeat.core.batches import batches
from onbeat.core.clock import DAY
from onbeat.core.ids import run_id_floor
from onbeat.core.values import from_json
from onbeat.engine.history.runs import LIVE
from onbeat.engine.runs.failure_index import ending_keys
from onbeat.engine.runs.hooks import Hooks
from onbeat.storage import tables
from onbeat.storage.database import Database
from onbeat.storage.settings import get_setting, set_setting
from onbeat.storage.sql import among
from onbeat.storage.statements import Delete, Prepared
from onbeat.storage.tables import admissions, graphs, runs, sessions, versions
from onbeat.storage.transaction import Tx
from onbeat.workflows.sent_files import prune_archives

Keeper = Callable[[Tx, Sequence[Any]], set[str]]  # of these old runs, the ids to keep

BATCH = 250
_GAP_MS = 2 * DAY
_ENDED = [status for status in get_args(RunStatus) if status not in LIVE]
_OLD_RUNS = (
    select(
        runs.c.id, runs.c.tags, runs.c.status, runs.c.origin, runs.c.workflow, runs.c.schedule_id, runs.c.finished_at
    )
    .where(runs.c.status == bindparam("status"), runs.c.id > bindparam("after"), runs.c.id < bindparam("before"))
    .order_by(runs.c.id)
    .limit(BATCH)
)
_OF_RUNS = (tables.steps, tables.artifacts, tables.idempotency)
_DELETE_BY_RUN = [
    *(table.delete().where(among(table.c.run_id, "ids")) for table in _OF_RUNS),
    runs.delete().where(among(runs.c.id, "ids")),
]
_DELETE_TAGS = Delete(tables.tags)
# A run's logs and outputs may take many turns to delete. The run goes at once, and a setting remembers the rest.
_LEFTOVERS = "partly_pruned_runs"
_BYTES_PER_TURN, _ROWS_PER_TURN = 4 << 20, 1_000
_CONTENT = {
    Delete(table): Prepared(
        select(func.length(table.c.compressed), *table.primary_key)
        .where(among(table.c.run_id, "ids"))
        .limit(_ROWS_PER_TURN)
    )
    for table in (tables.logs, tables.outputs)
}


class Retention:
    def __init__(self, database: Database, keep_ms: int) -> None:
        self._database = database
        self._keep_ms = keep_ms
        self._graphs_swept_at: int | None = None
        self._started_at = self._database.clock.now()
        self._swept = self._database.clock.monotonic()
        # Each is made anew for a sweep and asked on snapshots, so it may be slower than the hook `runs_to_keep`.
        self.keepers: list[Callable[[], Keeper]] = []
        # For plugins: pruning their own records before a time, and naming the graphs they still need.
        self.sweeps: list[Callable[[int], Awaitable[None]]] = []
        self.graph_users: list[Callable[[], Awaitable[set[str | None]]]] = []

    async def prune(self) -> None:
        cutoff = await self._database.write(self._begin)
        await self._prune_leftovers()
        keepers = [make() for make in self.keepers]
        for status in _ENDED:  # by status, so that no sweep has to pass over runs that are delayed for months
            after: str | None = ""
            while after is not None and cutoff > 0:
                old, after = await self._database.read(partial(_old_runs, status, after, cutoff, keepers))
                has_leftovers = await self._database.write(partial(_delete_runs, old)) if old else False
                if has_leftovers:
                    await self._prune_leftovers()
        for sweep in self.sweeps:
            await sweep(cutoff)
        elapsed = self._database.clock.monotonic()
        if self._graphs_swept_at is None or elapsed - self._graphs_swept_at >= min(DAY, self._keep_ms):
            self._graphs_swept_at = elapsed
            await self._prune_graphs(cutoff)
            await prune_archives(self._database)

    def _begin(self, tx: Tx) -> int:
        """The cutoff. A long stretch that this process did not live through may be a wrong clock, and ages nothing."""
        swept_at, gaps = get_setting(tx, "retention") or (self._started_at, [])
        elapsed = self._database.clock.monotonic()
        unseen = tx.now - swept_at - (elapsed - self._swept)
        self._swept = elapsed
        if unseen > _GAP_MS:
            gaps = [*gaps, (tx.now, unseen)]
        gaps = [(end, length) for end, length in gaps if tx.now - self._keep_ms < end <= tx.now]
        set_setting(tx, "retention", (tx.now, gaps))
        cutoff = tx.now - self._keep_ms - sum(length for _, length in gaps)
        tx.write(admissions.delete().where(admissions.c.expires_at < tx.now))
        tx.write(sessions.delete().where(sessions.c.expires_at < tx.now))
        return int(cutoff)

    async def _prune_leftovers(self) -> None:
        while await self._database.write(_delete_leftovers):
            pass

    async def _prune_graphs(self, cutoff: int) -> None:
        old = select(graphs.c.id).where(graphs.c.stored_at < cutoff)

        def unused(tx: Tx) -> set[Any]:
            found = set(tx.scalars(old))
            for column in (versions.c.graph_id, runs.c.graph_id) if found else ():
                found.difference_update(tx.scalars(select(column).distinct()))
            return found

        # Owners are asked first: one that lets go of a graph meanwhile may just have made a run of it.
        if not await self._database.read(lambda tx: tx.first(old.limit(1))):
            return
        in_use = [await users() for users in self.graph_users]
        doomed = list((await self._database.read(unused)).difference(*in_use))
        for graph_ids in batches(doomed, BATCH):
            await self._database.write(partial(_delete_graphs, graph_ids, cutoff))


def _old_runs(status: str, after: str, cutoff: int, keepers: Sequence[Keeper], tx: Tx) -> tuple[list[Any], str | None]:
    """A batch of those that may go, and where the next begins."""
    rows = tx.rows(_OLD_RUNS, status=status, after=after, before=run_id_floor(cutoff))
    old = [row for row in rows if row.finished_at < cutoff]
    return _less_kept(tx, old, keepers), rows[-1].id if len(rows) == BATCH else None


def _less_kept(tx: Tx, old: list[Any], keepers: Sequence[Keeper]) -> list[Any]:
    kept = {run_id for keep in keepers for run_id in keep(tx, old)}
    return [row for row in old if row.id not in kept]


def _delete_runs(old: list[Any], tx: Tx) -> bool:
    """True if it has left some of their logs and outputs for later turns."""
    if not (old := _less_kept(tx, old, tx.service(Hooks).runs_to_keep)):
        return False
    ids = [row.id for row in old]
    tx.write_many(_DELETE_TAGS, [(key, row.id) for row in old for key in (*from_json(row.tags), *ending_keys(row))])
    for statement in _DELETE_BY_RUN:
        tx.write(statement, ids=ids)
    if has_more := _delete_some_content(tx, ids):
        set_setting(tx, _LEFTOVERS, [*(get_setting(tx, _LEFTOVERS) or ()), *ids])
    return has_more


def _delete_leftovers(tx: Tx) -> bool:
    if not (ids := get_setting(tx, _LEFTOVERS)):
        return False
    if not (has_more := _delete_some_content(tx, ids)):
        set_setting(tx, _LEFTOVERS, [])
    return has_more


def _delete_some_content(tx: Tx, run_ids: list[str]) -> bool:
    """True if there may be more."""
    room = _BYTES_PER_TURN
    for delete, reply in [(delete, tx.later(query, ids=run_ids)) for delete, query in _CONTENT.items()]:
        keys = []
        for size, *key in reply.rows:
            if room > 0:
                keys.append(tuple(key))
                room -= size + _BYTES_PER_TURN // _ROWS_PER_TURN + 1
        tx.write_many(delete, keys)
    return room <= 0


def _delete_graphs(graph_ids: Sequence[str], cutoff: int, tx: Tx) -> None:
    tx.write(graphs.delete().where(among(graphs.c.id, "ids"), graphs.c.stored_at < cutoff), ids=graph_ids)
