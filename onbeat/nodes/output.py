"""Turning what a step wrote into log text, errors and outputs of a bounded size."""

import codecs
import re
from typing import Any

import msgspec

from onbeat.core.errors import Invalid
from onbeat.core.limits import MAX_BYTES, MAX_NESTING
from onbeat.core.text import storable
from onbeat.core.values import checked_json, from_json

READ_SIZE = 64 * 1024
NOT_JSON = object()

_LONGEST_ERROR = 1_000
_Decoder = codecs.getincrementaldecoder("utf-8")


class LogDecoder:
    """Keeps a letter whole when its bytes arrive apart."""

    def __init__(self) -> None:
        self._decoder = _Decoder("replace")

    def decode(self, data: bytes, *, final: bool = False) -> str:
        return self._decoder.decode(data, final).replace("\0", "\ufffd")


def brief(text: str) -> str:
    """Text short enough for an error. It is cut between words, as half a secret would escape the mask."""
    if len(text) > _LONGEST_ERROR:
        text = re.sub(r"^\S*", "", text[_LONGEST_ERROR::-1])[::-1] + "…"
    return storable(text)


def last_line(tail: bytes, *, is_whole: bool) -> str:
    text = tail.decode(errors="replace")
    lines = (text if is_whole else re.sub(r"^\S*", "…", text)).strip().splitlines()
    return brief(lines[-1].strip()) if lines else ""


def parsed(text: str) -> Any:
    """The value that `text` spells as JSON, or NOT_JSON."""
    try:
        return from_json(text.removeprefix("\ufeff"))
    except (msgspec.DecodeError, RecursionError):
        return NOT_JSON


def fits(output: dict[str, Any], source_length: int) -> bool:
    """Whether `output`, made from text of the given length, is within the limits on values."""
    if source_length < MAX_NESTING:
        return True
    try:
        checked_json(output, "the output")
    except Invalid:
        return False
    return True


def too_long(what: str, advice: str) -> str:
    return f"{what} was cut off: a step's output is limited to {MAX_BYTES >> 20} MiB and {MAX_NESTING} levels. {advice}"
