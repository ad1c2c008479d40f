"""Writes a backup of the current format, with something in every state, and the records that it shows.

python -m tests.operations.formats.make
"""

import json
import os
import tempfile
from pathlib import Path

from onbeat.server.config import Config
from onbeat.storage.migrate import FORMAT
from onbeat.storage.tables import instances
from tests.operations.formats.make_live import work_of
from tests.support.rig import Rig

REPORT = """
input_schema: {type: object, properties: {region: {type: string, default: eu}}}
throttle: {limit: 100, period: 1d}
steps:
  - id: squares
    for_each: [1, 2, 3]
    code: return item * item
  - id: token
    run: echo "$TOKEN"
    env:
      TOKEN: ${{ secrets.TOKEN }}
  - sleep: 90m
  - code: return [input["region"], steps["squares"]["output"], steps["token"]["output"]["stdout"][::-1], %d]
"""


def snapshot(client):
    return work_of(client) | {
        "workflows": [client.workflows.get(f"report@{number}") for number in (1, 2)],
        "handlers": client.handlers.list(),
        "secrets": client.secrets.list(),
        "keys": client.keys.list(),
    }


def fill(rig):
    client = rig.client
    client.secrets.set("TOKEN", "not-a-real-token")
    client.keys.create("reader", "read")
    for number in (1, 2):
        client.workflows.set("report", body=REPORT % number, publish=True)
    alert = {"kind": "node", "target": "code", "config": {"source": "return event['type']"}}
    client.handlers.set("alert", on="schedule.failing", **alert)
    client.schedules.create(name="hourly", kind="graph", target="report", cron="@hourly", overlapPolicy="buffer-one")
    client.schedules.create(
        name="broken", kind="script", target="broken.sh", body="exit 3\n", interval="1h", tags=["é"]
    )
    client.schedules.create(name="paused", **alert, cron="0 9 * * MON", timezone="Asia/Tokyo", enabled=False)
    rig.advance("3h10m")


def main():
    here = Path(__file__).parent
    os.environ["LOGNAME"] = "operator"
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Config(Path(folder), ticking=True, work="any"), Path(folder))
        fill(rig)
        rig.system.database.transact(lambda tx: tx.write(instances.delete()))  # it names the machine
        rig.client.backup(here / f"{FORMAT}.onbeat")  # refused if this format has its fixture already
        (here / f"{FORMAT}.json").write_text(json.dumps(snapshot(rig.client), indent=1) + "\n")
        rig.close()


if __name__ == "__main__":
    main()
