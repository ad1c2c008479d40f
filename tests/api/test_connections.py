"""HTTP as other programs speak it to the server, and as proxies speak it to the client."""

import errno
import gc
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from onbeat import Client
from onbeat.core.errors import NotFound, Unavailable
from onbeat.server.config import Config
from onbeat.server.embedded import Embedded
from tests.api.served import SHELL, refusal

OK = b'HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n{"a":1}'
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunks(*pieces):
    return b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)


@contextmanager
def answering(*connections, tls=None):
    """Its port, and the requests that it has read. Each connection gets its own list of replies, and is then closed."""
    heard = []

    def serve():
        for replies in connections:
            accepted = listener.accept()[0]
            # The client may hang up on what it does not like.
            with suppress(OSError), tls.wrap_socket(accepted, server_side=True) if tls else accepted as connection:
                for reply in replies:
                    heard.append(connection.recv(65_536))
                    for start in range(0, len(reply), 3):
                        connection.sendall(reply[start : start + 3])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1], heard


@pytest.mark.parametrize(
    "connections",
    [
        [[CHUNKED + chunks(b'{"a"', b":1}") + b"0\r\nTrailer: x\r\n\r\n", OK]],
        [[b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK, OK]],
        [[b'HTTP/1.0 200 OK\r\n\r\n{"a":1}'], [OK]],
        [[OK.replace(b"OK", b"OK\r\nConnection: close")], [OK]],
    ],
    ids=["chunked", "interim", "until closed", "closing"],
)
def test_the_client_reads_every_form_of_reply(connections):
    with answering(*connections) as (port, heard), Client(f"http://me@127.0.0.1:{port}/jobs/", "k") as client:
        assert [client.status(), client.runs.cancel("a b")] == [{"a": 1}] * 2
    assert heard[0].startswith(b"GET /jobs/api/v1/status HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n" % port)
    assert heard[1].startswith(b"POST /jobs/api/v1/runs/a%20b/cancel ") and b"Content-Length: 0\r\n" in heard[1]


@pytest.mark.parametrize("reply", [b"", OK[:20], OK[:-1], CHUNKED + chunks(b"{}"), b"SSH-2.0\r\n"])
def test_a_broken_reply_is_an_error_and_the_next_call_starts_afresh(reply):
    with answering([reply], [OK]) as (port, _), Client(f"http://127.0.0.1:{port}") as client:
        with pytest.raises(Unavailable, match="cannot reach"):
            client.status()
        assert client.status() == {"a": 1}


def test_events_are_whole_however_they_are_cut_up():
    stream = CHUNKED + chunks(b'data: {"text":"\xc3', b'\xa9"}\n\nevent: st', b'ep\r\ndata: {"id":1}\r\n\r\ndata: {"te')
    refused = b'HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n{"error":"not_found","message":"no run"}'
    with answering([stream], [refused]) as (port, _), Client(f"http://127.0.0.1:{port}") as client:
        events = client.runs.follow("run")
        assert [next(events), next(events)] == [("log", {"text": "é"}), ("step", {"id": 1})]
        with pytest.raises(Unavailable, match="before the run ended"):
            next(events)
        with pytest.raises(NotFound, match="no run"):
            next(client.runs.follow("run"))


def test_tls_needs_a_trusted_certificate_for_that_name(tmp_path, monkeypatch):
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=localhost")
    span = datetime(2000, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *span)
    certificate = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False).sign(key, None)
    pem, file = serialization.Encoding.PEM, tmp_path / "both.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + secret)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    with answering([], [], [OK, OK], tls=tls) as (port, _):
        with pytest.raises(Unavailable, match=r"self.signed"):
            Client(f"https://localhost:{port}").status()
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
        with pytest.raises(Unavailable, match="mismatch"):
            Client(f"https://127.0.0.1:{port}").status()
        with Client(f"https://localhost:{port}") as client:
            assert client.status() == client.status() == {"a": 1}


FORKING = """
import os, sys, onbeat
client = onbeat.Client(*sys.argv[1:3])
client.status()
child = os.fork()
mine = sys.argv[3 if child else 4]
assert all(client.runs.get(mine)["id"] == mine for _ in range(50))
assert not child or os.wait()[1] == 0 and client.status()
"""


def test_after_a_fork_each_process_gets_its_own_answers(api):
    ids = [api.client.runs.start(**SHELL)["id"] for _ in range(2)]
    subprocess.run([sys.executable, "-c", FORKING, api.url, api.key, *ids], check=True, timeout=60)


def test_an_offer_to_upgrade_is_ignored_and_the_body_is_kept(api):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    for content in (json.dumps(SHELL), iter([json.dumps(SHELL).encode()])):
        assert api.http.post("/runs", content=content, headers=offer).status_code == 201


def test_a_repeated_query_parameter_counts_each_time_or_is_refused(api):
    both, _ = (api.client.runs.start(**SHELL, tags=tags)["id"] for tags in (["a", "b"], ["b"]))
    assert [run["id"] for run in api.http.get("/runs?tag=a&tag=b&status=&status=queued").json()["items"]] == [both]
    for address, name in (("/runs?status=failed&status=queued", "status"), ("/schedules?tag=a&tag=b", "tag")):
        response = api.http.get(address)
        assert (refusal(response), response.json()["field"]) == ((422, "invalid"), name)
        assert "more than once" in response.json()["message"]


def test_followers_that_hang_up_leave_nothing_in_the_log(api, caplog):
    run = api.client.runs.start(**SHELL)["id"]
    request = f"GET /api/v1/runs/{run}/logs?follow=true HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {api.key}\r\n\r\n"
    for _ in range(30):
        with socket.create_connection(("127.0.0.1", api.port), timeout=30) as connection:
            connection.sendall(request.encode())
            assert connection.recv(12) == b"HTTP/1.1 200"
    api.rig.settle()
    api.stop_listening()
    gc.collect()
    assert caplog.text == ""


@pytest.mark.parametrize("writable", ["temporary", "home"])
def test_a_command_needs_only_one_writable_folder_for_its_socket(writable, tmp_path_factory, monkeypatch):
    folders = {name: tmp_path_factory.mktemp(name[0]).resolve() for name in ("temporary", "home")}
    if len(str(folders["home"])) > 70:
        pytest.skip("the tests' own folder is too deep for a socket")
    make_folder = os.mkdir

    def on_a_read_only_root(path, *arguments, **options):
        if not any(Path(path).is_relative_to(folders[name]) for name in (writable, "home")):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        make_folder(path, *arguments, **options)

    monkeypatch.setenv("TMPDIR", str(folders["temporary"]))
    monkeypatch.setattr(os, "mkdir", on_a_read_only_root)
    with Embedded(Config(home=folders["home"], work="none", ticking=False)) as embedded:
        assert embedded.client.runs.list() == []
        assert Path(embedded.client.transport.address).parents[1] == folders[writable]
    assert not list(folders[writable].glob("onbeat-*"))
