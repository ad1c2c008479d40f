"""Values that are no secret's any more, and stay masked while runs may carry them."""

from typing import NamedTuple

from sqlalchemy import func, select

from onbeat.storage.settings import get_setting, set_setting
from onbeat.storage.tables import runs
from onbeat.storage.transaction import Tx

_SETTING = "retired_secrets"
_LIVE = select(func.min(runs.c.id), func.max(runs.c.id)).where(runs.c.status.in_(("queued", "running")))


class _Retired(NamedTuple):
    sealed: str
    last_run: str  # the newest that may carry it
    in_handlers_only: bool = False  # the runs that had it have ended, but their events may have passed it on


def retired_values(tx: Tx) -> list[str]:
    """Sealed."""
    return [each.sealed for each in _stored(tx)]


def retire(tx: Tx, *sealed: str | None) -> None:
    if (values := [each for each in sealed if each]) and (newest := tx.first(_LIVE)[1]):
        set_setting(tx, _SETTING, [*_stored(tx), *(_Retired(value, newest) for value in values)])


def keep_retired_for(tx: Tx, run_id: str) -> None:
    """For a run that has taken over another's data."""
    if stored := _stored(tx):
        set_setting(tx, _SETTING, [_Retired(each.sealed, max(each.last_run, run_id)) for each in stored])


def forget_retired(tx: Tx) -> None:
    """Those that no run carries any more: each value costs time in every log and output."""
    if not (stored := _stored(tx)):
        return
    oldest, newest = tx.first(_LIVE)
    kept = []
    for each in stored if oldest else ():
        if oldest <= each.last_run:
            kept.append(each)
        elif not each.in_handlers_only:
            kept.append(_Retired(each.sealed, newest, in_handlers_only=True))
    if kept != stored:
        set_setting(tx, _SETTING, kept)


def _stored(tx: Tx) -> list[_Retired]:
    return [_Retired(*each) for each in get_setting(tx, _SETTING) or ()]
