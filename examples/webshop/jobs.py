"""The shop's background jobs. The web application imports this file, and onbeat runs it."""

from datetime import date, timedelta
from decimal import Decimal
from uuid import UUID

from pydantic import BaseModel

from onbeat import App

app = App()


class Order(BaseModel):
    id: UUID
    customer: str
    prices: list[Decimal]


class Invoice(BaseModel):
    total: Decimal
    due: date


@app.signal(retries={"max": 5, "delay": "10s"}, concurrency={"group": "bill-${{ input.order.customer }}"})
def bill(order: Order, day: date) -> Invoice:
    return Invoice(total=sum(order.prices, Decimal(0)), due=day + timedelta(days=14))


@app.signal()
def remind(order: Order) -> str:
    return f"Dear {order.customer}, order {order.id} is not paid yet."  # a real job would send it


@app.signal(priority="low")
def send_digest(customer: str) -> str:
    return f"Good morning, {customer}."
