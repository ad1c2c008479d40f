"""Finds the lines of logs that match a pattern. It runs in a process of its own, since a pattern may be very slow."""

import os
import re
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from onbeat.core.errors import Invalid
from onbeat.storage.compression import decompress

SECONDS_PER_CHUNK = 2.0
_LONGEST_LINE = 1 << 20  # a longer one is searched in pieces
_SHOWN = 2_000
_SPECIAL = frozenset(r"\.^$*+?{}[]|()")

Source = tuple[str, str, int, int]  # a run, a step, an item and an attempt
Place = tuple[int, int]  # when a chunk was written, and its serial
Chunk = tuple[Source, Place, int, bytes]  # with its position in the attempt's log


@dataclass
class Progress:
    """What one call leaves for the next."""

    unended: dict[Source, tuple[Place, str]] = field(default_factory=dict)  # lines whose end is in a later chunk
    ends: dict[Source, int] = field(default_factory=dict)  # how far each log has been read
    dropped: dict[Source, int] = field(default_factory=dict)  # characters that were not there to search


class Match(NamedTuple):
    source: Source
    at: Place
    text: str


def match_lines(
    pattern: str, chunks: Sequence[Chunk], progress: Progress, most: int, seconds: float
) -> tuple[list[Match], Progress]:
    """A run's chunks come together and in order. Call it with none at the end."""

    def give_up(*_details: object) -> None:
        raise Invalid(f"the pattern is too slow: it took {seconds:g} s on one piece of log; simplify it", field="grep")

    os.setpriority(os.PRIO_PROCESS, 0, max(5, os.getpriority(os.PRIO_PROCESS, 0)))
    signal.signal(signal.SIGVTALRM, give_up)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        return list(islice(_matches(_compiled(pattern), _whole_lines(chunks, progress), seconds), most)), progress
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise Invalid(f"the pattern is not a valid regular expression: {error}", field="grep") from None


def _whole_lines(chunks: Sequence[Chunk], progress: Progress) -> Iterator[Match]:
    """Each is several lines, without the last line break."""
    unended, ends = progress.unended, progress.ends

    def last_lines() -> list[Match]:
        return [Match(source, *unended.pop(source)) for source in list(unended)]

    for source, at, start, compressed in chunks:
        if unended and next(iter(unended))[0] != source[0]:
            yield from last_lines()
        text = decompress(compressed)
        if (dropped := start - ends.get(source, start)) > 0:
            progress.dropped[source] = progress.dropped.get(source, 0) + dropped
            if source in unended:  # what follows is not the rest of that line
                yield Match(source, *unended.pop(source))
        ends[source] = start + len(text)
        lines, line_break, rest = (unended.pop(source, (at, ""))[1] + text).rpartition("\n")
        if line_break:
            yield Match(source, at, lines)
        if len(rest) > _LONGEST_LINE:
            yield Match(source, at, rest)
            rest = rest[-_SHOWN:]
        if rest:
            unended[source] = at, rest
    if not chunks:
        ends.clear()
        yield from last_lines()


def _matches(pattern: re.Pattern[str], texts: Iterator[Match], seconds: float) -> Iterator[Match]:
    word = pattern.pattern if _SPECIAL.isdisjoint(pattern.pattern) else ""
    for source, at, text in texts:
        if word in text:
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            if "\r" in text:
                text = text.replace("\r\n", "\n").removesuffix("\r")
            for line in filter(pattern.search, text.split("\n")):
                yield Match(source, at, _around_match(pattern, line))


def _around_match(pattern: re.Pattern[str], line: str) -> str:
    if len(line) <= _SHOWN or not (match := pattern.search(line)):
        return line
    start = max(0, match.start() - _SHOWN // 4)
    return "…" * (start > 0) + line[start : start + _SHOWN] + "…" * (start + _SHOWN < len(line))
