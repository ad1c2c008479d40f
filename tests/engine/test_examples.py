"""The ETL pipeline and the deploy graph under examples/."""

import getpass
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests.engine.support import ended, start, statuses
from tests.schedules.events.support import SECRET, as_github, encoded

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def shop():
    with subprocess.Popen([sys.executable, EXAMPLES / "etl/shop.py", "0"], stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.kill()


def test_the_etl_pipeline_loads_every_page_once_and_tidies_up(sqlite_rig, shop):
    rig = sqlite_rig
    rig.publish("orders", (EXAMPLES / "etl/orders.yaml").read_text())

    def load(token):
        rig.client.secrets.set("SHOP_TOKEN", token)
        run_id = start(rig, "orders", shop=shop)
        rig.advance("1m")
        return rig.client.runs.get(run_id)

    refused = load("stale-token")
    assert "401" in refused["error"]
    assert statuses(refused)["tidy"] == "succeeded"

    for _ in range(2):
        run = load("demo-shop-token")
        assert run["output"] == {"orders": 28, "cents": 26_250}
        assert run["finishedAt"].endswith(".200Z")  # one page had to be asked for again
    report = rig.client.runs.download(run["id"], "customers.csv", rig.folder).read_text()
    assert report.split() == ["customer,orders,cents", "ada,9,8325", "grace,10,9375", "linus,9,8550"]
    with closing(sqlite3.connect(rig.folder / "warehouse.db")) as db:
        assert db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall() == [("orders",)]


def test_the_deploy_graph_starts_from_a_push_asks_first_and_rolls_back(sqlite_rig):
    rig, runs = sqlite_rig, sqlite_rig.client.runs
    rig.client.secrets.set("GITHUB_HOOK", SECRET)
    rig.client.apply(EXAMPLES / "deploy")
    transport = httpx.HTTPTransport(uds=os.path.realpath(rig.client.transport.address), verify=False)

    def push(commit, message="a change", branch="main", secret=SECRET):
        body = encoded({"ref": f"refs/heads/{branch}", "after": commit, "head_commit": {"message": message}})
        with httpx.Client(transport=transport, base_url="http://onbeat") as github:
            headers = {"content-type": "application/json", **as_github(body, secret)}
            return github.post("/hooks/deploy", content=body, headers=headers)

    def deployed(answer, commit, message="a change"):
        run_id = push(commit, message).json()["runId"]
        rig.settle()
        assert runs.get(run_id)["waitingFor"] == f"approval of step sign_off: Deploy {commit} to eu and us?"
        answer(run_id)
        return ended(rig, run_id)

    assert push("v1", secret="a guess").status_code == 401
    assert push("v1", branch="draft").json()["outcome"] == "skipped:filter"
    good, bad, refused = (
        deployed(runs.approve, "v2"),
        deployed(runs.approve, "v3", "break"),
        deployed(runs.reject, "v4"),
    )

    assert good["output"] == {"ref": "v2", "regions": ["eu", "us"], "approved_by": getpass.getuser()}
    assert rig.log(good["id"], "roll_out") == "eu now serves v2\nus now serves v2\n"
    assert bad["error"].endswith("the health check failed")
    assert (refused["status"], rig.log(refused["id"], "roll_out")) == ("cancelled", "")
    assert [rig.log(run["id"], "roll_back") for run in (good, bad, refused)] == ["", "rolled back v3\n", ""]
    assert ended(rig, runs.retry(bad["id"])["id"])["error"].endswith("v3 is not live; retry with --from roll_out")
