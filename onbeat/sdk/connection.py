"""One HTTP/1.1 connection. Python's own client takes several times as long to load, and to read a reply."""

import os
import select
from collections.abc import Iterator
from typing import Protocol

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

_READ_BYTES = 65_536


class CutShort(ConnectionError):
    pass


class Socket(Protocol):
    def fileno(self) -> int: ...
    def recv(self, size: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> None: ...
    def close(self) -> None: ...


class _Reply:
    """What the parser has found of the latest reply. It calls the methods."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.parser = HttpResponseParser(self)
        self.expect()

    def expect(self) -> None:
        self.status, self.reason = 0, b""
        self.is_complete = self.states_its_end = self.keeps_alive = False

    def on_status(self, reason: bytes) -> None:
        self.reason += reason

    def on_header(self, name: bytes, _value: bytes) -> None:
        if name.lower() in (b"content-length", b"transfer-encoding"):
            self.states_its_end = True

    def on_headers_complete(self) -> None:
        if self.is_complete:
            raise ValueError("a second reply to one request")
        self.status, self.keeps_alive = self.parser.get_status_code(), self.parser.should_keep_alive()

    def on_message_complete(self) -> None:
        if self.status < 200:  # the real one follows
            self.expect()
        else:
            self.is_complete = True


class Connection:
    """Every failure is an `OSError`, after which the connection is of no more use."""

    def __init__(self, connected: Socket) -> None:
        self._socket = connected
        self._process = os.getpid()
        self._readable = select.poll()
        self._readable.register(connected, select.POLLIN)
        self._reply = _Reply()
        self._reply.is_complete = self._reply.keeps_alive = True

    def is_usable(self) -> bool:
        """An idle connection that is readable has been closed by the server. After a fork it is still the parent's."""
        is_idle = self._reply.is_complete and self._reply.keeps_alive
        return is_idle and self._process == os.getpid() and not self._readable.poll(0)

    def ask(self, request: bytes) -> int:
        """The status of the reply."""
        self._reply.expect()
        self._socket.sendall(request)
        while self._reply.status < 200:
            self._receive()
        return self._reply.status

    @property
    def reason(self) -> str:
        return self._reply.reason.decode("latin-1")

    def body(self) -> bytes:
        while not self._reply.is_complete:
            self._receive()
        return self._take()

    def pieces(self) -> Iterator[bytes]:
        """The body, as it arrives."""
        while not self._reply.is_complete:
            yield self._take()
            self._receive()
        yield self._take()

    def lines(self) -> Iterator[bytes]:
        """The body's whole lines, as they arrive."""
        unfinished = bytearray()
        for piece in self.pieces():
            ended, newline, rest = piece.rpartition(b"\n")
            if newline:
                yield from (bytes(unfinished) + ended).split(b"\n")
                unfinished.clear()
            unfinished += rest

    def close(self) -> None:
        self._socket.close()

    def _take(self) -> bytes:
        received = b"".join(self._reply.pieces)
        self._reply.pieces.clear()
        return received

    def _receive(self) -> None:
        if data := self._socket.recv(_READ_BYTES):
            try:
                self._reply.parser.feed_data(data)
            except (HttpParserError, HttpParserUpgrade):
                raise ConnectionError("its answer is not valid HTTP") from None
        elif self._reply.status and not self._reply.states_its_end:
            self._reply.is_complete = True
        else:
            raise CutShort("the connection closed before the whole answer had arrived")
