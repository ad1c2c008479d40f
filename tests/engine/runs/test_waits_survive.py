"""Every kind of wait, through a kill and a reload of a real server."""

import pytest

from onbeat import Client
from onbeat.core.errors import Forbidden
from tests.engine.support import blocked, pid_of, statuses
from tests.support.processes import eventually, is_alive
from tests.support.rig import steps_of

WAITS = f"""
nodes:
  asking: {{approve: {{message: Go, approvers: [ann], timeout: 1h}}}}
  child: {{workflow: child}}
  between_tries: {{run: test -e ready, poll: {{every: 300ms, timeout: 1h}}}}
  in_a_try: {{run: '{blocked("ready")}', poll: {{every: 300ms, timeout: 1h}}}}
  roll_back: {{needs: [asking, child, between_tries, in_a_try], if: failure(), run: "true"}}
output: ${{{{ steps.asking.output.by }}}}
"""


def test_waits_go_on_after_a_kill_and_a_reload(site, address):
    site.env["ONBEAT_DB"] = address
    server = site.serve()
    with site.client() as client:
        keys = {name: client.keys.create(name, scope)["key"] for name, scope in (("ann", "run"), ("bob", "admin"))}
        client.workflows.set("child", body="steps: [{approve: And this}]", publish=True)
        run_id = client.runs.start(kind="pipeline", body=WAITS, folder=str(site.folder))["id"]
        first_try = eventually(lambda: len(client.runs.list(waiting=True)) == 2 and pid_of(site.folder, "ready"))
        before = steps_of(client.runs.get(run_id))["asking"]["approval"]
    server.kill()

    server = site.serve()
    eventually(lambda: pid_of(site.folder, "ready") != first_try and not is_alive(first_try))
    with site.client() as client:
        client.reload()
    (site.folder / "ready").touch()

    with Client(server.url, keys["ann"]) as ann, Client(server.url, keys["bob"]) as bob, site.client() as owner:
        assert steps_of(ann.runs.get(run_id))["asking"]["approval"] == before
        for other in (bob, owner):
            with pytest.raises(Forbidden, match="only with the key ann"):
                other.runs.reject(run_id, step="asking")
        ann.runs.approve(run_id, step="asking")
        bob.runs.approve(run_id)
        run = ann.runs.wait(run_id, 40)
    assert (run["status"], run["output"], statuses(run)["roll_back"]) == ("succeeded", "ann", "skipped")
    assert {step["attempts"] for step in run["steps"][:4]} == {1}
