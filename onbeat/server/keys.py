"""API keys and console sessions. Only their hashes are stored."""

import hashlib
import secrets
import time
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from onbeat.api.records import Key, NewKey, Scope
from onbeat.audit.recording import record_change
from onbeat.core.clock import DAY, to_iso
from onbeat.core.errors import Conflict, Invalid, NotFound, about
from onbeat.core.names import check_name
from onbeat.core.values import from_json, to_json
from onbeat.storage.memory import cached
from onbeat.storage.tables import keys, sessions
from onbeat.storage.transaction import Tx

SESSION_MS = 14 * DAY
_RECENT_SECONDS = 1
_MOST_TARGETS = 1_000
_RANKS = {"read": 0, "run": 1, "admin": 2}
_BY_DIGEST = select(keys.c.name, keys.c.scope, keys.c.targets).where(keys.c.digest == bindparam("digest"))
_SESSION = (
    select(sessions.c.key_digest, keys.c.name, keys.c.scope, keys.c.targets)
    .outerjoin(keys, keys.c.digest == sessions.c.key_digest)
    .where(sessions.c.digest == bindparam("digest"), sessions.c.expires_at > bindparam("now"))
)


class Principal(NamedTuple):
    name: str
    scope: Scope
    key_digest: str | None = None  # if it showed a key
    key_name: str | None = None  # also if it signed in with one
    only: tuple[str, ...] | None = None  # of a narrow key, the workflows and signals that it may start

    @property
    def narrow_key(self) -> str | None:
        return self.key_name if self.only else None

    def may(self, scope: Scope) -> bool:
        return _RANKS[self.scope] >= _RANKS[scope]


def _digest(token: str) -> str:
    """Tokens are long and random, so a fast hash is enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def create_key(tx: Tx, name: str, scope: Scope, only: list[str] | None = None) -> NewKey:
    if tx.first(keys.select().where(keys.c.name == check_name(name, "key name"))):
        raise Conflict(f"there is already a key {name!r}; revoke it first, or choose another name")
    key = "obk_" + secrets.token_urlsafe(32)
    only = None if only is None else _checked_targets(scope, only)
    targets = to_json(only) if only else None
    tx.write(keys.insert(), name=name, digest=_digest(key), scope=scope, created_at=tx.now, targets=targets)
    record_change(tx, "key", name, None, {"scope": scope, "only": only})
    return {"name": name, "scope": scope, "only": only, "createdAt": to_iso(tx.now), "key": key}


@about("only")
def _checked_targets(scope: Scope, only: list[str]) -> list[str]:
    if scope != "run":
        raise Invalid(f"--only limits what a key may start, so it goes with the scope run, and not {scope}")
    if not 0 < len(only) <= _MOST_TARGETS:
        raise Invalid(f"`only` names {len(only):,} workflows and signals; give from 1 to {_MOST_TARGETS:,}")
    return [check_name(target, "workflow or signal name") for target in dict.fromkeys(only)]


def _only(row: Any) -> list[str] | None:
    return from_json(row.targets) if row.targets else None


def list_keys(tx: Tx) -> list[Key]:
    rows = tx.rows(keys.select().order_by(keys.c.created_at.desc(), keys.c.name))
    return [
        {"name": row.name, "scope": row.scope, "only": _only(row), "createdAt": to_iso(row.created_at)} for row in rows
    ]


def revoke_key(tx: Tx, name: str) -> None:
    named = keys.c.name == check_name(name, "key name")
    if not (row := tx.first(keys.select().where(named))):
        raise NotFound(f"there is no key {name!r}; see `onbeat key list`")
    tx.write(keys.delete().where(named))
    record_change(tx, "key", name, {"scope": row.scope, "only": _only(row)}, None)


def _holder(row: Any, digest: str | None) -> Principal:
    only = _only(row)
    return Principal(f"key {row.name}", row.scope, digest, row.name, tuple(only) if only else None)


def key_holder(tx: Tx, key: str) -> Principal | None:
    return _holder_of(tx, _digest(key))


@cached
def _holder_of(tx: Tx, digest: str) -> Principal | None:
    row = tx.first(_BY_DIGEST, digest=digest)
    return _holder(row, digest) if row else None


def is_still_valid(tx: Tx, principal: Principal) -> bool:
    return principal.key_digest is None or _holder_of(tx, principal.key_digest) == principal


class RecentKeys:
    """Keys that were valid a moment ago. Only for requests whose turn checks the key again."""

    def __init__(self) -> None:
        self._holders: dict[str | None, Principal] = {}
        self._until = 0.0

    def holder_of(self, key: str) -> Principal | None:
        if time.monotonic() > self._until:
            self._holders, self._until = {}, time.monotonic() + _RECENT_SECONDS
        return self._holders.get(_digest(key))

    def note(self, principal: Principal) -> None:
        self._holders[principal.key_digest] = principal


def begin_session(tx: Tx, key: str | None) -> str:
    """The token for a cookie. A session without a key is the home's owner, who followed a sign-in link."""
    tx.write(sessions.delete().where(sessions.c.expires_at <= tx.now))
    token = secrets.token_urlsafe(32)
    tx.write(
        sessions.insert(),
        digest=_digest(token),
        key_digest=None if key is None else _digest(key),
        expires_at=tx.now + SESSION_MS,
    )
    return token


def end_session(tx: Tx, token: str) -> None:
    tx.write(sessions.delete().where(sessions.c.digest == _digest(token)))


def session_holder(tx: Tx, token: str) -> Principal | None:
    row = tx.first(_SESSION, digest=_digest(token), now=tx.now)
    if row is None or (row.key_digest and row.name is None):
        return None
    return _holder(row, None) if row.key_digest else Principal("console", "admin")
