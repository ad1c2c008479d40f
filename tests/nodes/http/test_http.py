import gzip
import socket
import threading
import time
import tracemalloc
from email.utils import formatdate

import pytest

from onbeat.core.cut_off import CUT_OFF
from onbeat.nodes.http import node as http

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("headers", "content", "body"),
    [
        (JSON, b'{"a": 1}', {"a": 1}),
        (JSON, b"not json", "not json"),
        ({}, b"[1]", [1]),
        ({"Content-Type": "text/plain"}, b"1.10", "1.10"),
        ({"Content-Type": "text/plain; charset=latin-1"}, b"\xe9", "é"),
        ({"Content-Type": "text/plain; charset=nonsense"}, "é".encode(), "é"),
        ({"Content-Encoding": "gzip"}, gzip.compress(b"packed", mtime=0), "packed"),
    ],
)
def test_the_output(rig, serve, headers, content, body):
    output = rig.run("http", {"url": serve((201, {"X-Id": 7, **headers}, content)).url}).output
    assert (output["status"], output["headers"]["x-id"], output["body"]) == (201, "7", body)


def test_the_request_is_sent_as_written(rig, serve):
    server = serve()
    config = {
        "url": server.url + "/a%2Fb/%2E%2E/é x?k=%26%7E#part",
        "query": {"q": "a&b %", "n": [1, True], "absent": None},
        "headers": {"X-Count": 5},
        "json": {"é": None},
    }
    assert rig.run("http", config).output["status"] == 200
    rig.run("http", {"url": server.url, "method": "put", "body": "a=1", "headers": {"content-type": "x/y"}})
    first, second = server.requests
    assert first.path == "/a%2Fb/%2E%2E/%C3%A9%20x?k=%26%7E&q=a%26b%20%25&n=1&n=true"
    assert (first.method, first.headers["X-Count"], first.body.decode()) == ("POST", "5", '{"é":null}')
    assert first.headers["Content-Type"] == "application/json"
    assert (second.method, second.headers.get_all("Content-Type"), second.body) == ("PUT", ["x/y"], b"a=1")


@pytest.mark.parametrize(
    ("config", "error"),
    [
        ({"url": None}, "`url` must be text, but it is null"),
        ({"url": "no-scheme"}, "must start with http"),
        ({"url": "http://127.0.0.1:port"}, "host or port"),
        ({"headers": {"X": "a\r\nInjected: 1"}}, "line break"),
        ({"headers": {"X: y": "a"}}, "name of a header"),
        ({"headers": [1]}, "`headers` must be a map"),
        ({"method": "GET /x"}, "one word"),
        ({"json": 1, "body": "x"}, "not both"),
        ({"expect_status": "ok"}, "`expect_status` must be"),
    ],
)
def test_bad_config_sends_nothing(rig, serve, config, error):
    server = serve()
    assert error in rig.run("http", {"url": server.url, **config}).error
    assert not server.requests


def test_statuses(rig, serve):
    url = serve((404, {}, b"no such order")).url
    failed = rig.run("http", {"url": url + "/orders?token"})
    assert failed.error == f"GET {url}/orders answered 404 Not Found: no such order"
    assert failed.answers[0].output["status"] == 404
    assert rig.run("http", {"url": url, "expect_status": [200, 404]}).output["status"] == 404
    assert "200 OK, not 201" in rig.run("http", {"url": serve().url, "expect_status": 201}).error


def test_retry_after(rig, serve):
    def wait(header):
        return rig.run("http", {"url": serve((429, {"Retry-After": header}, b"")).url}).answers[0].retry_after_ms

    assert [wait(header) for header in ("7", "soon", formatdate(0), "9" * 400)] == [7000, None, 0, 86_400_000]
    assert 3_000_000 < wait(formatdate(time.time() + 3600, usegmt=True)) <= 3_600_000


def test_a_long_or_bloating_body_is_cut_off_in_bounded_memory(rig, serve):
    long = rig.run("http", {"url": serve((200, {}, b"x" * 2_000_000)).url}).output
    bomb = serve((200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(100_000_000))))
    tracemalloc.start()
    bloating = rig.run("http", {"url": bomb.url}).output
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20_000_000
    for output in (long, bloating):
        assert "body" not in output
        assert "cut off" in output[CUT_OFF]["body"]


