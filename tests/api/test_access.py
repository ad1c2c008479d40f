"""Keys, scopes and sessions, over TCP on loopback."""

import re
from itertools import product

from fastapi.routing import iter_route_contexts

from onbeat.server import keys
from onbeat.server.api.base import CONSOLE_HEADER, SESSION_COOKIE
from onbeat.server.console.site import router as console
from tests.api.examples import BODIES
from tests.api.served import HELLO, SHELL, bearer, refusal, stock

SCOPES = ["read", "run", "admin"]
OPEN_ROUTES = {"/healthz", "/hooks/{schedule:path}", "/sign-in", "/sign-out", "/static"}
# Written out here, so that a route cannot lower its own scope unnoticed. Any other GET reads, and the rest is admin.
EXCEPTIONS = {
    "list_keys": "admin",
    "list_audit": "admin",
    "export_definitions": "admin",
    **dict.fromkeys(["preview_cadence", "preview_schedule", "validate_file"], "read"),
    **dict.fromkeys(["start_run", "start_runs", "cancel_run", "cancel_runs", "retry_run"], "run"),
    **dict.fromkeys(["run_schedule_now", "backfill_schedule", "approve_run", "reject_run"], "run"),
}


def guarded_routes(app, stored):
    """Method, path, least scope and a body that would be accepted."""
    found = [
        (method, re.sub(r"{(\w+)[^}]*}", lambda match: stored[match[1]], route.path), route.name)
        for route in iter_route_contexts(app.routes)
        if route.path not in OPEN_ROUTES
        for method in route.methods - {"HEAD"}
    ]
    assert len(found) > 45
    return [
        (method, path, EXCEPTIONS.get(name, "read" if method == "GET" else "admin"), BODIES.get(name))
        for method, path, name in found
    ]


def session(api, key):
    token = api.rig.system.database.transact(lambda tx: keys.begin_session(tx, key))
    return {"Cookie": f"{SESSION_COOKIE}={token}"}


def revision(api):
    """It rises with every transaction that writes."""
    return api.rig.system.database.revision


def test_every_route_refuses_a_missing_wrong_revoked_or_weak_key(api):
    routes = guarded_routes(api.rig.embedded.app, stock(api.rig))
    revoked = api.key_with("admin")
    assert api.bare.get("/api/v1/status", headers=revoked).status_code == 200
    api.client.keys.revoke("admin-key")
    strangers = [{}, revoked, bearer("obk_wrong"), {"Authorization": "Bearer"}, {"Cookie": f"{SESSION_COOKIE}=x"}]
    holders = {scope: api.key_with(scope) for scope in SCOPES[:2]}
    before = revision(api)
    for method, path, least, body in routes:
        for headers in strangers:
            response = api.bare.request(method, path, json=body, headers={**headers, CONSOLE_HEADER: "1"})
            assert refusal(response) == (401, "unauthorized"), (method, path, headers)
            assert response.headers["www-authenticate"] == "Bearer"
        for scope in SCOPES[: SCOPES.index(least)]:
            response = api.bare.request(method, path, json=body, headers=holders[scope])
            assert refusal(response) == (403, "forbidden"), (method, path, scope)
        if method == "GET":
            assert api.bare.head(path).status_code == 401
    assert revision(api) == before


def test_the_least_scope_is_enough(api):
    stored = stock(api.rig)
    holders = {scope: api.key_with(scope) for scope in SCOPES[:2]}
    deploy = {"kind": "graph", "target": "deploy@1", "input": {"ref": "main"}, "tags": ["ci"]}
    for method, path, least, body in guarded_routes(api.rig.embedded.app, stored):
        if least != "admin":
            body = {"/api/v1/runs": deploy, "/api/v1/runs/batch": [deploy]}.get(path, body) if body else None
            response = api.bare.request(method, path, json=body, headers=holders[least])
            assert response.is_success or path.endswith(("/cancel", "/approve", "/reject")), (
                method,
                path,
                response.text,
            )
    live = api.client.runs.start(**deploy)["id"]
    assert api.bare.post(f"/api/v1/runs/{live}/cancel", headers=holders["run"]).json()["status"] == "cancelled"


def test_console_pages_send_a_stranger_to_sign_in(api):
    stored = stock(api.rig)
    pages = [route.path.format(**stored) for route in console.routes if route.path not in OPEN_ROUTES]
    assert "/schedules/nightly" in pages
    for path in pages:
        response = api.bare.get(path, headers={"Accept": "text/html"})
        assert response.is_redirect and response.headers["location"].startswith("/sign-in"), path


