"""`notify.send`: a message to any service that Apprise reaches."""

import logging
import re
from typing import Any
from urllib.parse import unquote

from onbeat.core.extras import require_extra
from onbeat.core.values import as_text
from onbeat.nodes.connector import ActionError, Connector

_TIMEOUT_SECONDS = 30
_ANY_TEXT = ["string", "number", "boolean", "array", "object"]
_URL_PART = re.compile(r"[^\s/:@?&=,#]{4,}")

connector = Connector("notify")


@connector.action(
    "send",
    {
        "type": "object",
        "required": ["url", "text"],
        "properties": {
            "url": {"type": "string", "pattern": "://"},
            "title": {"type": [*_ANY_TEXT, "null"]},
            "text": {"type": _ANY_TEXT, "minLength": 1},
        },
        "additionalProperties": False,
    },
)
def send(config: dict[str, Any]) -> None:
    require_extra("notify", "apprise")
    import apprise

    logging.getLogger("apprise").propagate = False  # it may log parts of the URL, which is a secret
    url, title = config["url"].strip(), config.get("title")
    services = apprise.Apprise()
    if not services.add(url):
        raise ActionError("Apprise cannot use `url`; try it with `apprise --dry-run -vv -b test URL`")
    result = services.notify(
        as_text(config["text"]),
        "" if title is None else as_text(title),
        body_format=apprise.NotifyFormat.TEXT,  # so that it is escaped for services that take markup
        timeout=_TIMEOUT_SECONDS,
    )
    if not result:
        causes = [entry.message for entry in result.logs()] or [result.status.name.lower()]
        raise ActionError(f"the message was not delivered: {_without_parts_of(url, causes[0])}")


def _without_parts_of(url: str, message: str) -> str:
    """Tokens can be anywhere in such a URL, and a service's answer may repeat them."""
    parts = {*_URL_PART.findall(url), *_URL_PART.findall(unquote(url))} - {url.partition("://")[0]}
    for part in sorted(parts, key=len, reverse=True):
        message = message.replace(part, "***")
    return message