def test_credentials_follow_redirects_only_within_an_origin(rig, serve):
    elsewhere = serve()
    hops = {"/": (307, {"Location": "/next"}, b""), "/next": (303, {"Location": elsewhere.url}, b"")}
    origin = serve(lambda request: hops[request.path])
    headers = {"Authorization": "secret", "X-Api-Key": "secret", "Accept": "x/y"}
    assert rig.run("http", {"url": origin.url, "headers": headers, "body": "data"}).output["body"] == "ok"
    near, far = origin.requests[1], elsewhere.requests[0]
    assert (near.method, near.body, near.headers["Authorization"]) == ("POST", b"data", "secret")
    assert (far.method, far.body, far.headers["Accept"]) == ("GET", b"", "x/y")
    assert "secret" not in str(far.headers)


def test_endless_and_expected_redirects(rig, serve):
    url = serve((302, {"Location": "/"}, b"")).url
    assert "more than 10 redirects" in rig.run("http", {"url": url}).error
    assert rig.run("http", {"url": url, "expect_status": 302}).output["headers"]["location"] == "/"


def test_cookies_are_not_kept(rig, serve):
    server = serve((200, {"Set-Cookie": "session=1"}, b""))
    for _ in range(2):
        rig.run("http", {"url": f"http://localhost:{server.server_port}"})
    assert "Cookie" not in server.requests[1].headers


def test_proxies_come_from_the_environment(rig, serve, monkeypatch):
    proxy, behind, exempt = serve((200, {}, b"proxied")), serve(), serve()
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", f"127.0.0.1:{exempt.server_port}")
    assert [rig.run("http", {"url": each.url}).output["body"] for each in (behind, exempt)] == [
        "proxied",
        "ok",
    ]


def test_silence_a_stop_and_a_closed_port(rig, serve, monkeypatch):
    monkeypatch.setattr(http, "DEFAULT_TIMEOUT_SECONDS", 0.05)
    release = threading.Event()
    url = serve(lambda _: release.wait()).url
    patient = rig.start(rig.step("http", {"url": url}, timeout_ms=600_000))
    assert "timed out" in rig.run("http", {"url": url}).error
    rig.stop(patient)
    assert rig.wait(patient).error == "stopped"
    release.set()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://user:secret@127.0.0.1:{unused.getsockname()[1]}/?secret"
        error = rig.run("http", {"url": url}, timeout_ms=600_000).error
    assert "cannot connect" in error
    assert "secret" not in error


def test_a_request_is_not_sent_again_when_the_server_hangs_up(rig, serve):
    def hang_up(_request):
        raise ConnectionAbortedError

    server = serve(hang_up)
    assert "failed" in rig.run("http", {"url": server.url}).error
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "label", ["text/csv", "image/png", "text/plain; charset=ascii", "text/plain; charset=nonsense"]
)
def test_a_body_that_is_not_text_is_left_out(rig, serve, label):
    output = rig.run("http", {"url": serve((200, {"Content-Type": label}, b"caf\xe9")).url}).output
    assert "body" not in output
    assert "is not valid" in output[CUT_OFF]["body"]
    assert rig.run("http", {"url": serve((500, {"Content-Type": label}, b"caf\xe9")).url}).error.endswith("caf\ufffd")


@pytest.mark.parametrize("status", [301, 302])
def test_a_post_that_is_moved_fails_and_names_the_new_address(rig, serve, status):
    moved = serve()
    url = serve((status, {"Location": moved.url + "/v2/orders?token=hush"}, b"")).url
    error = rig.run("http", {"url": url, "json": 1}).error
    assert error.startswith(f"POST {url} answered {status}, and points to {moved.url}/v2/orders;")
    assert not moved.requests
    assert rig.run("http", {"url": url, "json": 1, "expect_status": status}).output["status"] == status
    assert rig.run("http", {"url": url, "json": 1, "method": "PUT"}).output["status"] == 200
    assert [(request.method, request.body) for request in moved.requests] == [("PUT", b"1")]


def test_long_and_many_headers(rig, serve):
    headers = {"x-policy": "a" * 9_000, "x-link": "b" * 90_000} | {f"x-{n}": "c" for n in range(200)}
    assert rig.run("http", {"url": serve((200, headers, b"")).url}).output["headers"].items() >= headers.items()
    too_many = {f"x-{n}": "a" * 90_000 for n in range(12)}
    assert "KiB of headers" in rig.run("http", {"url": serve((200, too_many, b"")).url}).error
