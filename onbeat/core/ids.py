"""Identifiers. Run ids sort by time, which keeps inserts at the end of every index."""

import secrets
from functools import lru_cache
from itertools import count

_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"
_PAIRS = [high + low for high in _DIGITS for low in _DIGITS]
_serial = count()


def random_id(prefix: str, length: int = 16) -> str:
    return id_from(prefix, secrets.token_bytes(length))


def id_from(prefix: str, source: bytes) -> str:
    return prefix + "-" + "".join(_DIGITS[byte & 31] for byte in source)


@lru_cache(maxsize=64)
def run_id_floor(at: int) -> str:
    """The prefix of every run id made for the time `at`."""
    return "run-" + "".join(_PAIRS[at >> shift & 1023] for shift in (40, 30, 20, 10, 0))


_process = random_id("", 10)[1:]


def new_run_id(at: int) -> str:
    """Within one process, later ids of the same millisecond sort later."""
    n = next(_serial)
    return f"{run_id_floor(at)}{_PAIRS[n >> 20 & 1023]}{_PAIRS[n >> 10 & 1023]}{_PAIRS[n & 1023]}{_process}"


def derived_run_id(at: int, owner_id: str) -> str:
    """The same id every time for one owner (made by `random_id`) and time."""
    return run_id_floor(at) + owner_id[-16:]


def run_id_time(run_id: str) -> int:
    """The inverse of `run_id_floor`. Raises ValueError for other text."""
    at = 0
    for digit in run_id[4:14]:
        at = at * 32 + _DIGITS.index(digit)
    return at
