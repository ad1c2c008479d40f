"""The proxy that tests and benchmarks put before a database."""

import socket
import threading
from urllib.parse import urlsplit

from tests.support.delay_proxy import delayed


def connection_to(address):
    url = urlsplit(address)
    return socket.create_connection((url.hostname, url.port), timeout=30)


def answer_once(listener, reply):
    with listener, listener.accept()[0] as connection:
        connection.sendall(reply)


def test_the_proxy_outlives_a_restart_and_a_client_that_does_not_read():
    listener = socket.create_server(("127.0.0.1", 0))
    place, large = listener.getsockname(), bytes(range(256)) * 80_000
    with delayed(f"mysql://me:p%40ss@127.0.0.1:{place[1]}/jobs?a=b", 1) as address, connection_to(address) as slow:
        assert address.startswith("mysql://me:p%40ss@127.0.0.1:") and address.endswith("/jobs?a=b")
        answer_once(listener, large)
        with connection_to(address) as refused:
            assert refused.recv(1) == b""
        threading.Thread(target=answer_once, args=[socket.create_server(place), b"back"], daemon=True).start()
        with connection_to(address) as later:
            assert later.makefile("rb").read() == b"back"
        assert slow.makefile("rb").read() == large
