"""`email.send`: a message through an SMTP server."""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from onbeat.core.text import storable
from onbeat.core.values import as_text
from onbeat.nodes.connector import ActionError, Connector

if TYPE_CHECKING:
    from email.headerregistry import Address
    from email.message import EmailMessage

_TIMEOUT_SECONDS = 30
_MOST_ATTACHED = 25 << 20  # bytes; mail servers take little more
_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_FILLED = {"type": "string", "minLength": 1}
_ADDRESSES = {"type": ["string", "array"], "items": _FILLED}
_CONTENT = {"type": ["string", "number", "boolean", "array", "object"]}

connector = Connector("email")


@connector.action(
    "send",
    {
        "type": "object",
        "required": ["host", "from", "to", "subject"],
        "properties": {
            "host": _FILLED,
            "port": {
                "type": ["integer", "string"],
                "minimum": 1,
                "maximum": 65535,
                "pattern": "^[0-9]{1,5}$",
            },
            "username": _FILLED,
            "password": _FILLED,
            "security": {"enum": list(_PORTS)},
            "from": _FILLED,
            "to": {**_ADDRESSES, "minLength": 1, "minItems": 1},
            "cc": _ADDRESSES,
            "subject": _CONTENT,
            "text": _CONTENT,
            "html": {"type": "string"},
            "attachments": {"type": ["string", "array"], "items": _FILLED},
        },
        "additionalProperties": False,
    },
    paths=["attachments"],
)
def send(config: dict[str, Any], will_retry: bool = False) -> dict[str, Any]:
    """While a recipient is refused, only the last attempt mails the others, so that nobody gets it twice."""
    import smtplib

    security = config.get("security", "tls" if as_text(config.get("port")) == "465" else "starttls")
    port = int(config.get("port", _PORTS[security]))
    if not 0 < port <= 65535:  # the schema checks only a number's range, and the resolver would wrap it round
        raise ActionError("`port` must be from 1 to 65535")
    if ("username" in config) != ("password" in config):
        raise ActionError("email.send needs both `username` and `password`, or neither")
    if "password" in config and security == "none":
        raise ActionError("a password is never sent in the clear; set `security` to starttls or tls")
    message = _message(config)
    _attach(message, config.get("attachments", []))
    server = f"{config['host']}:{port}"
    try:
        refused = _deliver(message, config, port, security, all_or_none=will_retry)
    except smtplib.SMTPRecipientsRefused as error:
        raise ActionError(f"{server} refused every recipient: {_refusals(error.recipients)}") from None
    except smtplib.SMTPResponseException as error:
        raise ActionError(f"{server} answered {_reply(error.smtp_code, error.smtp_error)}") from None
    except OSError as error:
        raise ActionError(f"cannot send through {server}: {error}") from None
    except UnicodeEncodeError:
        raise ActionError("`username` and `password` must be ASCII") from None
    if refused:
        raise ActionError(f"the message went to the other recipients, but {server} refused {_refusals(refused)}")
    return {"message_id": str(message["Message-ID"])}


def _message(config: dict[str, Any]) -> "EmailMessage":
    from email.message import EmailMessage
    from email.policy import SMTP
    from email.utils import formatdate, make_msgid

    message = EmailMessage(SMTP.clone(cte_type="7bit"))
    for key in ("from", "to", "cc"):
        if not (given := config.get(key)):
            continue
        try:
            message[key.title()] = given if isinstance(given, str) else ", ".join(given)
            addresses = message[key].addresses
        except (ValueError, IndexError, AttributeError):  # how the parser meets line breaks and stubs
            addresses = ()
        typed = "".join(given)
        if not addresses or not typed.isprintable() or not all(a.username and a.domain for a in addresses):
            raise ActionError(f"`{key}` must hold addresses, such as ops@example.com, on one line")
        if len(addresses) < typed.count("@") - sum(a.display_name.count("@") for a in addresses):
            raise ActionError(f"separate the addresses in `{key}` with commas")
        if not all(address.domain.isascii() for address in addresses):
            message.replace_header(key.title(), [_with_ascii_domain(address, key) for address in addresses])
    message["Subject"] = _one_line(as_text(config["subject"]))
    message["Date"] = formatdate(usegmt=True)
    message["Message-ID"] = make_msgid(domain=message["From"].addresses[0].domain)
    if "html" in config and "text" not in config:
        message.set_content(config["html"], subtype="html")
        return message
    message.set_content(as_text(config.get("text")))
    if "html" in config:
        message.add_alternative(config["html"], subtype="html")
    return message


