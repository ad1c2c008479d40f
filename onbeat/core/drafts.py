"""Writes a file so that nobody ever finds a part of it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def private_draft(path: Path) -> Iterator[Path]:
    """A file that only its owner can read, and that takes the name `path` once it is whole."""
    with tempfile.TemporaryDirectory(prefix=".onbeat-", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
