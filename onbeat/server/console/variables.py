"""Pages about vars."""

from starlette.requests import Request

from onbeat.server.console import definitions
from onbeat.server.console.audit import recent_changes
from onbeat.server.console.pages import View


async def index(request: Request) -> View:
    found = await definitions.listed(request, "var")
    return View("vars.html", {"vars": found, "changes": await recent_changes(request, subject="var")})


async def form(request: Request) -> View:
    return View("var_form.html", {"stored": await definitions.edited(request, "var")})
