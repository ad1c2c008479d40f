"""A TCP proxy, in a process of its own, that puts a local database a given round trip away.

Requests pass at once and replies wait for the whole round trip. Clients reach each other only through the database, so
they cannot tell that from half each way, and it takes one timer instead of two.
"""

import math
import os
import select
import selectors
import socket
import subprocess
import sys
import time
from collections import deque
from contextlib import contextmanager
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"postgresql": 5432, "postgres": 5432, "mysql": 3306, "mariadb": 3306}
_PASSING_SECONDS = 0.000_05  # what the proxy adds with no wait at all, as measured on Linux
# Timers fire late. They are set early by the median of that, which is followed in small steps.
_STEP_SECONDS, _MOST_EARLY_SECONDS = 0.000_01, 0.000_25


@contextmanager
def delayed(address, milliseconds):
    """The address of the same database, with that much added to every round trip."""
    with counted(address, milliseconds) as (through_proxy, _):
        yield through_proxy


@contextmanager
def counted(address, milliseconds=0):
    """Such an address, and a function that gives the number of round trips since it was last called."""
    url = urlsplit(address)
    port = url.port or _DEFAULT_PORTS[url.scheme.partition("+")[0]]
    argv = [sys.executable, "-I", "-S", __file__, url.hostname, str(port), str(milliseconds)]
    # It ends when its input closes, so it cannot outlive this process. Ctrl-C must not end it before its clients.
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as proxy:

        def round_trips():
            os.write(proxy.stdin.fileno(), b"?")
            return int(proxy.stdout.readline())

        try:
            user, at, _ = url.netloc.rpartition("@")
            yield url._replace(netloc=f"{user}{at}127.0.0.1:{int(proxy.stdout.readline())}").geturl(), round_trips
        finally:
            proxy.kill()


class _End:
    """One of a connection's two sockets. No write blocks, so a frozen client stalls nobody else."""

    def __init__(self, selector, sock, on_data):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setblocking(False)
        self._selector, self._sock, self._on_data = selector, sock, on_data
        self._unsent, self._is_ending, self._is_closed = bytearray(), False, False
        selector.register(sock, selectors.EVENT_READ, self._ready)

    def send(self, data):
        """No data means that the other end has closed."""
        if self._is_closed:
            return
        was_waiting = bool(self._unsent)
        self._unsent += data
        self._is_ending = not data
        if not was_waiting:
            self._flush()
            if self._unsent:
                self._selector.modify(self._sock, selectors.EVENT_READ | selectors.EVENT_WRITE, self._ready)

    def _flush(self):
        try:
            del self._unsent[: self._sock.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # reading finds the end, after whatever came before it
        if self._is_ending and not self._unsent:
            self._close()

    def _ready(self, events):
        if events & selectors.EVENT_WRITE and not self._is_closed:
            self._flush()
            if not (self._unsent or self._is_closed):
                self._selector.modify(self._sock, selectors.EVENT_READ, self._ready)
        if events & selectors.EVENT_READ and not self._is_closed:
            try:
                data = self._sock.recv(120_000)  # any more, and malloc would map memory for each read
            except BlockingIOError:
                return
            except OSError:
                data = b""
            self._on_data(data)
            if not data:
                self._close()

    def _close(self):
        self._is_closed = True
        self._unsent.clear()
        self._selector.unregister(self._sock)
        self._sock.close()


def _serve(database, seconds):
    selector, replies = selectors.DefaultSelector(), deque()
    listener = socket.create_server(("127.0.0.1", 0), backlog=512)
    round_trips = 0

    def accept(_events):
        accepted, _ = listener.accept()
        try:
            onward = socket.create_connection(database, timeout=5)
        except OSError:  # it may be restarting
            accepted.close()
            return
        is_asking = False

        def ask(data):
            nonlocal round_trips, is_asking
            round_trips += not is_asking
            is_asking = True
            server.send(data)

        def reply(data):
            nonlocal is_asking
            is_asking = False
            replies.append((time.monotonic() + seconds, client, data))

        server, client = _End(selector, onward, reply), _End(selector, accepted, ask)

    def tell_count(_events):
        nonlocal round_trips
        if not os.read(sys.stdin.fileno(), 1):
            sys.exit()
        print(round_trips, flush=True)
        round_trips = 0

    selector.register(listener, selectors.EVENT_READ, accept)
    selector.register(sys.stdin, selectors.EVENT_READ, tell_count)
    print(listener.getsockname()[1], flush=True)
    early = 0
    while True:
        # The selector's own timeout is in whole milliseconds, but select's is in microseconds.
        if not replies or select.select([selector], [], [], max(0, replies[0][0] - early - time.monotonic()))[0]:
            for key, events in selector.select(0 if replies else None):
                key.data(events)
        while replies and (lateness := time.monotonic() - replies[0][0]) >= -early:
            early = min(_MOST_EARLY_SECONDS, max(0, early + math.copysign(_STEP_SECONDS, lateness)))
            _, client, data = replies.popleft()
            client.send(data)


if __name__ == "__main__":
    _serve((sys.argv[1], int(sys.argv[2])), float(sys.argv[3]) / 1000 - _PASSING_SECONDS)
