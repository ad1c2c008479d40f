"""Hides secret values in text, in the spellings that programs commonly give them."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any
from urllib.parse import quote, quote_plus

from onbeat.core.values import to_json

MASK = "********"
_TELLING_PART = 8  # a line or field of a secret that is at least this long is hidden by itself too
_TELLING_END = 16  # in an error, so is a start or an end of one that is at least this long
_LONGEST_ERROR = 4_000


def storable(text: str) -> str:
    """No database takes every character: PostgreSQL refuses NUL, and all refuse lone surrogates."""
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {spelling for secret in secrets for part in _parts(secret) for spelling in _spellings(part)}
        self._spellings = sorted(spellings - {""}, key=len, reverse=True)
        self._in_text = _any_of(self._spellings)
        self._in_json = _any_of([to_json(spelling)[1:-1] for spelling in self._spellings])

    def mask(self, text: str) -> str:
        return self._in_text.sub(MASK, text) if self._in_text else text

    def mask_error(self, error: str) -> str:
        """An error as it is stored. Whoever worded it may have shortened a secret that it quotes."""
        error = self.mask(error)[:_LONGEST_ERROR]
        for spelling in self._spellings:
            if len(spelling) > _TELLING_END:
                error = _mask_starts(error, spelling)
                error = _mask_starts(error[::-1], spelling[::-1])[::-1]
        return storable(error)

    def occurs_in_json(self, document: str) -> bool:
        return bool(self._in_json and self._in_json.search(document))

    def mask_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.mask(key): self.mask_value(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.mask_value(member) for member in value]
        if value is None or isinstance(value, bool):
            return value
        masked = self.mask(str(value))
        return value if masked == str(value) else masked

    def mask_stream(self, text: str) -> tuple[str, str]:
        """The part that is safe to show, masked, and the end that may be the start of a secret."""
        if self._in_text is None:
            return text, ""
        cut = min(_partial_start(text, spelling) for spelling in self._spellings)
        for match in self._in_text.finditer(text) if cut < len(text) else ():
            if match.start() < cut < match.end():
                cut = match.start()
        return self.mask(text[:cut]), text[cut:]


def _mask_starts(text: str, spelling: str) -> str:
    end = 0
    while (start := text.find(spelling[:_TELLING_END], end)) != -1:
        length = sum(takewhile(bool, map(str.__eq__, text[start:], spelling)))
        text, end = text[:start] + MASK + text[start + length :], start + len(MASK)
    return text


def _partial_start(text: str, spelling: str) -> int:
    start = text.find(spelling[0], max(0, len(text) - len(spelling) + 1))
    while start != -1 and not spelling.startswith(text[start:]):
        start = text.find(spelling[0], start + 1)
    return len(text) if start == -1 else start


def _any_of(texts: list[str]) -> re.Pattern[str] | None:
    return re.compile("|".join(map(re.escape, texts))) if texts else None


def _parts(secret: str) -> Iterator[str]:
    yield secret
    yield secret.strip()
    pieces = [line.strip() for line in secret.splitlines()]
    with suppress(ValueError, AttributeError, RecursionError):
        pieces += [field for field in json.loads(secret).values() if isinstance(field, str)]
    yield from (piece for piece in pieces if len(piece) >= _TELLING_PART)


def _spellings(text: str) -> Iterator[str]:
    escaped = json.dumps(text)[1:-1]
    yield from (text, escaped, escaped.replace("/", "\\/"), to_json(text)[1:-1], repr(text)[1:-1])
    yield repr(text.encode())[2:-1]
    for encoded in (quote(text, safe=""), quote(text), quote_plus(text), quote(text, safe="/?:@!$'()*,")):
        yield encoded
        yield re.sub("%[0-9A-F]{2}", lambda code: code[0].lower(), encoded)
    if len(text) >= _TELLING_PART:
        yield b64encode(text.encode()).decode().rstrip("=")
