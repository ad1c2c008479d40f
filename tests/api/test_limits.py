"""Each stated limit is a clear refusal, from a real server whose memory is capped."""

import json
import socket
import sys
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from tests.api.served import SHELL, bearer, refusal
from tests.support.processes import Site

MIB = 2**20
HEADROOM = 400 * MIB


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


def with_raw(field, raw):
    return json.dumps(SHELL)[:-1] + f', "{field}": {raw}}}'


def pipeline(text):
    return json.dumps({"kind": "pipeline", "body": text})


def aliases():
    levels = "".join(f"  k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]\n" for n in range(1, 12))
    return f"output:\n  k0: &k0 laugh\n{levels}steps: [{{run: 'true'}}]\n"


REFUSED = {
    "file": ("/runs", lambda: json.dumps({"kind": "script", "body": "#" * (MIB + 1)}), "1 MiB"),
    "pipeline": ("/runs", lambda: pipeline("#" * (MIB + 1)), "1 MiB"),
    "workflow": ("/workflows", lambda: json.dumps({"name": "w", "body": "é" * (MIB // 2 + 1)}), "1 MiB"),
    "input": ("/runs", lambda: with_raw("input", json.dumps({"a": "x" * MIB})), "1 MiB"),
    "steps": ("/runs", lambda: pipeline("steps:\n" + "- sleep: 1s\n" * 10_001), "10,000"),
    "items": ("/runs", lambda: pipeline(f"steps: [{{run: 'true', for_each: {[0] * 10_001}}}]"), "10,000"),
    "nesting": ("/runs", lambda: with_raw("input", nested(101)), "100 levels"),
    "far deeper nesting": ("/runs", lambda: with_raw("input", nested(500_000)), "100 levels"),
    "nesting in a file": ("/runs", lambda: pipeline("output: " + "[" * 200_000 + "]" * 200_000), "100"),
    "aliases": ("/runs", lambda: pipeline(aliases()), "alias"),
    "fires": ("/preview", lambda: '{"cron": "* * * * * *", "n": 1001}', "1,000"),
    "batch": ("/runs/batch", lambda: json.dumps([{}] * 10_001), "10,000"),
    "request": ("/runs", lambda: " " * (8 * MIB + 1), "8 MiB"),
    "request of unknown length": ("/runs/batch", lambda: (b" " * MIB for _ in range(40)), "32 MiB"),
    "tiny values": ("/runs/batch", lambda: b"[" + b"[]," * (10 * MIB) + b"[]]", "2,000,000"),
    "wrong values": ("/runs", lambda: with_raw("tags", "[" + "0," * 1_900_000 + "0]"), "100,000"),
    "fewer wrong values": ("/runs", lambda: with_raw("tags", [0] * 99_000), "wrong type"),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("capped"))
    try:
        served = site.serve()
        with site.client() as client:
            assert client.runs.wait(client.runs.start(**SHELL)["id"])["status"] == "succeeded"
            key = client.keys.create("tester", "admin")["key"]
            if sys.platform == "linux":
                process = psutil.Process(served.popen.pid)
                process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + HEADROOM,) * 2)
            with httpx.Client(
                base_url=f"{served.url}/api/v1", headers=bearer(key), trust_env=False, timeout=60
            ) as http:
                yield http, client
        assert "Traceback" not in served.log()
    finally:
        site.close()


@pytest.mark.parametrize("case", REFUSED)
def test_past_a_limit_is_refused_and_the_server_goes_on(server, case):
    (http, client), (path, content, limit) = server, REFUSED[case]
    response = http.post(path, content=content())
    assert refusal(response) in ((413, "too_large"), (422, "invalid"))
    assert limit in response.json()["message"]
    assert len(response.content) < 500
    assert client.status()["ticking"]


def test_at_a_limit_is_accepted(server):
    http, _ = server
    at_limit = {"kind": "script", "body": "#" + "é" * (MIB // 2 - 1) + "\n", "input": {"a": "é" * (MIB // 2 - 4)}}
    assert http.post("/runs", content=json.dumps(at_limit)).status_code == 201
    assert http.post("/runs", content=with_raw("input", nested(100))).status_code == 201
    assert len(http.post("/preview", json={"cron": "* * * * *", "n": 1000}).json()["fires"]) == 1000


def test_limits_that_show_only_while_running_fail_the_run(server):
    _, client = server
    client.workflows.set("again", body="steps: [{sleep: 1ms}]", publish=True)
    client.workflows.set("again", body="steps: [{workflow: {name: again}}]", publish=True)
    each = "steps:\n  - run: 'true'\n    for_each: ${{ input.all }}\n"
    for fields, limit in (
        ({"kind": "node", "target": "code", "config": {"source": "return 'x' * 2**20"}}, "1 MiB"),
        ({"kind": "pipeline", "body": each, "input": {"all": [0] * 10_001}}, "10,000"),
    ):
        run = client.runs.wait(client.runs.start(**fields)["id"])
        assert (run["status"], limit in run["error"]) == ("failed", True), run["error"]
    assert client.runs.wait(client.runs.start(kind="graph", target="again")["id"])["status"] == "failed"
    generations = client.runs.list(workflow="again")
    assert len(generations) == 21
    assert "20" in generations[0]["error"]


def first_line_after(http, head):
    """What the server answers to the start of a request, before any more of it is sent."""
    address = urlsplit(str(http.base_url))
    with socket.create_connection((address.hostname, address.port), timeout=30) as connection:
        connection.sendall(f"POST /api/v1/runs HTTP/1.1\r\nHost: onbeat\r\n{head}".encode())
        return connection.recv(12)


def test_a_refusal_does_not_wait_for_the_body(server):
    http, _ = server
    key = f"Authorization: {http.headers['authorization']}\r\n"
    assert first_line_after(http, f"{key}Content-Length: {2**40}\r\n\r\n") == b"HTTP/1.1 413"
    assert first_line_after(http, "Content-Length: 1000\r\n\r\n") == b"HTTP/1.1 401"
    assert first_line_after(http, "Padding: " + "x" * 66_000) == b"HTTP/1.1 400"


def test_trailers_are_bounded_like_headers(server):
    http, _ = server
    chunked = f"Authorization: {http.headers['authorization']}\r\nTransfer-Encoding: chunked\r\n\r\n"
    with suppress(ConnectionError):  # the server may hang up while this is still being sent
        assert first_line_after(http, f"{chunked}2\r\n{{}}\r\n0\r\nPadding: " + "x" * 600_000) == b"HTTP/1.1 400"
