import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from onbeat.server.console.site import router
from tests.console.support import FROM_CONSOLE, YEARLY, heading, press, shell, sign_in

NEEDS_ADMIN = {
    "/schedules/new",
    "/schedules/guarded/edit",
    "/new-workflow",
    "/audit",
    "/new-handler",
    "/handlers/report/edit",
    "/new-var",
    "/vars/report/edit",
    "/new-calendar",
    "/calendars/report/edit",
}


@pytest.fixture(scope="module")
def pages(server):
    """Every page that the console has, about things that exist."""
    server.client.schedules.create(name="guarded", **shell("true"), **YEARLY)
    server.client.handlers.set("report", on="handler.failed", **shell("true"))
    server.client.calendars.set("report", body="weekend: [Sun]")
    server.client.vars.set("report", "yes")
    names = {"schedule": "guarded", "name": "report", "run": server.client.schedules.run("guarded")["id"]}
    paths = [route.path for route in router.routes if route.path not in ("/sign-in", "/sign-out", "/static")]
    assert len(paths) > 10
    return [path.format(**names) for path in paths]


def assert_all_refused(http, pages):
    for path in pages:
        answer = http.get(path)
        assert (answer.status_code, answer.headers["location"].split("?")[0]) == (303, "/sign-in"), path
        assert http.get(path, headers={"Accept": "*/*"}).status_code == 401, path


def test_every_page_refuses_a_missing_key_and_a_made_up_cookie(http, pages):
    assert_all_refused(http, pages)
    http.cookies.set("onbeat_session", "made-up")
    assert_all_refused(http, pages)
    assert http.post("/sign-out", headers=FROM_CONSOLE).status_code == 401


def test_revoking_a_key_ends_its_session_at_once(server, http, pages):
    key = server.key("admin")
    sign_in(http, key)
    assert {http.get(path).status_code for path in pages} == {200}
    server.client.keys.revoke(key["name"])
    assert_all_refused(http, pages)
    assert sign_in(http, key).status_code == 401


@pytest.mark.parametrize(("scope", "offered"), [("read", set()), ("run", {"run-now"})])
def test_a_weak_key_is_neither_offered_nor_allowed_what_it_cannot_do(server, http, pages, scope, offered):
    sign_in(http, server.key(scope))
    for path in pages:
        assert http.get(path).status_code == (403 if path in NEEDS_ADMIN else 200), path
    text = http.get("/schedules/guarded").text
    assert {action for action in ("run-now", "pause", "delete-schedule") if f'"{action}"' in text} == offered
    assert http.delete("/api/v1/schedules/guarded", headers=FROM_CONSOLE).status_code == 403


def test_a_link_signs_in_once(server, http):
    link = server.link()
    cookie = http.get(link).headers["set-cookie"].lower()
    assert "httponly" in cookie and "samesite=lax" in cookie and "secure" not in cookie
    assert http.get("/schedules/new").status_code == 200
    http.cookies.clear()
    again = http.get(link)
    assert "set-cookie" not in again.headers and "has been used" in again.text


def test_the_cookie_is_secure_behind_https(server, http):
    assert "Secure" in http.get(server.link(), headers={"X-Forwarded-Proto": "https"}).headers["set-cookie"]


def test_signing_out_ends_the_session_on_the_server_too(server, http):
    http.get(server.link())
    ((name, token),) = http.cookies.items()
    assert http.post("/sign-out", headers=FROM_CONSOLE).status_code == 204
    assert http.get("/", headers={"Cookie": f"{name}={token}"}).status_code == 303


@pytest.mark.parametrize("away", ["//a.invalid", "/\\a.invalid", "https://a.invalid", "/\t/a.invalid", "javascript:1"])
def test_sign_in_never_leads_to_another_host(server, http, away):
    assert 'data-destination="/"' in http.get("/sign-in", params={"next": away}).text
    http.get(server.link())
    assert http.get("/sign-in", params={"next": away}).headers["location"] == "/"


