"""Errors meant for people: one or two lines with the cause and the fix."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


class OnbeatError(Exception):
    """`code` and `status` are what the HTTP API answers with.

    `field` is the part of the request at fault, where there is one, as the API spells it: `cron`, `input.days`.
    `runs` has the ids of runs that stand in its way.
    `causes` has a reason for each field of an input that is at fault, or for each user that a change would break.
    """

    code = "error"
    status = 400

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        field: str | None = None,
        runs: Sequence[str] = (),
        causes: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.field = field
        self.runs = list(runs)
        self.causes = dict(causes or {})
        if code is not None:
            self.code = code


class Invalid(OnbeatError):
    """The input is wrong whatever the state of the store."""

    code = "invalid"
    status = 422


class InvalidFile(Invalid):
    """A fault at a known place in a file."""

    def __init__(self, file: str, line: int | None, cause: str, *, field: str | None = None) -> None:
        super().__init__(f"{file}:{line}: {cause}" if line else f"{file}: {cause}", field=field)
        self.file = file
        self.line = line
        self.cause = cause

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.file, self.line, self.cause), self.__dict__


class TooLarge(Invalid):
    code = "too_large"
    status = 413


class NotFound(OnbeatError):
    code = "not_found"
    status = 404


class Conflict(OnbeatError):
    """The request is well formed, but what is stored or running forbids it."""

    code = "conflict"
    status = 409


class Unauthorized(OnbeatError):
    code = "unauthorized"
    status = 401


class Forbidden(OnbeatError):
    code = "forbidden"
    status = 403


class Unavailable(OnbeatError):
    """A store or server is away. Trying again later may work."""

    code = "unavailable"
    status = 503


class DataLost(Unavailable):
    """A store answers, but is no longer the one that held the data. Only an operator can mend that."""

    code = "data_lost"


class about:  # named as contextlib's are, and written out because every request passes several
    """A refusal inside is about this field of the request, unless it names its own. Also a decorator."""

    def __init__(self, field: str) -> None:
        self._field = field

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: object, _trace: object) -> None:
        if error and isinstance(error, (Invalid, NotFound, Conflict)):
            error.field = error.field or self._field

    def __call__(self, function: _Function) -> _Function:
        @wraps(function)
        def inside(*arguments: Any, **options: Any) -> Any:
            with self:
                return function(*arguments, **options)

        return cast(_Function, inside)
