"""Each how-to's example does what its page says."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest

from onbeat.testing import onbeat_engine  # noqa: F401
from tests.docs.pages import ROOT, blocks
from tests.docs.reader import Reader
from tests.schedules.events.support import look
from tests.support.loopback import loopback_server
from tests.support.rig import START

pytestmark = pytest.mark.parametrize("onbeat_engine", [START], indirect=True, ids=["engine"])
ANSWER = b'{"state": "done", "rows": 3}\n'


@pytest.fixture
def reader(onbeat_engine, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    with loopback_server((200, {}, ANSWER)) as web:
        yield Reader(onbeat_engine, web, monkeypatch)


def test_from_cron(reader, tmp_path):
    reader.program("bin/crontab", f"echo HOME={tmp_path}; echo '0 2 * * * ./backup.sh'")
    reader.program("backup.sh", "echo backed up")

    assert "backed up\n" in reader.follow("from-cron.md")
    assert not reader.engine.client.schedules.get("backup")["enabled"]


def test_from_airflow(reader):
    reader.follow("from-airflow.md")

    loads = re.findall(r"loading (\w+) for 2026-03-(\d+)", reader.type("onbeat logs --grep loading"))
    assert sorted(loads) == [("eu", "01"), ("eu", "02"), ("us", "01"), ("us", "02")]


def test_from_celery_beat(reader):
    reader.follow("from-celery-beat.md")
    reader.engine.advance("8h")

    scheduled, manual = reader.engine.client.runs.list()
    assert scheduled["scheduledAt"].startswith("2027-01-04T07:30")
    assert scheduled["output"] == manual["output"] == "sent the digest of 7 days"


def test_containers(reader, tmp_path):
    reader.program("bin/docker", f'echo "$@" >> {tmp_path}/calls; [ "$1" = rm ] || echo "$TOKEN" > {tmp_path}/token')

    reader.follow("containers.md")

    (run,) = reader.engine.client.runs.list()
    started, removed = Path("calls").read_text().splitlines()
    assert f"--name onbeat-{run['id']} " in started
    assert removed == f"rm --force onbeat-{run['id']}"
    assert Path("token").read_text() == "a-long-token\n"
    assert "a-long-token" not in started


def test_ssh_sends_input_as_data(reader):
    # Like ssh, it joins what follows the host into one line for a shell.
    reader.program("bin/ssh", 'while [ "$1" = -o ]; do shift 2; done; shift; exec sh -c "$*"')
    reader.program("bin/timeout", 'shift; exec "$@"')
    reader.program("vacuum.sh", 'echo "vacuumed <$1>"')

    assert "vacuumed <orders>" in reader.follow("ssh.md")
    assert "vacuumed <a; $(b)>" in reader.type("""onbeat run vacuum.yaml --input '{"table": "a; $(b)"}'""")


def test_the_heartbeat_stops_with_the_ticks(reader):
    reader.follow("monitoring.md")
    reader.engine.advance("2m")
    reader.type("onbeat maintenance on")
    reader.engine.advance("2m")

    assert [request.path for request in reader.web.requests] == ["/private/address"] * 2


def test_calendars(reader):
    reader.program("payroll.sh", "true")

    reader.follow("calendars.md")

    assert reader.engine.client.schedules.get("payroll")["nextRunAt"].startswith("2027-01-29T18:00")
    assert "Winter break" in reader.type("onbeat calendar get office")


def test_backfill(reader):
    reader.follow("backfill.md")

    found = reader.type("onbeat logs --grep exporting")
    assert re.search(r"from the start to 2026-03-01T02", found)
    assert re.search(r"from 2026-03-02T02\S+ to 2026-03-03T02", found)


def test_events(reader):
    for name in ("load", "report", "deploy"):
        reader.program(f"{name}.sh", "true")
    reader.write("inbox/notes.txt", "")
    reader.follow("events.md")
    client = reader.engine.client

    client.schedules.run("deploy", event={"body": {"ref": "refs/heads/main", "after": "abc"}})
    reader.write("inbox/orders.csv", "1,2\n")
    for _ in range(2):
        look(reader.engine)
        reader.engine.advance("6s")

    inputs = {run["scheduleName"]: run["input"] for run in client.runs.list(status="succeeded")}
    assert inputs == {"load": {}, "report": {}, "deploy": {"commit": "abc"}}


@pytest.mark.parametrize(("page", "text"), [("alerts.md", "sample schedule.failing"), ("connectors.md", "Shipped v2")])
def test_messages(reader, page, text):
    reader.web.answer = lambda _: (200, {}, b"ok")

    reader.follow(page)

    (request,) = reader.web.requests
    assert text in json.loads(request.body)["text"]


def test_waiting(reader):
    reader.follow("waiting.md")
    reader.engine.settle()
    (run,) = reader.engine.client.runs.list(waiting=True)

    assert "Send 3 rows?" in reader.type(f"onbeat runs get {run['id']}")
    reader.type(f"onbeat runs approve {run['id']}")
    assert "sending" in reader.type(f"onbeat logs -f {run['id']}")


def test_apply(reader):
    reader.follow("apply.md")
    reader.engine.advance("5m")

    assert {schedule["name"] for schedule in reader.engine.client.schedules.list()} == {"often", "nightly"}
    assert "syncing eu-west-1" in reader.type("onbeat logs --grep syncing")
    assert "page" in reader.type("onbeat handler list")


def test_python(reader, monkeypatch):
    reader.follow("python.md")

    assert reader.python(blocks(ROOT / "docs/python.md", "python")[1]) == "billed acme for March\n"
    monkeypatch.syspath_prepend(Path.cwd())
    try:
        runpy.run_path("test_jobs.py")["test_a_delayed_bill"](reader.engine)
    finally:
        sys.modules.pop("jobs", None)


def test_artifacts(reader):
    reader.follow("artifacts.md")

    assert Path("orders.csv").read_bytes() == ANSWER


def test_secrets(reader):
    assert "uploading with ********\n" in reader.follow("secrets.md")


def test_access(reader):
    assert re.search(r"create +key +shop|key +shop +create", reader.follow("access.md"))
    assert reader.engine.client.keys.list()[0]["only"] == ["bill", "remind"]


def test_admission(reader):
    assert "deploying to eu" in reader.follow("admission.md")
