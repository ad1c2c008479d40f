"""An incremental job goes on where it was after an export and its import."""

from tests.schedules.helpers import at, runs_of

COUNTING = """
steps: [{sleep: 0s}]
output:
  count: ${{ (schedule.previous.output.count if schedule.previous.output else 0) + 1 }}
  since: ${{ schedule.previous.scheduled_at }}
  token: ${{ secrets.TOKEN }}
"""
TOKEN = "correct horse battery"


def test_the_watermark_and_its_output_survive_two_moves(make_rig, rig, tmp_path):
    old, between = (make_rig(home=tmp_path / name) for name in ("old", "between"))
    old.client.secrets.set("TOKEN", TOKEN)
    old.client.schedules.create(name="counter", **old.pipeline(COUNTING), cron="0 * * * *")
    old.advance("2h")
    old.client.export_to(file := tmp_path / "export.yaml")
    assert TOKEN not in file.read_text()
    between.client.import_from(file)
    between.client.export_to(file)

    rig.advance("2h")
    rig.client.import_from(file)
    rig.client.secrets.set("TOKEN", TOKEN)
    rig.client.maintenance(False)
    rig.advance("2h")
    outputs = [run["output"] for run in runs_of(rig, "counter")]
    assert [(output["count"], output["since"]) for output in outputs] == [(3, at("2h")), (4, at("3h"))]
