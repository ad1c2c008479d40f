"""One real server and one headless Chromium for all the console's tests."""

import re
import shutil
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from onbeat.server.config import Config
from onbeat.server.embedded import Embedded
from tests.console.browser.deployed import deployment
from tests.console.support import FROM_CONSOLE, Served
from tests.support.backends import missing

# The first has no windows or tabs to keep up, and so takes much less CPU.
BROWSERS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # so loading from another host is an error
    # Without a graphics card, the CPU would stand in for one.
    "--disable-gpu",
    "--disable-gpu-rasterization",
    "--disable-software-rasterizer",
]
PATIENCE_MS = 30_000
APP = """
from onbeat import App

app = App()

@app.signal()
def fetch_rates(currency: str = "EUR") -> dict:
    return {"currency": currency}

app.broadcast("pricing", {fetch_rates: []})
"""
REPORT = """
name: report
schedules:
  - {name: monthly-report, cron: "0 0 1 * *"}
steps:
  - run: echo report
"""


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("console")
    folder = root / "work"
    folder.mkdir()
    Path(folder, "rates.py").write_text(APP)
    Path(folder, "report.yaml").write_text(REPORT)
    with Embedded(Config(home=root / "home", ticking=True, work="any")) as embedded, Served(embedded) as served:
        served.folder = folder
        served.client.apply(folder)
        yield served
        embedded.system.hurry.set()


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture
def http(server):
    """A browser's requests, without the browser."""
    with httpx.Client(base_url=server.url, headers={"Accept": "text/html"}, trust_env=False, timeout=30) as made:
        yield made


@pytest.fixture(scope="package")
def browser():
    chromium = next(filter(None, map(shutil.which, BROWSERS)), None)
    if chromium is None:
        missing("no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


def _is_fault(message):
    """The browser logs the API's refusals too, which the console expects and shows in place."""
    is_refusal = "/api/v1/" in message.location["url"] and re.search(r"status of (404|409|413|422)", message.text)
    # So is a refresh of a page whose subject is gone or whose viewer is signed out.
    is_page = not re.search("/api/v1/|/static/|/sign-", message.location["url"])
    is_refusal = is_refusal or (is_page and re.search(r"status of (401|404|409|422)", message.text))
    return message.type in ("error", "warning") and not is_refusal


def _open_tab(browser, url):
    context = browser.new_context(base_url=url, timezone_id="America/New_York", locale="en-GB", reduced_motion="reduce")
    context.set_default_timeout(PATIENCE_MS)
    tab = context.new_page()
    tab.faults = []
    tab.on("console", lambda message: _is_fault(message) and tab.faults.append(message.text))
    tab.on("pageerror", lambda error: tab.faults.append(error.stack))
    tab.on("dialog", lambda dialog: dialog.accept())
    return tab


def _lend(tab):
    tab.faults.clear()
    tab.set_viewport_size({"width": 1280, "height": 800})
    yield tab
    faults = list(tab.faults)
    tab.goto("about:blank")  # an open page keeps refreshing
    assert faults == []


@pytest.fixture(scope="package")
def _tab(browser, server):
    return _open_tab(browser, server.url)


@pytest.fixture
def page(_tab, server):
    """Signed in as the owner. Any error in the browser's console fails the test."""
    _tab.context.request.get(server.link(), max_redirects=0)
    yield from _lend(_tab)


@pytest.fixture(scope="package")
def deployed(tmp_path_factory):
    with deployment(tmp_path_factory.mktemp("deployed")) as made:
        yield made


@pytest.fixture(scope="package")
def _deployed_tab(browser, deployed):
    return _open_tab(browser, deployed.url)


@pytest.fixture
def deployed_page(_deployed_tab, deployed):
    """As `page`, through the proxy of `deployed`, and signed in with its admin key."""
    headers = FROM_CONSOLE | {"Authorization": f"Bearer {deployed.key}"}
    assert _deployed_tab.context.request.post("/sign-in", headers=headers).ok
    yield from _lend(_deployed_tab)
