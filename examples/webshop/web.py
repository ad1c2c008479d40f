"""A web shop. Its key can start and schedule the three jobs, and nothing else."""

from datetime import date
from uuid import UUID

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from jobs import Invoice, Order, app, bill, remind

from onbeat import OnbeatError

api = FastAPI()


@api.exception_handler(OnbeatError)
def refused(_request: Request, error: OnbeatError) -> JSONResponse:
    return JSONResponse({"detail": error.message}, error.status)


@api.put("/customers/{customer}")
async def save_customer(customer: str, timezone: str) -> dict[str, str | None]:
    """Each has one schedule, for eight in their own morning."""
    schedule = await app.async_client.schedules.set(
        f"digest/{customer}",
        kind="signal",
        target="send_digest",
        input={"customer": customer},
        cron="0 8 * * *",
        timezone=timezone,
    )
    return {"nextDigest": schedule["nextRunAt"]}


@api.delete("/customers/{customer}", status_code=204)
async def delete_customer(customer: str) -> None:
    await app.async_client.schedules.delete(f"digest/{customer}")


@api.post("/orders")
async def place_order(order: Order, day: date) -> Invoice:
    """An order that is sent twice is billed once."""
    job = await bill.options(idempotency_key=f"bill-{order.id}").enqueue_async(order, day)
    await remind.options(delay="3d", idempotency_key=f"remind-{order.id}", tags=[f"order:{order.id}"]).enqueue_async(
        order
    )
    return await job.result(timeout=30)


@api.post("/orders/{order_id}/payment", status_code=204)
def pay(order_id: UUID) -> None:
    for reminder in app.client.runs.list(tags=[f"order:{order_id}"], status="queued"):
        app.client.runs.cancel(reminder["id"])
