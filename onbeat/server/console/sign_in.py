"""Signing in with a one-time link or a key, and signing out."""

import re

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from onbeat.core.clock import SECOND
from onbeat.core.errors import Forbidden, Unauthorized
from onbeat.server.api.base import (
    CONSOLE_HEADER,
    authenticate,
    refuse_narrow,
    reply,
    session_cookie,
    session_tokens,
    system_of,
)
from onbeat.server.console.pages import HEADERS, View, render
from onbeat.server.keys import SESSION_MS, begin_session, end_session, key_holder
from onbeat.storage.transaction import Tx

# Browsers read `//host` and `/\host` as another host, and drop tabs and line breaks before they look.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


async def show(request: Request) -> Response:
    token, wanted = request.query_params.get("token"), request.query_params.get("next", "")
    destination = wanted if _OWN_PATH.fullmatch(wanted) else "/"
    onward = RedirectResponse(destination, 303, HEADERS)
    unspent: set[str | None] = request.app.state.sign_in_tokens
    if token in unspent and request.method == "GET":
        unspent.remove(token)
        return await _with_session(request, onward, None)
    try:
        await authenticate(request)
    except Unauthorized:
        return render(request, View("sign_in.html", {"destination": destination, "spent": token is not None}))
    return onward


async def with_key(request: Request) -> Response:
    """The key comes as for the API, in `Authorization`."""
    _refuse_other_sites(request)
    key = request.headers.get("authorization", "").removeprefix("Bearer").strip()
    if (holder := await system_of(request).database.read(lambda tx: key_holder(tx, key))) is None:
        raise Unauthorized("this key is unknown or was revoked; `onbeat key create` makes a new one")
    refuse_narrow(holder, "the console")
    return await _with_session(request, reply(), key)


async def sign_out(request: Request) -> Response:
    _refuse_other_sites(request)
    await authenticate(request)

    def end_all(tx: Tx) -> None:
        for token in session_tokens(request):
            end_session(tx, token)

    await system_of(request).database.write(end_all)
    response = reply()
    response.delete_cookie(session_cookie(request), httponly=True)
    return response


def _refuse_other_sites(request: Request) -> None:
    if CONSOLE_HEADER not in request.headers:
        raise Forbidden("sign in and out on the console's own pages")


async def _with_session(request: Request, response: Response, key: str | None) -> Response:
    token = await system_of(request).database.write(lambda tx: begin_session(tx, key))
    schemes = (request.scope["scheme"], request.headers.get("x-forwarded-proto"), request.headers.get("origin"))
    is_secure = any(scheme and scheme.startswith("https") for scheme in schemes)
    # Lax, so that the link in an alert opens its run. No GET changes anything.
    response.set_cookie(
        session_cookie(request), token, SESSION_MS // SECOND, secure=is_secure, httponly=True, samesite="lax"
    )
    return response
