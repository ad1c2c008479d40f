"""The ETL pipeline and the deploy graph under examples/."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.engine.support import ended, start, statuses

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


def test_the_deploy_graph_rolls_out_and_rolls_back(sqlite_rig):
    rig = sqlite_rig
    rig.publish("deploy", (EXAMPLES / "deploy/deploy.yaml").read_text())
    good, bad = start(rig, "deploy", ref="v2"), start(rig, "deploy", ref="v3", healthy=False)

    assert ended(rig, good)["output"] == {"ref": "v2", "regions": ["eu", "us"]}
    assert rig.log(good, "roll_out") == "eu now serves v2\nus now serves v2\n"
    assert ended(rig, bad)["error"].endswith("the health check failed")
    assert (rig.log(good, "roll_back"), rig.log(bad, "roll_back")) == ("", "rolled back v3\n")
