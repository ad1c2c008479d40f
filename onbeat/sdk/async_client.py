"""`Client` for async applications. It has no methods of its own: each is `Client`'s, awaited."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from onbeat.sdk.async_transport import AsyncTransport, without_blocking
from onbeat.sdk.client import Client
from onbeat.sdk.client_parts import Runs, Schedules
from onbeat.sdk.resource import Resource

P = ParamSpec("P")
T = TypeVar("T")

_ON_A_THREAD = ("apply", "download", "export_to", "import_from")  # they also work on files
_END = object()


class _LoopClient(Client):
    transport_type = AsyncTransport


class _Awaited:
    """`on_loop` and `blocking` are the same part of two clients."""

    def __init__(self, on_loop: object, blocking: object) -> None:
        self._on_loop = on_loop
        self._blocking = blocking

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found, blocking = getattr(self._on_loop, name), getattr(self._blocking, name)
        if isinstance(found, Resource):
            return vars(self).setdefault(name, _Awaited(found, blocking))
        if not callable(found):
            return found

        async def call(*args: Any, **kwargs: Any) -> Any:
            if name in _ON_A_THREAD:
                return await asyncio.to_thread(blocking, *args, **kwargs)
            return await without_blocking(partial(found, *args, **kwargs))

        async def iterate(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            items: Iterator[Any] = found(*args, **kwargs)
            while (item := await without_blocking(partial(next, items, _END))) is not _END:
                yield item

        is_stream = str(found.__annotations__["return"]).startswith("Iterator[")
        return wraps(found)(iterate if is_stream else call)


if TYPE_CHECKING:
    # Python's types cannot say "every method, awaited", so those that applications use are listed.
    def _typed(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]: ...

    class _AwaitedRuns(_Awaited):
        start = _typed(Runs.start)
        start_many = _typed(Runs.start_many)
        get = _typed(Runs.get)
        wait = _typed(Runs.wait)
        cancel = _typed(Runs.cancel)
        list = _typed(Runs.list)

    class _AwaitedSchedules(_Awaited):
        create = _typed(Schedules.create)
        set = _typed(Schedules.set)
        get = _typed(Schedules.get)
        update = _typed(Schedules.update)
        delete = _typed(Schedules.delete)
        pause = _typed(Schedules.pause)
        resume = _typed(Schedules.resume)
        list = _typed(Schedules.list)


class AsyncClient(_Awaited):
    """Takes what `Client` takes. Methods that give iterators there give async iterators here."""

    runs: "_AwaitedRuns"
    schedules: "_AwaitedSchedules"

    def __init__(self, url: str | None = None, key: str | None = None, *, home: str | Path | None = None) -> None:
        self._clients = _LoopClient(url, key, home=home), Client(url, key, home=home)
        super().__init__(*self._clients)

    async def close(self) -> None:
        for client in self._clients:
            client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_details: object) -> None:
        await self.close()
