"""The form for a new or an edited schedule."""

import secrets
from contextlib import suppress
from typing import Any

from starlette.requests import Request

from onbeat.api.requests import CadencePreviewRequest, ScheduleRequest
from onbeat.api.settings import TIMINGS
from onbeat.core.clock import to_datetime
from onbeat.core.errors import Invalid
from onbeat.core.times import parse_time
from onbeat.core.zones import load_zone
from onbeat.schedules.commands import id_for_key, refuse_if_file_defined
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.api.base import caller, require, system_of
from onbeat.server.console.choices import SUGGESTED, body_choices, names_under
from onbeat.server.console.pages import View, api
from onbeat.storage.transaction import Tx


async def new(request: Request) -> View:
    require(caller(request), "admin", "adding a schedule")
    return await _form(request, None, {})


async def edit(request: Request) -> View:
    require(caller(request), "admin", "editing a schedule")
    schedule = await api(request, f"/schedules/{request.path_params['schedule']}")

    def stored_scope(tx: Tx) -> str | None:
        found = Schedules.of(tx).find(schedule["id"])
        refuse_if_file_defined(found, "edit")
        return found.settings.scope

    bounds = {field: _as_typed(schedule[field], schedule["timezone"], field == "until") for field in ("from", "until")}
    # The record has the scope in effect; the form must tell a default from a choice.
    scope = await system_of(request).read(stored_scope)
    return await _form(request, schedule, schedule | bounds | {"overlapScope": scope})


def _as_typed(stored: str | None, zone: str | None, is_end: bool) -> str | None:
    """The shortest text that means this time in `zone`."""
    if stored is None:
        return None
    at = parse_time(stored)
    exact = to_datetime(at).astimezone(load_zone(zone or "UTC")).isoformat(" ", "milliseconds")
    shorter = (exact[: len(shape)] for shape in ("YYYY-MM-DD", "YYYY-MM-DD HH:MM", "YYYY-MM-DD HH:MM:SS"))
    with suppress(Invalid):  # at the very edge of the years that are allowed
        return next((text for text in shorter if parse_time(text, zone, is_end=is_end) == at), exact)
    return stored


async def _form(request: Request, schedule: dict[str, Any] | None, shown: dict[str, Any]) -> View:
    def named(tx: Tx) -> list[str]:
        return [each.label for each in Schedules.of(tx).page(Filter(named=True), None, SUGGESTED)]

    body, key = await body_choices(request, schedule), secrets.token_urlsafe()
    schedules = await system_of(request).read(named)
    for_script = {
        "schedule": schedule,
        "schemas": body["schemas"],
        "key": key,
        "idOfKey": id_for_key(key),
        "timings": [timing.field for timing in TIMINGS],
        "previewed": list(CadencePreviewRequest.__annotations__),
        "settable": [field for field in ScheduleRequest.__annotations__ if field != "enabled"],
    }
    choices = {
        "afterRun": sorted({*body["workflows"], *schedules} - {shown.get("name")}),
        "calendar": await names_under(request, "/calendars"),
        "webhookSecret": await names_under(request, "/secrets"),
    }
    values = {"schedule": schedule, "old": shown, "for_script": for_script, "choices": choices}
    return View("schedule_form.html", values | body)
