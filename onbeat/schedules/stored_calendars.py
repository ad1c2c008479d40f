"""The calendars that people have stored. A schedule keeps a copy of the one it uses."""

from sqlalchemy import select

from onbeat.schedules.cadence import Cadence
from onbeat.storage.memory import cached
from onbeat.storage.tables import calendars
from onbeat.storage.transaction import Tx

_PACKED = select(calendars.c.name, calendars.c.packed)


@cached
def stored_calendars(tx: Tx) -> dict[str, str]:
    """Each one's packed definition."""
    return {row.name: row.packed for row in tx.rows(_PACKED)}


def with_current_calendar(tx: Tx, cadence: Cadence) -> Cadence:
    return cadence.with_calendar_from(stored_calendars(tx)) if cadence.stored_calendar else cadence
