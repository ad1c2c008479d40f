"""Errors meant for people: one or two lines with the cause and the fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class OnbeatError(Exception):
    """`code` and `status` are what the HTTP API answers with.

    `field` is the part of the request at fault, where there is one, as the API spells it: `cron`, `input.days`.
    """

    code = "error"
    status = 400

    def __init__(self, message: str, *, code: str | None = None, field: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.field = field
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


@contextmanager
def about(field: str) -> Iterator[None]:
    """A refusal inside is about this field of the request, unless it names its own."""
    try:
        yield
    except (Invalid, NotFound, Conflict) as error:
        error.field = error.field or field
        raise
