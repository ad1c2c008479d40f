"""A rig behind a TCP port, and something stored for every route to act on."""

import httpx

from onbeat import Client
from onbeat.server.listeners import Listeners

HELLO = "steps:\n  - id: greet\n    run: echo hello\n"
GRAPH = "nodes:\n  greet:\n    run: echo hello\n"
SHELL = {"kind": "node", "target": "shell", "config": {"run": "echo hello"}}
SIGNAL = {
    "name": "fetch_rates", "description": None, "parameters": ["currency"], "retries": None, "timeout": None,
    "inputSchema": {"type": "object", "properties": {"currency": {"type": "string"}}}, "schedules": [],
}  # fmt: skip
BROADCAST = {"name": "pricing", "needs": {"fetch_rates": []}, "schedules": []}
APP_FILE = {"path": "/app/rates.py", "signals": [SIGNAL], "broadcasts": [BROADCAST]}


class Served:
    """`http` sends an admin key to /api/v1, and `bare` sends no key to the root."""

    def __init__(self, rig):
        self.rig = rig
        self._listeners = Listeners()
        self.port = self._listeners.bind_port("127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self.port}"
        rig.embedded.call(self._listeners.serve(rig.embedded.app))
        self.key = rig.client.keys.create("tester", "admin")["key"]
        self.client = Client(self.url, self.key)
        options = {"trust_env": False, "verify": False, "timeout": 60}  # plain HTTP: loading certificates is slow
        self.bare = httpx.Client(base_url=self.url, **options)
        self.http = httpx.Client(base_url=f"{self.url}/api/v1", headers=bearer(self.key), **options)

    def key_with(self, scope):
        return bearer(self.rig.client.keys.create(f"{scope}-key", scope)["key"])

    def stop_listening(self):
        self.rig.embedded.call(self._listeners.close())

    def close(self):
        for client in (self.client, self.bare, self.http):
            client.close()
        self.rig.embedded.call(self._listeners.close(at_once=True))


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def register_signal(client):
    client.transport.call("POST", "/apply", {"roots": ["/app"], "files": [APP_FILE], "remote": True})


def stock(rig):
    """Stores one of everything, and returns the values for the routes' path parameters."""
    client = rig.client
    register_signal(client)
    for name in ("thing", "deploy"):
        rig.publish(name, GRAPH)
        rig.publish(name, HELLO)
    client.secrets.set("thing", "hunter2-hunter2")
    client.calendars.set("thing", "weekend: [Sun]")
    client.vars.set("thing", "eu")
    client.keys.create("thing", "read")
    client.handlers.set("thing", on="schedule.paused", **SHELL)
    client.schedules.create(name="nightly", interval="1h", tags=["etl"], **SHELL)
    rig.advance("2h")
    run = rig.run("steps: [{id: greet, for_each: [1], run: echo hello | tee a.txt, artifacts: a.txt}, {run: exit 3}]")
    backfill = client.schedules.backfill("nightly", "2027-01-03T23:00:00Z", "2027-01-03T23:00:00Z")
    rig.settle()
    return {
        "name": "thing",
        "schedule": "nightly",
        "run": run["id"],
        "backfill": backfill["id"],
        "step": "greet",
        "artifact": "a.txt",
    }


def documented_routes(api, values):
    """By name, every operation in the OpenAPI document: its method, its path with `values`, and its description."""
    return {
        described["operationId"]: (method.upper(), path.format(**values), described)
        for path, methods in api.http.get("/openapi.json").json()["paths"].items()
        for method, described in methods.items()
    }


def refusal(response):
    """The status and code of an error, which must have those two fields, and may name a field or runs."""
    answer = response.json()
    assert answer.keys() - {"field", "runs"} == {"error", "message"}, answer
    return response.status_code, answer["error"]
