"""Writes a download to a file, which takes its name only when it is whole."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from onbeat.core.errors import Invalid
from onbeat.core.ids import random_id


def write_download(parts: Iterator[bytes], name: str, to: str | Path, mode: int) -> Path:
    """`to` is a folder if one is there, or if it ends with a slash."""
    path = Path(to)
    if path.is_dir() or str(to).endswith(os.sep):
        if name == ".." or Path(name).name != name:
            raise Invalid(f"{name!r} is not the name of a file")
        path /= name
    first = next(parts, b"")  # a refusal comes before anything is made
    is_device = path.exists() and not path.is_file()
    draft = path if is_device else path.with_name(f".{random_id('onbeat')}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "wb", opener=lambda file, flags: os.open(file, flags, mode)) as file:
                file.writelines(chain([first], parts))
            if not is_device:
                draft.replace(path)
        finally:
            if not is_device:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise Invalid(f"cannot write {path}: {error.strerror}") from None
    return path
