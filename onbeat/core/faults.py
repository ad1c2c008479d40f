"""Lets one reading of a file find all its faults, where it usually stops at the first."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from onbeat.core.errors import InvalidFile

MOST_FAULTS = 100


class _Current(threading.local):
    found: list[InvalidFile] | None = None


_current = _Current()


@contextmanager
def all_faults() -> Iterator[list[InvalidFile]]:
    """Gathers each `InvalidFile` inside, once. If there is one, what was read is incomplete and must not be kept."""
    found: list[InvalidFile] = []
    _current.found = found
    try:
        yield found
    except InvalidFile as error:
        _gather(error)
    finally:
        _current.found = None


def report(error: InvalidFile) -> None:
    """Raises it, unless faults are being gathered."""
    if not _gather(error):
        raise error


def _gather(error: InvalidFile) -> bool:
    found = _current.found
    if found is None or len(found) == MOST_FAULTS:
        return False
    if all(error.message != earlier.message for earlier in found):
        found.append(error)
    return True


class _OnItsOwn:
    """Around a part of a file that the rest can be checked without. A class, since each step passes several."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: object, _trace: object) -> bool:
        return isinstance(error, InvalidFile) and _gather(error)


on_its_own = _OnItsOwn()
