"""HTTP to an onbeat server, over TCP or its socket. The standard library's client starts fastest."""

import http.client
import json
import select
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, quote, urlencode, urlsplit

import msgspec

from onbeat.core import errors

_ERRORS: dict[int, type[errors.OnbeatError]] = {
    error.status: error
    for error in (
        *(errors.Invalid, errors.TooLarge, errors.NotFound, errors.Conflict),
        *(errors.Unauthorized, errors.Forbidden, errors.Unavailable),
    )
}
_TIMEOUT_SECONDS = 300


class _SocketConnection(http.client.HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("onbeat", timeout=_TIMEOUT_SECONDS)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self._path)


def segment(text: str) -> str:
    """`text` as one part of a path."""
    if text in ("", ".", ".."):
        raise errors.Invalid(f"{text!r} is not a name or an id")
    return quote(text, safe="", errors="replace")


class Transport:
    """Keeps one connection for each thread."""

    def __init__(self, url: str | None, key: str | None, socket_path: str | None) -> None:
        self.address = socket_path or url or ""
        self._url = urlsplit("") if socket_path else _split(url or "")
        self._socket_path = socket_path
        self._headers = {"Content-Type": "application/json"}
        self._local = threading.local()
        if key:
            if not (key.strip().isascii() and key.strip().isprintable()):
                raise errors.Invalid("the key holds characters that no onbeat key has")
            self._headers["Authorization"] = f"Bearer {key.strip()}"

    def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        headers: Mapping[str, str] | None = None,
        **query: Any,
    ) -> Any:
        connection = getattr(self._local, "connection", None)
        # An idle connection that is readable has been closed by the server.
        if connection is None or connection.sock is None or _is_readable(connection.sock):
            self.close()
            connection = self._local.connection = self._connection()
        try:
            data = self._send(connection, method, path, body, headers, query).read()
        except BaseException as error:
            self.close()
            raise self._explained(error) from None
        try:
            return msgspec.json.decode(data) if data else None
        except msgspec.DecodeError:
            raise errors.OnbeatError("the server's answer is not JSON; is this onbeat's address?") from None

    def events(self, path: str, **query: Any) -> Iterator[tuple[str, Any]]:
        """Server-sent events, as their name and data."""
        connection = self._connection()
        try:
            name = "message"
            for line in self._send(connection, "GET", path, None, {"Accept": "text/event-stream"}, query):
                if line.startswith(b"event: "):
                    name = line[7:].decode().strip()
                elif line.startswith(b"data: "):
                    yield name, msgspec.json.decode(line[6:])
                    name = "message"
        except (OSError, http.client.HTTPException) as error:
            raise self._explained(error) from None
        finally:
            connection.close()

    def is_reachable(self) -> bool:
        connection = self._connection()
        try:
            connection.connect()
        except OSError:
            connection.close()
            return False
        self.close()
        self._local.connection = connection
        return True

    def close(self) -> None:
        if connection := self._local.__dict__.pop("connection", None):
            connection.close()

    def _connection(self) -> http.client.HTTPConnection:
        if self._socket_path:
            return _SocketConnection(self._socket_path)
        kind = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        return kind(self._url.netloc.rpartition("@")[2], timeout=_TIMEOUT_SECONDS)

    def _send(
        self,
        connection: http.client.HTTPConnection,
        method: str,
        path: str,
        body: Any,
        headers: Mapping[str, str] | None,
        query: Mapping[str, Any],
    ) -> http.client.HTTPResponse:
        given = {name: value for name, value in query.items() if value is not None}
        target = f"{self._url.path.rstrip('/')}/api/v1{path}?{urlencode(given, doseq=True, errors='replace')}"
        data = None if body is None else _encode(body)
        connection.request(method, target, data, {**self._headers, **(headers or {})})
        response = connection.getresponse()
        if response.status >= 300:
            raise _refusal(response)
        return response

    def _explained(self, error: BaseException) -> BaseException:
        if not isinstance(error, OSError | http.client.HTTPException):
            return error
        if self._socket_path:
            return errors.Unavailable(f"no onbeat server answers at {self.address}; start one with `onbeat serve`")
        return errors.Unavailable(f"cannot reach the onbeat server at {self._url.hostname}: {error}")


def _split(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        is_plain = url.isprintable() and " " not in url.strip() and parts.path.isascii()
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            parts.hostname.encode("idna")
            return parts
    raise errors.Invalid("the server's URL must look like https://onbeat.example or http://host:4400")


def _encode(body: Any) -> bytes:
    try:  # msgspec alone would send NaN as null
        text = json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=msgspec.to_builtins)
        return text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise errors.Invalid(f"the request cannot be sent as JSON: {error}") from None


def _is_readable(connection: socket.socket) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(0))


def _refusal(response: http.client.HTTPResponse) -> errors.OnbeatError:
    kind = _ERRORS.get(response.status, errors.OnbeatError)
    try:
        answer = msgspec.json.decode(response.read())
        return kind(answer["message"], code=answer["error"], field=answer.get("field"))
    except (msgspec.DecodeError, KeyError, TypeError):
        return kind(f"the server answered {response.status} {response.reason}; is this onbeat's address?")
