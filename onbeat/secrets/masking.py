"""Hides secret values in text, in the spellings that programs commonly give them."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any
from urllib.parse import quote, quote_plus

from onbeat.core.allowance import check_allowance
from onbeat.core.text import storable
from onbeat.core.values import to_json
from onbeat.secrets.parts import is_plain_address, parts_of

MASK = "********"
_TELLING_END = 16  # in an error, so is a start or an end of one that is at least this long
_REST_OF_WORD = re.compile(r"""^[^\s'"…]+""")
_LONGEST_ERROR = 4_000
_ESCAPE_LAYERS = 3  # such as the repr of JSON that holds JSON
_BASE64_LINES = (64, 76)  # as `openssl` and `base64` wrap it
_TELLING_LINE = 8
_SHORTEST_IN_BASE64 = 4


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        # Text is searched for a few clues, and for the many spellings only when their clue is there.
        self._by_clue: dict[str, set[str]] = {}
        self._telling_in_part: set[str] = set()
        for part in {part for secret in secrets for part in parts_of(secret) if part}:
            spellings = set(_spellings(part))
            for clue, spelling in _with_clues(spellings):
                self._by_clue.setdefault(clue, set()).add(spelling)
            # An address starts as every other on its host does. What follows the host is a part of its own.
            if not is_plain_address(part):
                self._telling_in_part |= spellings
        self._spellings = _longest_first(set().union(*self._by_clue.values()))
        self._in_json = {spelling: to_json(spelling)[1:-1] for spelling in self._spellings}
        self._with_character: dict[str, list[str]] = {}
        for spelling in self._spellings:
            for character in set(spelling):
                self._with_character.setdefault(character, []).append(spelling)

    def _suspects(self, text: str) -> list[str]:
        return [spelling for clue in self._by_clue if clue in text for spelling in self._by_clue[clue]]

    def _pattern_for(self, text: str) -> re.Pattern[str] | None:
        found = [spelling for spelling in self._suspects(text) if spelling in text] if self._by_clue else None
        return re.compile("|".join(map(re.escape, _longest_first(found)))) if found else None

    def mask(self, text: str) -> str:
        pattern = self._pattern_for(text)
        return pattern.sub(MASK, text) if pattern else text

    def mask_error(self, error: str) -> str:
        """An error as it is stored. Whoever worded it may have shortened a secret that it quotes."""
        error = self.mask(error)[:_LONGEST_ERROR]
        for spelling in self._spellings:
            if len(spelling) > _TELLING_END and spelling in self._telling_in_part:
                error = _mask_starts(error, spelling)
                error = _mask_starts(error[::-1], spelling[::-1])[::-1]
        return storable(error)

    def occurs_in_json(self, document: str) -> bool:
        return any(self._in_json[spelling] in document for spelling in self._suspects(document))

    def mask_value(self, value: Any) -> Any:
        check_allowance()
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
        if not self._spellings:
            return text, ""
        unfinished = self._with_character.get(text[-1:], ())
        cut = min((_partial_start(text, spelling) for spelling in unfinished), default=len(text))
        pattern = self._pattern_for(text)
        if pattern is None:
            return text[:cut], text[cut:]
        for match in pattern.finditer(text) if cut < len(text) else ():
            if match.start() < cut < match.end():
                cut = match.start()
        return pattern.sub(MASK, text[:cut]), text[cut:]


def _mask_starts(text: str, spelling: str) -> str:
    """To the end of the word. Else whoever gets their input quoted could try out a secret letter by letter."""
    end = 0
    while (start := text.find(spelling[:_TELLING_END], end)) != -1:
        length = sum(takewhile(bool, map(str.__eq__, text[start:], spelling)))
        after = _REST_OF_WORD.sub("", text[start + length :])
        text, end = text[:start] + MASK + after, start + len(MASK)
    return text


def _partial_start(text: str, spelling: str) -> int:
    start = text.find(spelling[0], max(0, len(text) - len(spelling) + 1))
    while start != -1 and not spelling.startswith(text[start:]):
        start = text.find(spelling[0], start + 1)
    return len(text) if start == -1 else start


def _longest_first(texts: Iterable[str]) -> list[str]:
    return sorted(texts, key=len, reverse=True)


def _with_clues(spellings: set[str]) -> Iterator[tuple[str, str]]:
    """A clue is a piece of a spelling that JSON leaves as it is. Spellings share one where they can."""
    clues: list[str] = []
    for spelling in sorted(spellings, key=lambda spelling: (len(spelling), spelling)):
        clue = next((clue for clue in clues if clue in spelling), None)
        if clue is None:
            clue = max(re.findall("[A-Za-z0-9]+", spelling), key=len, default="")
            clues.append(clue)
        yield clue, spelling


def _spellings(text: str) -> Iterator[str]:
    escaped = {text}
    for _ in range(_ESCAPE_LAYERS):
        escaped |= {again for spelling in escaped for again in _escapes(spelling)}
    yield from escaped
    for encoded in (quote(text, safe=""), quote(text), quote_plus(text), quote(text, safe="/?:@!$'()*,")):
        yield encoded
        yield re.sub("%[0-9A-F]{2}", lambda code: code[0].lower(), encoded)
    if len(text) >= _SHORTEST_IN_BASE64:
        yield from _in_base64(text.encode())
        with suppress(UnicodeEncodeError):
            yield from _in_base64(text.encode("latin-1"))  # as in a Basic header


def _escapes(text: str) -> Iterator[str]:
    escaped = json.dumps(text)[1:-1]
    yield from (escaped, escaped.replace("/", "\\/"), to_json(text)[1:-1])
    yield from (repr(text)[1:-1], repr(text.encode())[2:-1])
    # Python escapes ' only in a text that also holds ", which may be outside the secret.
    yield from (repr(text + '"')[1:-2], repr(text.encode() + b'"')[2:-2])


def _in_base64(data: bytes) -> Iterator[str]:
    """By itself, and at each alignment in a longer text, less the characters that it shares with its neighbours."""
    yield b64encode(data).decode().rstrip("=")
    for before, first in enumerate((0, 2, 3)):
        yield b64encode(bytes(before) + data).decode()[first : (before + len(data)) * 8 // 6]
    alone = b64encode(data).decode()[: len(data) * 8 // 6]
    for width in _BASE64_LINES if len(alone) > min(_BASE64_LINES) else ():
        lines = (alone[start : start + width] for start in range(0, len(alone), width))
        yield from (line for line in lines if len(line) >= _TELLING_LINE)
