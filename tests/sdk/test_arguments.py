"""What travels between `enqueue` and the function, with no engine in between."""

import json
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import IntEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple, NewType, Optional, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr

from onbeat import App
from onbeat.core.errors import Invalid
from onbeat.workflows.inputs import check_input
from tests.sdk.shop_jobs import Line, Size, divide

DAY = date(2030, 1, 2)


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    number: int = Field(alias="orderNumber", gt=0)
    day: date = DAY
    total: Decimal = Decimal("1.10")
    replaces: Optional["Order"] = None


class Login(BaseModel):
    password: SecretStr


class Level(IntEnum):
    LOW = 1


class Stay(NamedTuple):
    start: date
    nights: int


class Visit(TypedDict):
    day: date


@dataclass
class Wired:
    connection: socket.socket


def signal_taking(annotation):
    def job(value):
        return value

    job.__annotations__ = {"value": annotation}
    app = App()
    app.signal(job)
    return job, app.signals["job"].signature


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Order, Order(orderNumber=1, replaces=Order(orderNumber=2, total=Decimal("1E+3")))),
        (list[Order] | None, [Order(orderNumber=1)]),
        (dict[int, Level], {1: Level.LOW}),
        (dict[UUID, frozenset[date]], {UUID(int=1): frozenset({DAY})}),
        (tuple[date, Decimal, Path], (DAY, Decimal("-0.10"), Path("/a"))),
        (Sequence[Stay], [Stay(DAY, 2)]),
        (Visit, {"day": DAY}),
        (date | datetime, datetime(2030, 1, 2, 3)),
        (float | int, 1),
        (Literal[Size.SMALL, True], Size.SMALL),
        (NewType("Day", date), DAY),
        (Any, {"a": [1, None, "${{ x }}"]}),
    ],
)
def test_an_argument_passes_the_schema_and_arrives_as_it_was(annotation, value):
    _, signature = signal_taking(annotation)
    sent = check_input(signature.input_schema(), json.loads(json.dumps(signature.input_of((value,), {}))))
    assert repr(signature.bind({}, sent)()) == repr(value)


def test_a_time_in_the_repeated_hour_keeps_its_instant():
    moment = datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1)
    _, signature = signal_taking(datetime)
    assert signature.bind({}, signature.input_of((moment,), {}))().timestamp() == moment.timestamp()


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (date, "soon", "input.value must be a date"),
        (date, datetime(2030, 1, 2, 3), "must be a date"),
        (int, True, "of type integer"),
        (int | None, 1.5, "of type integer, or must be of type null"),
        (list[Line], [Line("much")], "input.value.0.price must be a decimal"),
        (Line, {"prise": 1}, "Did you mean 'price'"),
        (Size, "xl", "one of"),
        (Order, {"orderNumber": 0}, "input.value.orderNumber is not valid"),
        (Login, Login(password="lost on the way"), "would not arrive as it is"),
        (dict, {"day": DAY}, "would not arrive as it is"),
        (dict, {1: 1}, "would not arrive as it is"),
        (str, DAY, "would not arrive as it is"),
        (Any, object(), "cannot travel as JSON"),
        (Any, float("nan"), "cannot be sent as JSON"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_sent(annotation, value, cause):
    with pytest.raises(Invalid, match=cause):
        signal_taking(annotation)[0].enqueue(value)


def test_bad_calls_and_options_are_refused():
    for attempt, cause in [
        (divide.enqueue, "missing a required argument"),
        (lambda: divide.enqueue(1, bye=2), "'bye'"),
        (lambda: divide.options(dealy="1s"), "Did you mean 'delay'"),
        (lambda: divide.options(at=datetime(2030, 1, 1)), "no time zone"),
        (lambda: divide.options(idempotency_key=""), "not empty"),
    ]:
        with pytest.raises(Invalid, match=cause):
            attempt()


@pytest.mark.parametrize("annotation", [bytes, Callable[[], int], list[socket.socket], Wired])
def test_an_annotation_that_cannot_work_is_refused_unless_it_has_a_default(annotation):
    with pytest.raises(Invalid, match="the parameter 'value' of job cannot travel as JSON"):
        signal_taking(annotation)[1].input_schema()
    job, signature = signal_taking(annotation)
    job.__defaults__ = ("its own",)
    assert signature.bind({}, check_input(signature.input_schema(), {}))() == "its own"
