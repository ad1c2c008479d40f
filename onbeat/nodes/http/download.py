"""Streams a response's body to a file, which takes its name only when it is whole."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

import aiohttp

from onbeat.core.errors import OnbeatError, TooLarge
from onbeat.core.ids import random_id
from onbeat.core.limits import MAX_FILE_BYTES
from onbeat.nodes.process_registry import ProcessRegistry

_BYTES_PER_WRITE = 1 << 20


async def save_body(
    response: aiohttp.ClientResponse, path: str, processes: ProcessRegistry, on_data: Callable[[], None]
) -> int:
    """Returns its size."""
    if path.endswith("/") or (os.path.exists(path) and not os.path.isfile(path)):
        raise OnbeatError(f"`save_to` must name a file, and {path} is not one")
    _check_size(response.content_length or 0)
    draft, size, unwritten = Path(path).with_name(f".{random_id('onbeat')}"), 0, bytearray()
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        with processes.temporary_file(draft), open(draft, "xb") as file:
            while chunk := await response.content.readany():
                on_data()
                _check_size(size := size + len(chunk))
                unwritten += chunk
                if len(unwritten) >= _BYTES_PER_WRITE:
                    await asyncio.to_thread(file.write, unwritten)
                    unwritten = bytearray()
            file.write(unwritten)
            file.flush()
            await asyncio.to_thread(os.fsync, file.fileno())
            await asyncio.to_thread(draft.replace, path)
    except (aiohttp.ClientError, TimeoutError):
        raise
    except OSError as error:
        raise OnbeatError(f"cannot write {path}: {error.strerror}") from None
    return size


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise TooLarge(f"the body is larger than the limit of {MAX_FILE_BYTES >> 30} GiB for `save_to`")