def test_pages_allow_no_inline_script_and_no_other_host(server, http):
    http.get(server.link())
    policy = dict(rule.split(" ", 1) for rule in http.get("/").headers["content-security-policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'"}


def test_scripts_are_kept_by_browsers_under_an_address_that_names_their_edition(http):
    (script,) = re.findall(r'<script type="module" src="(.*?)"', http.get("/sign-in").text)
    assert "immutable" in http.get(script).headers["cache-control"]
    assert http.get(re.sub(r"/static/\w+", "/static/older", script)).status_code == 404


@pytest.mark.parametrize(
    "path",
    [
        "/nowhere", "/schedules/nothing", "/schedules/%00", "/runs/run-0x", "/runs/%00", "/workflows/a%20b",
        "/workflows/report?version=x", "/workflows/report/versions?old=99", "/runs?status=odd", "/runs?cursor=x",
        "/schedules?kind=odd", "/schedules?state=failing&cursor=-1", "/missed?cursor=%C2%B2", "/runs?tag=%00",
    ],
)  # fmt: skip
def test_a_bad_address_gets_a_page_that_says_so(server, http, path):
    http.get(server.link())
    answer = http.get(path)
    assert answer.status_code in (404, 422) and "Go to the overview" in answer.text


def test_a_key_signs_in_and_leads_back_to_the_page_asked_for(server, page):
    page.context.clear_cookies()
    page.goto("/runs?status=failed")
    page.get_by_label("API key").fill("obk_wrong")
    press(page, "Sign in")
    expect(page.locator("[data-field=key] .error")).to_contain_text("unknown or was revoked")
    assert "401" in page.faults.pop()
    page.get_by_label("API key").fill(f" {server.key('read')['key']} ")
    page.keyboard.press("Enter")
    expect(heading(page)).to_have_text("Runs")
    assert page.url == f"{server.url}/runs?status=failed"
    assert page.evaluate("document.cookie") == ""
    press(page, "Sign out")
    expect(heading(page)).to_have_text("Sign in")


def test_signing_in_keeps_the_step_and_leaves_a_console_on_another_port_signed_in(server, page, deployed):
    run = deployed.client.runs.start(kind="pipeline", body="nodes: {one: {run: echo 1}, two: {run: echo 2}}")["id"]
    page.goto(f"{deployed.url}/runs/{run}#two")
    page.get_by_label("API key").fill(deployed.key)
    press(page, "Sign in")
    expect(page.locator("#step h3")).to_have_text("two")
    assert page.context.request.get("/api/v1/status").ok
    press(page, "Sign out")
    expect(heading(page)).to_have_text("Sign in")
    page.goto("/runs")
    expect(heading(page)).to_have_text("Runs")


def test_a_form_on_another_site_changes_nothing(server, client, page):
    """Another port of one host is the hardest case: the browser sends the cookie despite SameSite."""
    schedule = client.schedules.create(**shell("true"), **YEARLY)["id"]
    targets = ["/api/v1/schedules/pause", f"/api/v1/schedules/{schedule}/run", "/sign-out", "/sign-in"]
    field = f"""<input name='{{"schedule": "{schedule}", "reason": "' value='"}}'>"""
    forms = "".join(f'<form method=post enctype=text/plain action="{server.url}{t}">{field}</form>' for t in targets)

    class OtherSite(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{forms}".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as other:
        threading.Thread(target=other.serve_forever, args=[0.01], daemon=True).start()
        tab = page.context.new_page()
        for index in range(len(targets)):
            tab.goto(f"http://127.0.0.1:{other.server_port}/")
            with tab.expect_navigation() as posted:
                tab.evaluate("index => document.forms[index].submit()", index)
            assert "onbeat_session" in posted.value.request.header_value("cookie")
            assert posted.value.status == 403
        tab.close()
        other.shutdown()
    assert client.schedules.get(schedule)["enabled"]
    assert client.runs.list(tags=[f"schedule:{schedule}"]) == []
    assert page.context.request.get("/api/v1/status").ok


def test_a_page_drops_no_repeated_filter(server, http):
    http.get(server.link())
    for address in ("/runs?status=failed&status=queued", "/schedules?tag=a&tag=b"):
        answer = http.get(address)
        assert (answer.status_code, "more than once" in answer.text) == (422, True)
    assert http.get("/runs?tag=a&tag=b").status_code == 200
