"""Pages about calendars."""

from starlette.requests import Request

from onbeat.core.errors import Conflict
from onbeat.server.console import definitions
from onbeat.server.console.audit import recent_changes
from onbeat.server.console.pages import View


async def index(request: Request) -> View:
    return View("calendars.html", {"calendars": await definitions.listed(request, "calendar")})


async def detail(request: Request) -> View:
    calendar = await definitions.named(request, "calendar")
    changes = calendar["updatedAt"] and await recent_changes(request, subject="calendar", name=calendar["name"])
    return View("calendar.html", {"calendar": calendar, "changes": changes})


async def form(request: Request) -> View:
    calendar = await definitions.edited(request, "calendar")
    if calendar and not calendar["updatedAt"]:
        raise Conflict(f"calendar {calendar['name']} is built in; add one of your own that has it among its holidays")
    return View("calendar_form.html", {"stored": calendar})
