"""`slack.post`: a message to an incoming webhook."""

import logging
import re
from functools import cache
from html import escape
from typing import TYPE_CHECKING, Any

from onbeat.core.values import as_text
from onbeat.nodes.connector import ActionError, Connector

if TYPE_CHECKING:
    from ssl import SSLContext

_TIMEOUT_SECONDS = 30
_ERROR_CODE = re.compile(r"[a-z_]{1,60}")

connector = Connector("slack")


@cache
def _tls() -> "SSLContext":
    import ssl

    logging.getLogger("httpx").setLevel(logging.WARNING)  # below that it logs each URL, and this one is a secret
    return ssl.create_default_context()  # the system's roots, as for `http` steps and mail; httpx brings its own


@connector.action(
    "post",
    {
        "type": "object",
        "required": ["webhook", "text"],
        "properties": {
            "webhook": {"type": "string", "pattern": "^https?://"},
            "text": {"type": ["string", "number", "boolean", "array", "object"], "minLength": 1},
        },
        "additionalProperties": False,
    },
)
async def post(config: dict[str, Any]) -> None:
    import httpx

    from onbeat.nodes.http.retry_after import seconds_to_wait

    # Slack reads &, < and > as markup: data that holds <!channel> would notify everyone.
    message = {"text": escape(as_text(config["text"]), quote=False)}
    try:
        async with httpx.AsyncClient(timeout=_TIMEOUT_SECONDS, verify=_tls()) as client:
            response = await client.post(config["webhook"].strip(), json=message)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ActionError(f"cannot reach Slack ({type(error).__name__}); check `webhook` and the network") from None
    if not response.is_success:
        # Only Slack's own short codes are shown, since an error page may repeat the webhook.
        code = f": {response.text}" if _ERROR_CODE.fullmatch(response.text) else ""
        raise ActionError(
            f"Slack refused the message with status {response.status_code}{code}",
            retry_after=seconds_to_wait(response.headers.get("retry-after")),
        )
