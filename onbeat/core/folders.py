"""Folders as the system's calls take them: to lock one, or to make its entries durable."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def opened_folder(path: str | os.PathLike[str]) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync_folder(path: str | os.PathLike[str]) -> None:
    with opened_folder(path) as descriptor:
        os.fsync(descriptor)
