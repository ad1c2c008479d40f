"""Lets what is about to arrive share the next pass, since a pass itself costs as much as several requests do.

Callers that are answered together tend to ask again together, and steps that start together to end together. Left
alone they split into two crowds, each with passes of its own, and the two threads contend for the interpreter.
"""

import asyncio
import time
from collections.abc import Callable

_LONGEST_SECONDS = 0.005
_FEWEST = 3
_QUIET_ROUNDS = 5  # of the event loop; it takes three to send an answer and take in the next request


async def gather(arrived: Callable[[], int], expected: int) -> None:
    """Nobody is waited for: it ends as soon as the event loop takes in nothing new."""
    until, quiet = time.monotonic() + _LONGEST_SECONDS, 0
    while expected >= _FEWEST and (count := arrived()) < expected:
        await asyncio.sleep(0)
        quiet = quiet + 1 if arrived() == count else 0
        if quiet == _QUIET_ROUNDS or time.monotonic() > until:
            return
