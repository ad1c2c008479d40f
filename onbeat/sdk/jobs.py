"""Starting a signal from an application, and following its run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypedDict, TypeVar, Unpack

from onbeat.core.durations import format_duration
from onbeat.core.errors import Invalid, OnbeatError
from onbeat.core.names import did_you_mean
from onbeat.sdk.client import Client
from onbeat.sdk.signature import Signature

if TYPE_CHECKING:
    from onbeat.api.records import Priority, RunDetail
    from onbeat.sdk.async_client import AsyncClient

P = ParamSpec("P")
Result = TypeVar("Result", covariant=True)
Returned = TypeVar("Returned", covariant=True)  # by a plain call: the result, or a coroutine for it


class JobFailed(OnbeatError):
    """The run ended without a result. `code` is its status, and `runs` has its id."""


class Options(TypedDict, total=False):
    at: datetime | str | None
    delay: timedelta | str | None
    idempotency_key: str | None
    priority: Priority | None
    tags: Sequence[str] | None


class _Handle(Generic[Result]):
    def __init__(self, run_id: str, signature: Signature) -> None:
        self.id = run_id
        self._signature = signature

    def __repr__(self) -> str:
        return f"<job {self._signature.name} {self.id}>"

    def _result_of(self, run: RunDetail) -> Result:
        status, label = run["status"], f"{self._signature.name} ({self.id})"
        if not run["finishedAt"]:
            raise TimeoutError(f"{label} is still {status}")
        if status != "succeeded":
            raise JobFailed(f"{label} ended as {status}: {run['error']}", code=status, runs=[self.id])
        result: Result = self._signature.result_of(run["output"])
        return result


class Job(_Handle[Result]):
    """One run of a signal."""

    def result(self, timeout: float | None = None) -> Result:
        """Raises `JobFailed`, or `TimeoutError` after `timeout` seconds while the run goes on."""
        return self._result_of(shared_client().runs.wait(self.id, timeout))

    def cancel(self) -> None:
        shared_client().runs.cancel(self.id)


class AsyncJob(_Handle[Result]):
    async def result(self, timeout: float | None = None) -> Result:
        return self._result_of(await shared_async_client().runs.wait(self.id, timeout))

    async def cancel(self) -> None:
        await shared_async_client().runs.cancel(self.id)


class Enqueuer(Generic[P, Result]):
    """A signal with options for its runs."""

    def __init__(self, signature: Signature, fields: dict[str, Any]) -> None:
        self._signature = signature
        self._fields = fields

    def options(self, **options: Unpack[Options]) -> Enqueuer[P, Result]:
        return Enqueuer(self._signature, self._fields | {name: _field(name, value) for name, value in options.items()})

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[Result]:
        return Job(shared_client().runs.start(**self._request(args, kwargs))["id"], self._signature)

    async def enqueue_async(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncJob[Result]:
        run = await shared_async_client().runs.start(**self._request(args, kwargs))
        return AsyncJob(run["id"], self._signature)

    def _request(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        signature = self._signature
        return {"kind": "signal", "target": signature.name, "input": signature.input_of(args, kwargs), **self._fields}


class SignalFunction(Protocol[P, Returned, Result]):
    """What `@app.signal` gives back: the same function, with three more attributes."""

    __name__: str

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Returned: ...
    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[Result]: ...
    async def enqueue_async(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncJob[Result]: ...
    def options(self, **options: Unpack[Options]) -> Enqueuer[P, Result]: ...


def _field(name: str, value: Any) -> Any:
    if name not in Options.__annotations__:
        raise Invalid(f"unknown option {name!r}.{did_you_mean(name, Options.__annotations__)}", field=name)
    if name == "at" and isinstance(value, datetime):
        if value.utcoffset() is None:
            raise Invalid("`at` has no time zone; give it one, as in datetime.now(UTC)", field=name)
        return value.isoformat()
    if name == "delay" and isinstance(value, timedelta):
        return format_duration(max(round(value.total_seconds() * 1000), 0))
    if name == "idempotency_key" and value is not None and not (value and isinstance(value, str)):
        raise Invalid("`idempotency_key` must be text, and not empty", field=name)
    return value


def _destination() -> tuple[str | None, ...]:
    return tuple(map(os.environ.get, ("ONBEAT_KEY", "ONBEAT_URL", "ONBEAT_HOME")))


@lru_cache(maxsize=2)
def _client_for(kind: type, destination: tuple[str | None, ...]) -> Any:
    return kind(key=destination[0])  # an application that was given a key is held to it on the socket too


def shared_client() -> Client:
    """For the server that the environment names now."""
    client: Client = _client_for(Client, _destination())
    return client


def shared_async_client() -> AsyncClient:
    from onbeat.sdk.async_client import AsyncClient

    client: AsyncClient = _client_for(AsyncClient, _destination())
    return client
