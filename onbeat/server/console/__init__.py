"""The web console. Nothing but this file is loaded until the first page is asked for."""

import secrets

from starlette.applications import Starlette
from starlette.types import Receive, Scope, Send


def mount(app: Starlette) -> None:
    """Give the console every path that the API does not have."""
    app.state.sign_in_tokens = set()
    not_found = app.router.default

    async def console(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"].startswith("/api/"):
            return await not_found(scope, receive, send)
        from onbeat.server.console.site import router

        return await router(scope, receive, send)

    app.router.default = console


def sign_in_link(app: Starlette, base_url: str) -> str:
    """A link that signs its first visitor in as the home's owner. It dies with this process."""
    token = secrets.token_urlsafe(32)
    app.state.sign_in_tokens.add(token)
    return f"{base_url.rstrip('/')}/sign-in?token={token}"
