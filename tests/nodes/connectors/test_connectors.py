import json
import logging
import os
import shutil
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest
import respx

from onbeat.nodes.connector import Connector
from onbeat.nodes.connectors import slack
from tests.support.loopback import loopback_server

REPOSITORY = Path(__file__).parents[3]
DISCOVER = """
import json, pathlib, sys
from onbeat.workflows.kinds.registry import installed_kinds
kinds = list(installed_kinds())
heavy = sorted({"httpx", "smtplib", "aiohttp", "jsonschema"} & sys.modules.keys())
from tests.nodes.harness import Rig
rig = Rig(pathlib.Path(sys.argv[1]))
print(json.dumps([kinds, heavy, rig.run("disk.check", {"path": "."}).output]))
"""


def install(package, target):
    """From uv's cache where that has the build backend, else with the network."""
    installers = [[sys.executable, "-m", "pip", "install"]]
    if shutil.which("uv"):
        uv = ["uv", "pip", "install", "--python", sys.executable]
        installers = [[*uv, "--offline"], uv]
    assert any(subprocess.call([*installer, "--target", target, package]) == 0 for installer in installers)


def test_the_example_installs_and_is_found_beside_a_broken_connector(tmp_path):
    site = tmp_path / "site"
    install(REPOSITORY / "examples" / "connector", site)
    broken = site / "broken-1.dist-info"
    broken.mkdir()
    (broken / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text("[onbeat.connectors]\nbroken = no_such_module:connector\n")
    done = subprocess.run(
        [sys.executable, "-c", DISCOVER, tmp_path],
        env={**os.environ, "PYTHONPATH": str(site)},
        cwd=REPOSITORY,
        capture_output=True,
        text=True,
    )
    assert "'broken' is left out" in done.stderr
    kinds, heavy, output = json.loads(done.stdout)
    assert {"shell", "slack.post", "email.send", "disk.check"} <= set(kinds)
    assert heavy == []
    assert output["free_bytes"] > 0


def start_action(rig, function):
    connector = Connector("test")
    connector.action("act", {})(function)
    step = rig.step("test.act", {})
    rig.on_loop(connector.actions["test.act"].start, [step])
    return step


@pytest.mark.parametrize(
    ("function", "error"),
    [(lambda _: 1 / 0, "ZeroDivisionError"), (lambda _: object(), "not JSON"), (sys.exit, "SystemExit")],
)
def test_a_faulty_action_fails_its_step(rig, function, error):
    assert error in rig.wait(start_action(rig, function)).error


def test_a_stopped_sync_action_is_answered_only_when_its_thread_ends(rig):
    began, release = threading.Event(), threading.Event()
    step = start_action(rig, lambda _: (began.set(), release.wait()))
    rig.until(began.is_set)
    rig.stop(step)
    rig.shell("true")
    answered_early = bool(step.answers)
    release.set()
    rig.wait(step)
    assert not answered_early


def test_slack_gets_text_as_text(rig, serve, caplog):
    caplog.set_level(logging.INFO)
    server = serve()
    step = rig.run("slack.post", {"webhook": server.url + "/secret", "text": '<!channel> "a" & b'})
    assert step.output is None
    assert json.loads(server.requests[0].body) == {"text": '&lt;!channel&gt; "a" &amp; b'}
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    ("outcome", "error", "wait"),
    [
        (httpx.Response(429, headers={"Retry-After": "3"}, text="rate_limited"), "429: rate_limited", 3000),
        (httpx.Response(404, text="no_service"), "404: no_service", None),
        (httpx.Response(302, text="see /services/secret"), "status 302", None),
        (httpx.ConnectError("no route to /services/secret"), "cannot reach Slack", None),
    ],
)
def test_slack_failures_never_show_the_webhook(rig, serve, outcome, error, wait):
    webhook = serve().url + "/services/secret"
    with respx.mock:
        respx.post(webhook).mock(side_effect=[outcome])
        step = rig.run("slack.post", {"webhook": webhook, "text": "hi"})
    assert error in step.error
    assert "secret" not in step.error
    assert step.answers[0].retry_after_ms == wait


def test_rendered_config_is_checked_without_showing_it(rig):
    error = rig.run("slack.post", {"webhook": "secret", "text": "hi"}).error
    assert "webhook" in error
    assert "secret" not in error


def test_slack_trusts_the_roots_of_the_system(rig, certificate, monkeypatch, request):
    def load_system_roots(context, _purpose=None):
        context.load_verify_locations(certificate)

    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    request.addfinalizer(slack._tls.cache_clear)
    with loopback_server(tls=context) as server:
        config = {"webhook": server.url, "text": "hi"}
        assert "cannot reach Slack" in rig.run("slack.post", config).error
        slack._tls.cache_clear()
        monkeypatch.setattr(ssl.SSLContext, "load_default_certs", load_system_roots)
        assert rig.run("slack.post", config).output is None