def _attach(message: "EmailMessage", paths: list[str]) -> None:
    import mimetypes

    room = _MOST_ATTACHED
    for path in paths:
        if not os.path.isfile(path):
            raise ActionError(f"the attachment {path} is {'not a regular file' if os.path.exists(path) else 'missing'}")
        try:
            with open(path, "rb") as file:
                content = file.read(room + 1)
        except OSError as error:
            raise ActionError(f"cannot read the attachment {path}: {error.strerror}") from None
        if (room := room - len(content)) < 0:
            raise ActionError(f"the attachments exceed the limit of {_MOST_ATTACHED >> 20} MiB; send a link instead")
        kind, encoding = mimetypes.guess_type(path)
        # A `message/…` may not be encoded, and the type of `.csv.gz` is not that of its content.
        is_plain = kind and not encoding and not kind.startswith(("message/", "multipart/"))
        main, _, sub = (kind if kind and is_plain else "application/octet-stream").partition("/")
        name = _one_line(storable(os.path.basename(path)))
        message.add_attachment(content, maintype=main, subtype=sub, filename=name)


def _with_ascii_domain(address: "Address", key: str) -> "Address":
    """Every server takes punycode. Python's own codec follows older rules, by which ß would become ss."""
    from email.headerregistry import Address

    import idna

    try:
        return Address(address.display_name, address.username, idna.encode(address.domain, uts46=True).decode())
    except idna.IDNAError as error:
        raise ActionError(f"`{key}` holds a domain that is not valid: {error}") from None


def _one_line(text: str) -> str:
    """The library would decode `=?...?=`, which can hide a line break, so that is taken apart."""
    return " ".join(text.split()).replace("=?", "= ?")


def _deliver(
    message: "EmailMessage", config: dict[str, Any], port: int, security: str, *, all_or_none: bool
) -> dict[str, Any]:
    import smtplib
    import ssl

    # smtplib verifies no certificate unless it is given a context.
    verified = ssl.create_default_context()
    if security == "tls":
        client: smtplib.SMTP = smtplib.SMTP_SSL(config["host"], port, timeout=_TIMEOUT_SECONDS, context=verified)
    else:
        client = smtplib.SMTP(config["host"], port, timeout=_TIMEOUT_SECONDS)
    with closing(client):
        if security == "starttls":
            client.starttls(context=verified)
        if "password" in config:
            client.login(config["username"], config["password"])
        if all_or_none:
            client.rcpt = partial(_require_recipient, client.rcpt)  # type: ignore[method-assign]
        refused = client.send_message(message)
        with suppress(OSError):  # the message is accepted, and a retry would send it twice
            client.quit()
    return refused


def _require_recipient(offer: Callable[..., tuple[int, bytes]], address: str, *options: Any) -> tuple[int, bytes]:
    if (reply := offer(address, *options))[0] not in (250, 251):
        raise ActionError(f"the server refused {_refusals({address: reply})}, so nobody got the message yet")
    return reply


def _reply(code: int, text: bytes | str) -> str:
    return f"{code} " + " ".join((text.decode(errors="replace") if isinstance(text, bytes) else text).split())


def _refusals(refused: dict[str, tuple[int, bytes]]) -> str:
    return ", ".join(f"{address} ({_reply(*reply)})" for address, reply in refused.items())
