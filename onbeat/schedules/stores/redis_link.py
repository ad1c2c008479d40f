"""Makes writes to Redis stand or fall with the SQL transaction that they are made in.

Each write leaves a note in Redis, with the schedules as they were, and the note's token in SQL. The note is
cleared after the commit. Writers take turns, so one that finds a note knows that its transaction has ended:
if the token is in SQL it committed, and if not, the noted schedules are put back.

Both also count the edits, which shows a Redis that has gone back in time. Deadlines that merely moved on are not
counted, because the ticks in SQL make up for those.
"""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from redis import Redis, RedisError, ResponseError
from redis.backoff import NoBackoff
from redis.retry import Retry
from sqlalchemy import bindparam, select

from onbeat.core.errors import DataLost, Invalid, Unavailable
from onbeat.core.ids import random_id
from onbeat.core.values import to_json
from onbeat.schedules.store import StaleSchedule
from onbeat.storage.address import Address, first_line
from onbeat.storage.backends.base import require_version
from onbeat.storage.settings import get_setting, set_setting
from onbeat.storage.tables import settings
from onbeat.storage.transaction import Tx

T = TypeVar("T")
log = logging.getLogger("onbeat")

_TIMEOUT_SECONDS = 5  # well below the time for which a database lets its writer stand idle
_EMPTY = b"empty"
_SETTING = "redis_note"
_EDITS = "redis_edits"
_LAST_TOKEN = select(settings.c.value).where(settings.c.name == _SETTING)
_SET_TOKEN = settings.update().where(settings.c.name == _SETTING).values(value=bindparam("token"))


class Keys(NamedTuple):
    state: str
    records: str
    note: str
    ids: str
    names: str
    order: str
    due: str
    planned: str
    targets: str
    sources: str


class Change(NamedTuple):
    id: str
    read_revision: int | str  # empty to write whatever is there
    record: bytes  # empty to delete


class _Edits:
    """SQL's count. It is kept between turns, which spares each a round trip."""

    def __init__(self, tx: Tx) -> None:
        self.count: int = get_setting(tx, _EDITS) or 0


class Link:
    def __init__(self, address: Address) -> None:
        self._address = address
        prefix = address.options.pop("prefix", "onbeat")
        self.keys = Keys(*(f"{{{prefix}}}:{name}" for name in Keys._fields))
        try:
            self._redis = Redis.from_url(
                address.for_driver(),
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
            pool = self._redis.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # refuses unknown options, and does not connect
        except (TypeError, ValueError) as error:
            raise Invalid(f"ONBEAT_SCHEDULE_STORE has a bad option: {first_line(error)}") from None
        self._script = self._redis.register_script(Path(__file__).with_name("redis.lua").read_text())
        self._checked = False

    def ask(self, tx: Tx, question: Callable[[Any], T]) -> T:
        if tx.writable:
            tx.local(self._begin)
        return tx.wait_for(partial(self._call, question))

    def write(self, tx: Tx, changes: Iterable[Change], *, is_edit: bool = True) -> None:
        if not (arguments := [part for change in changes for part in change]):
            return
        token, edits = tx.local(self._leave_token), tx.kept(_Edits)
        if is_edit:
            edits.count += 1
            set_setting(tx, _EDITS, edits.count)
        outcome = self._step("write", token, edits.count, *arguments)
        if outcome == b"stale":
            raise StaleSchedule
        if outcome == b"replaced":
            raise Unavailable(f"cannot use the schedule store {self._address}: another writer took over")

    def is_committed(self, tx: Tx, token: bytes) -> bool:
        return bool(tx.scalar(_LAST_TOKEN) == to_json(token.decode()))

    def ping(self, tx: Tx) -> None:
        if self._checked:
            self._require_data(tx)
            return
        if info := self.ask(tx, _info):
            self._check(info)
        else:
            log.info("%s does not allow INFO, so see to its appendonly and maxmemory-policy yourself", self._address)
        self._require_data(tx)
        self._checked = True

    def _check(self, info: dict[str, Any]) -> None:
        require_version("Redis", tuple(map(int, str(info["redis_version"]).split("."))), (6, 2))
        if info.get("maxmemory") and info.get("maxmemory_policy", "").startswith("allkeys"):
            raise Invalid(f"{self._address} evicts keys when full, schedules too; set maxmemory-policy to noeviction")
        if not info.get("aof_enabled"):
            log.info("%s will lose changes to schedules when it restarts; set appendonly to yes", self._address)

    def close(self) -> None:
        self._redis.close()

    def _require_data(self, tx: Tx) -> None:
        """Every write leaves something in both stores, for good. Redis has it first, so it is asked last."""

        def state() -> Any:
            return tx.wait_for(partial(self._call, lambda redis: redis.hgetall(self.keys.state)))

        edits = get_setting(tx, _EDITS) or 0
        if not (found := state()) and tx.scalar(_LAST_TOKEN) and not (found := state()):
            lost, way_on = "its data", "go on without its schedules"
        elif int(found.get(b"edits", 0)) < edits:
            lost, way_on = "its latest changes", "go on, and repeat those that `onbeat audit` lists"
        else:
            return
        raise DataLost(
            f"the schedule store {self._address} has lost {lost}, so onbeat accepts no work. Restore it, or "
            f"{way_on}: redis-cli HSET '{self.keys.state}' edits {edits}"
        )

    def _begin(self, tx: Tx) -> str:
        token = random_id("note")
        if (found := self._step("begin", token)) == _EMPTY:
            self._require_data(tx)
            found = self._step("begin", token, "first")
        edits, pending = found
        if pending:
            self._step("clear" if self.is_committed(tx, pending) else "undo", pending)
        if pending or int(edits or 0) < tx.kept(_Edits).count:
            self._require_data(tx)
        return token

    def _leave_token(self, tx: Tx) -> str:
        # This statement fails if the lock was lost, and whoever takes the lock after it shuts this token out.
        token = tx.local(self._begin)
        if not tx.write(_SET_TOKEN, token=to_json(token)):
            tx.write(settings.insert().values(name=_SETTING, value=to_json(token)))
        tx.after_commit.append(partial(self._clear, token))
        return token

    def _clear(self, token: str) -> None:
        with suppress(Unavailable):  # the next writer clears it
            self._step("clear", token)

    def _step(self, *arguments: Any) -> Any:
        return self._call(lambda _redis: self._script(self.keys, arguments))

    def _call(self, call: Callable[[Any], T]) -> T:
        try:
            return call(self._redis)
        except RedisError as error:
            raise self._address.unavailable("the schedule store", error) from None


def _info(redis: Any) -> Any:
    """None where an ACL forbids the command, or it was renamed."""
    try:
        return redis.info()
    except ResponseError:
        return None
