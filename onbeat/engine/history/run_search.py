"""Finds runs by the words that a list shows for them. No index helps with that, so a page looks only so far back."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, String, cast, func, literal, or_, select

from onbeat.core.values import to_json
from onbeat.engine.history.runs import SCHEDULE_TAG, visible_runs
from onbeat.storage.sql import among
from onbeat.storage.tables import runs
from onbeat.storage.transaction import Tx

RUNS_SEARCHED = 100_000
_c = runs.c
_VERSION = func.coalesce(literal("@") + cast(_c.version, String), "")
_SHOWN_TAGS = func.replace(_c.tags, literal(SCHEDULE_TAG) + func.coalesce(_c.schedule_id, ""), "")
_SHOWN_ERROR = func.substr(_c.error, 1, 300)


def oldest_searched(tx: Tx, before: str | None) -> str | None:
    """The id at which the search stops for this page, unless it reaches the first run."""
    earlier = [_c.id < before] if before else []
    query = select(_c.id).where(*earlier, *visible_runs(tx)).order_by(_c.id.desc())
    last = tx.scalars(query.offset(RUNS_SEARCHED - 1).limit(2))
    return last[0] if len(last) == 2 else None


def search_conditions(text: str, schedule_ids: Sequence[str], oldest: str | None) -> list[Any]:
    """An id is found only from its start, since most words occur in some id."""
    matches = [
        holds(_c.title.concat(_VERSION), text),
        holds(_SHOWN_TAGS, to_json(text)[1:-1]),
        holds(_SHOWN_ERROR, text),
        among(_c.schedule_id, "schedules").params(schedules=list(schedule_ids)),
    ]
    if text.startswith("run-"):
        matches.append(_c.id.startswith(text.removesuffix("…"), autoescape=True))
    return [or_(*matches), _c.id >= (oldest or "")]


def holds(column: Any, text: str) -> ColumnElement[bool]:
    """In any letter case, as far as the database can tell: SQLite knows only that of ASCII."""
    found: ColumnElement[bool] = column.icontains(text, autoescape=True)
    return found
