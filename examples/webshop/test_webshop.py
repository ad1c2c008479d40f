from pathlib import Path
from uuid import uuid4

import pytest
from fastapi.testclient import TestClient
from jobs import app
from web import api

from onbeat.core.errors import Forbidden
from onbeat.testing import onbeat_engine  # noqa: F401

pytestmark = pytest.mark.parametrize("onbeat_engine", ["2030-03-01T00:00:00Z"], indirect=True)


@pytest.fixture
def engine(onbeat_engine, monkeypatch):  # noqa: F811
    onbeat_engine.client.apply(Path(__file__).with_name("jobs.py"))
    key = onbeat_engine.client.keys.create("web", "run", only=["bill", "remind", "send_digest"])
    monkeypatch.setenv("ONBEAT_KEY", key["key"])
    return onbeat_engine


def sent(engine):
    return [run["output"] for run in engine.client.runs.list(status="succeeded") if run["title"] != "bill"]


def test_each_customer_gets_a_digest_in_their_own_morning(engine):
    web = TestClient(api)
    web.put("/customers/ada?timezone=Europe/London")
    web.put("/customers/kenji?timezone=Europe/London")
    assert web.put("/customers/kenji?timezone=Asia/Tokyo").json()["nextDigest"].startswith("2030-03-01T23:00")
    assert web.put("/customers/bob?timezone=Mars").status_code == 422

    engine.advance("8h")
    assert sent(engine) == ["Good morning, ada."]
    web.delete("/customers/ada")
    engine.advance("1d")
    assert sent(engine) == ["Good morning, kenji.", "Good morning, ada."]

    with pytest.raises(Forbidden):
        app.client.runs.start(kind="script", body="echo hello")


def test_only_an_unpaid_order_gets_a_reminder_after_three_days(engine):
    web = TestClient(api)
    unpaid, paid = ({"id": str(uuid4()), "customer": name, "prices": ["0.10", "0.20"]} for name in ("ada", "bob"))
    for order in (unpaid, unpaid, paid):
        assert web.post("/orders?day=2030-03-01", json=order).json() == {"total": "0.30", "due": "2030-03-15"}
    web.post(f"/orders/{paid['id']}/payment")

    engine.advance("71h")
    assert sent(engine) == []
    engine.advance("1h")
    assert sent(engine) == [f"Dear ada, order {unpaid['id']} is not paid yet."]
