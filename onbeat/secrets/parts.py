"""The pieces of a secret that programs take out of it and print alone."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

_TELLING_PART = 8  # a shorter line, field or path is too likely to be ordinary text
_TELLING_PASSWORD = 4
_PASSWORD_NAME = re.compile(r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|key|sig(?:nature)?)$", re.IGNORECASE)
_LOGIN = re.compile(r"://([^\s:/@]*)(?::([^\s/]*))?@")
# In a query, a connection string or an env file.
_SETTING = re.compile(r"""(?<![\w-])([\w-]++) *= *(?:"([^"]*)"|'([^']*)'|([^\s&;]+))""")
_PLAIN_ADDRESS = re.compile(r"(https?://[^\s/?#@]+)([/?][^\s#]*)?(?:#\S*)?", re.IGNORECASE)


def is_plain_address(text: str) -> bool:
    """Whether it is a web address with no user or password."""
    return bool(_PLAIN_ADDRESS.fullmatch(text.strip()))


def parts_of(secret: str) -> Iterator[str]:
    yield secret
    yield secret.strip()
    pieces = [("", line.strip()) for line in secret.splitlines()] + list(_fields(secret))
    for name, text in pieces:
        if len(text) >= (_TELLING_PASSWORD if _PASSWORD_NAME.search(name) else _TELLING_PART):
            yield text
        yield from (password for password in _passwords(text) if len(password) >= _TELLING_PASSWORD)
        if address := _PLAIN_ADDRESS.fullmatch(text):
            origin, target = address[1], address[2] or ""
            path = target.partition("?")[0]
            yield from (part for part in (target, path) if len(part) >= _TELLING_PART)
            if path.strip("/"):
                yield origin + path  # as an error shows it


def _fields(secret: str) -> Iterator[tuple[str, str]]:
    """The texts at any depth of JSON, each with the key that it is under."""
    pending: list[tuple[str, object]] = []
    with suppress(ValueError, RecursionError):
        pending.append(("", json.loads(secret)))
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            pending.extend(value.items())
        elif isinstance(value, list):
            pending.extend((name, member) for member in value)
        elif isinstance(value, str) or (type(value) is int and _PASSWORD_NAME.search(name)):
            yield name, str(value)


def _passwords(text: str) -> Iterator[str]:
    found = ["".join(values) for name, *values in _SETTING.findall(text) if _PASSWORD_NAME.search(name)]
    for user, password in _LOGIN.findall(text):
        # A web address with a user alone carries a token there.
        found.append(password or (user if text.startswith("http") and len(user) >= _TELLING_PART else ""))
    for password in found:
        if password.lower() not in ("true", "false"):  # as in bypass=true
            yield from (password, unquote(password))
