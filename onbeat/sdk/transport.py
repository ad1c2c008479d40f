"""HTTP to an onbeat server, over TCP or its socket."""

import json
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, quote, urlencode, urlsplit

import msgspec

from onbeat.core import errors
from onbeat.sdk.connection import Connection, CutShort, Socket

if TYPE_CHECKING:
    from ssl import SSLContext

_ERRORS: dict[int, type[errors.OnbeatError]] = {
    error.status: error
    for error in (
        *(errors.Invalid, errors.TooLarge, errors.NotFound, errors.Conflict),
        *(errors.Unauthorized, errors.Forbidden, errors.Unavailable),
    )
}
TIMEOUT_SECONDS = 300
# msgspec alone would send NaN as null.
_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=msgspec.to_builtins)


def segment(text: str) -> str:
    """`text` as one part of a path."""
    if text in ("", ".", ".."):
        raise errors.Invalid(f"{text!r} is not a name or an id")
    return quote(text, safe="", errors="replace")


class Transport:
    """Keeps its connections open. A call has one to itself, so any number of threads may share a transport."""

    def __init__(self, url: str | None, key: str | None, socket_path: str | None) -> None:
        self.address = socket_path or url or ""
        self._url = urlsplit("") if socket_path else _split(url or "")
        self._socket_path = socket_path
        self._root = f"{self._url.path.rstrip('/')}/api/v1"
        self._headers = f"Host: {_host(self._url)}\r\nContent-Type: application/json\r\nAccept-Encoding: identity\r\n"
        self._idle: list[Connection] = []
        if key:
            if not (key.strip().isascii() and key.strip().isprintable()):
                raise errors.Invalid("the key holds characters that no onbeat key has")
            self._headers += f"Authorization: Bearer {key.strip()}\r\n"

    def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        headers: Mapping[str, str] | None = None,
        **query: Any,
    ) -> Any:
        request = self._request(method, path, body, headers, query)
        connection = self._take_idle()
        try:
            connection = connection or self._connect()
            status, data = connection.ask(request), connection.body()
        except BaseException as error:
            if connection:
                connection.close()
            raise self._explained(error) from None
        self._idle.append(connection)
        if status >= 300:
            raise _refusal(status, connection.reason, data)
        try:
            return msgspec.json.decode(data) if data else None
        except msgspec.DecodeError:
            raise errors.OnbeatError("the server's answer is not JSON; is this onbeat's address?") from None

    def events(self, path: str, **query: Any) -> Iterator[tuple[str, Any]]:
        """Server-sent events, as their name and data."""
        name = "message"
        # The caller knows which event should come last.
        with self._stream(path, {"Accept": "text/event-stream"}, query) as connection, suppress(CutShort):
            for line in connection.lines():
                if line.startswith(b"event: "):
                    name = line[7:].decode().strip()
                elif line.startswith(b"data: "):
                    if name == "error":
                        raise _refusal(msgspec.json.decode(line[6:])["status"], "", line[6:])
                    yield name, msgspec.json.decode(line[6:])
                    name = "message"

    def content(self, path: str, **query: Any) -> Iterator[bytes]:
        with self._stream(path, None, query) as connection:
            try:
                yield from filter(None, connection.pieces())
            except CutShort:
                raise errors.Unavailable("the download broke off; the server's log may say why") from None

    @contextmanager
    def _stream(self, path: str, headers: Mapping[str, str] | None, query: Mapping[str, Any]) -> Iterator[Connection]:
        request = self._request("GET", path, None, headers, query)
        try:
            with closing(self._connect()) as connection:
                if (status := connection.ask(request)) >= 300:
                    raise _refusal(status, connection.reason, connection.body())
                yield connection
        except OSError as error:
            raise self._explained(error) from None

    def is_reachable(self) -> bool:
        try:
            self._idle.append(self._connect())
        except OSError:
            return False
        return True

    def close(self) -> None:
        while connection := self._take_idle():
            connection.close()

    def _take_idle(self) -> Connection | None:
        with suppress(IndexError):
            while not (connection := self._idle.pop()).is_usable():
                connection.close()
            return connection
        return None

    def _connect(self) -> Connection:
        return Connection(self._socket())

    def _socket(self) -> Socket:
        return self._blocking_socket()

    def _blocking_socket(self) -> socket.socket:
        if self._socket_path:
            with socket.socket(socket.AF_UNIX) as local:
                local.settimeout(TIMEOUT_SECONDS)
                # A home too deep for a socket address holds a link to it, which each server makes anew.
                local.connect(os.path.realpath(self._socket_path))
                return local.dup()
        is_secure = self._url.scheme == "https"
        place = self._url.hostname, self._url.port or (443 if is_secure else 80)
        remote = socket.create_connection(place, TIMEOUT_SECONDS)
        remote.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._tls.wrap_socket(remote, server_hostname=self._url.hostname) if is_secure else remote

    @cached_property
    def _tls(self) -> "SSLContext":
        import ssl

        return ssl.create_default_context()

    def _request(
        self, method: str, path: str, body: Any, headers: Mapping[str, str] | None, query: Mapping[str, Any]
    ) -> bytes:
        """`path` and `headers` are escaped already."""
        if given := {name: value for name, value in query.items() if value is not None}:
            path += f"?{urlencode(given, doseq=True, errors='replace')}"
        head = f"{method} {self._root}{path} HTTP/1.1\r\n{self._headers}"
        if headers:
            head += "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        data = b"" if body is None else _encode(body)
        if method != "GET":
            head += f"Content-Length: {len(data)}\r\n"
        return b"%b\r\n%b" % (head.encode("ascii"), data)

    def _explained(self, error: BaseException) -> BaseException:
        if not isinstance(error, OSError):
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


def _host(url: SplitResult) -> str:
    name = url.hostname.encode("idna").decode() if url.hostname else "onbeat"
    return (f"[{name.partition('%')[0]}]" if ":" in name else name) + (f":{url.port}" if url.port else "")


def _encode(body: Any) -> bytes:
    try:
        return _JSON.encode(body).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise errors.Invalid(f"the request cannot be sent as JSON: {error}") from None


def _refusal(status: int, reason: str, data: bytes) -> errors.OnbeatError:
    kind = _ERRORS.get(status, errors.OnbeatError)
    try:
        answer = msgspec.json.decode(data)
        details = {key: answer[key] for key in ("field", "runs", "causes") if key in answer}
        return kind(answer["message"], code=answer["error"], **details)
    except (msgspec.DecodeError, KeyError, TypeError):
        return kind(f"the server answered {status} {reason}; is this onbeat's address?")
