"""An application, which the tests both import and apply."""

import os
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID

from onbeat import App

app = App()


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


@dataclass
class Line:
    price: Decimal
    size: Size = Size.SMALL
    parts: list["Line"] = field(default_factory=list)


@dataclass
class Receipt:
    order: UUID
    totals: dict[date, Decimal]
    sizes: set[Size]
    due: datetime


@app.signal
def bill(order: UUID, lines: list[Line], /, at: datetime, *, within: timedelta, cutoff: time | None = None) -> Receipt:
    total = sum(part.price for line in lines for part in (line, *line.parts))
    due = (at + within).replace(hour=cutoff.hour) if cutoff else at + within
    return Receipt(order, {at.date(): total}, {line.size for line in lines}, due)


@app.signal()
async def divide(number: int, by: int = 1) -> float:
    return number / by


@app.signal
def hand_on(number: int) -> str:
    return divide.enqueue(number, by=2).id


@app.signal(
    env={"REGION": "eu", "TOKEN": "${{ secrets.TOKEN }}"},
    concurrency={"group": "ship-${{ input.depot }}"},
    throttle={"limit": 3, "period": "1h"},
    retries={"max": 2, "delay": "10s", "backoff": 3},
    priority="low",
)
def ship(depot: str = "main", fails: bool = False) -> tuple[str, int]:
    assert not fails
    return os.environ["REGION"], len(os.environ["TOKEN"])