def test_the_scope_run_cannot_choose_what_is_executed(api):
    stored = stock(api.rig)
    runner, deploy = api.key_with("run"), {"kind": "graph", "target": "deploy"}
    options = {"env": {"BASH_ENV": "x"}, "cwd": "/", "python": "sh", "folder": "/", "requires": "gpu", "retries": 0}
    attempts = [
        SHELL,
        {"kind": "script", "body": "true"},
        {"kind": "pipeline", "body": HELLO},
        {"kind": "graph", "body": HELLO},
        {"kind": "signal", "target": "fetch_rates"},
        {"kind": "node", "target": "workflow", "config": {"name": "deploy"}},
        {"body": HELLO},
        *({**deploy, field: value} for field, value in {**options, "body": "", "config": {"run": "x"}}.items()),
    ]
    before = revision(api)
    for fields in attempts:
        for path, body in (("runs", fields), ("runs/batch", [deploy, fields])):
            assert refusal(api.bare.post(f"/api/v1/{path}", json=body, headers=runner)) == (403, "forbidden"), fields
    routes = {
        f"runs/{stored['run']}/retry": {},
        "schedules/nightly/run": {"alongside": True},
        "schedules/nightly/backfill": {"from": "2027-01-01", "to": "2027-01-02"},
    }
    for path, accepted in routes.items():
        for field, value in {**options, **SHELL, "body": HELLO, "input": {}, "enabled": False}.items():
            response = api.bare.post(f"/api/v1/{path}", json={**accepted, field: value}, headers=runner)
            assert refusal(response) == (422, "invalid"), (path, field)
    assert revision(api) == before


def test_running_a_schedule_leaves_it_as_it_was(api):
    stock(api.rig)
    runner, (paused,) = api.key_with("run"), api.client.schedules.pause("nightly")
    api.bare.post("/api/v1/schedules/nightly/run", headers=runner).raise_for_status()
    days = {"from": "2027-01-03T20:00:00Z", "to": "2027-01-03T21:00:00Z", "force": True}
    assert api.bare.post("/api/v1/schedules/nightly/backfill", json=days, headers=runner).json()["total"] == 2
    api.rig.settle()
    assert api.client.schedules.get("nightly") == paused


def test_input_from_the_scope_run_stays_data(api):
    api.client.secrets.set("TOKEN", "correct horse")
    api.rig.publish("echo", 'steps:\n  - run: printf %s "$TEXT"\n    env:\n      TEXT: ${{ input.text }}\n')
    text = "$(touch canary) ${{ secrets.TOKEN }}"
    fields = {"kind": "graph", "target": "echo", "input": {"text": text}}
    run = api.bare.post("/api/v1/runs", json=fields, headers=api.key_with("run")).json()
    api.rig.settle()
    assert api.rig.log(run["id"]) == text
    assert not (api.rig.folder / "canary").exists()


def test_a_form_on_another_site_changes_nothing(api):
    routes = guarded_routes(api.rig.embedded.app, stock(api.rig))
    cookie = session(api, api.key)
    foreign = {**cookie, "Origin": "https://other.example"}
    forms = ["text/plain", "application/x-www-form-urlencoded", "multipart/form-data"]
    before = revision(api)
    for (method, path, _, body), form in product(routes, forms):
        response = api.bare.request(method, path, json=body, headers={**foreign, "Content-Type": form})
        assert response.status_code == (200 if method == "GET" else 403), (method, path)
        assert "access-control-allow-origin" not in response.headers
    assert revision(api) == before
    assert api.bare.post("/api/v1/runs", json=SHELL, headers={**cookie, CONSOLE_HEADER: "1"}).status_code == 201


def test_no_other_site_may_send_the_consoles_header(api):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": CONSOLE_HEADER}
    response = api.bare.options("/api/v1/runs", headers={"Origin": "https://other.example", **asked})
    assert response.status_code == 405
    assert not [name for name in response.headers if name.startswith("access-control")]


def test_a_session_has_its_keys_scope_and_ends_with_it(api):
    cookie = {**session(api, api.client.keys.create("ada", "read")["key"]), CONSOLE_HEADER: "1"}
    assert api.bare.get("/api/v1/runs", headers=cookie).status_code == 200
    assert api.bare.post("/api/v1/runs", json=SHELL, headers=cookie).status_code == 403
    api.client.keys.revoke("ada")
    api.client.keys.create("ada", "admin")
    assert api.bare.get("/api/v1/runs", headers=cookie).status_code == 401


def test_a_session_expires_and_an_empty_key_begins_none(api):
    assert api.bare.get("/api/v1/runs", headers=session(api, "")).status_code == 401
    owner = session(api, None)
    assert api.bare.get("/api/v1/keys", headers=owner).status_code == 200
    api.rig.clock.advance(keys.SESSION_MS)
    assert api.bare.get("/api/v1/keys", headers=owner).status_code == 401


def test_keys_and_sessions_are_stored_only_as_hashes(api):
    token = session(api, api.key)["Cookie"].partition("=")[2]
    api.client.schedules.create(interval="1h", **SHELL)
    on_disk = b"".join(path.read_bytes() for path in api.rig.config.home.rglob("*") if path.is_file())
    assert b"key tester" in on_disk, "the schedule's author is there, so these are the right files"
    assert api.key.removeprefix("obk_").encode() not in on_disk
    assert token.encode() not in on_disk
    assert api.client.keys.list() == [
        {"name": "tester", "scope": "admin", "only": None, "createdAt": "2027-01-04T00:00:00Z"}
    ]
