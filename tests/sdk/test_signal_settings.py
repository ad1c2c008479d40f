import pytest

from onbeat.core.errors import Conflict, Invalid
from tests.sdk.shop_jobs import ship


def test_a_signal_brings_its_env_group_throttle_priority_and_retries(shop):
    runs = shop.client.runs
    shop.client.secrets.set("TOKEN", "seven-7")
    failing, behind, elsewhere = ship.enqueue(fails=True), ship.enqueue("main"), ship.enqueue("north")
    with pytest.raises(Conflict, match="throttle 'signal:ship' allows 3 per 1h"):
        ship.enqueue("south")

    assert elsewhere.result() == ("eu", 7)
    assert runs.get(elsewhere.id)["priority"] == "low"
    shop.advance("39s")
    assert runs.get(failing.id)["steps"][0]["attempts"] == 2
    assert "ship-main" in runs.get(behind.id)["waitingFor"]
    shop.advance("1s")
    assert (runs.get(failing.id)["status"], runs.get(behind.id)["status"]) == ("failed", "succeeded")

    as_a_step = runs.start(kind="pipeline", body="steps: [{uses: ship, env: {REGION: us}}]")
    assert runs.wait(as_a_step["id"])["output"] == ["us", 7]


def test_a_schedule_follows_its_signals_settings_and_bad_ones_are_refused(sqlite_rig):
    rig, file = sqlite_rig, sqlite_rig.folder / "jobs.py"

    def apply(settings, parameters=""):
        function = f"def job({parameters}): return os.environ.get('A')"
        file.write_text(f"import os, onbeat\napp = onbeat.App()\n@app.signal({settings})\n{function}")
        rig.client.apply(file)

    apply("")
    rig.client.schedules.set("mine", kind="signal", target="job", interval="1m")
    apply("env={'A': 'new'}, priority='high'")
    rig.advance("1m")
    run = rig.client.runs.get(rig.client.schedules.get("mine")["lastRunId"])
    assert (run["output"], run["priority"]) == ("new", "high")

    for settings, parameters, cause in [
        ("concurrency={'limt': 2}", "", "the signal job: .*Did you mean 'limit'"),
        ("env={'A': '${{ steps.a.output }}'}", "", "steps"),
        ("", "data: bytes", "'data' of job cannot travel as JSON"),
    ]:
        with pytest.raises(Invalid, match=cause):
            apply(settings, parameters)


@pytest.mark.parametrize("given", [{}, {"config": {"depot": "north"}}, {"input": {"depot": "north"}}])
def test_a_retry_of_a_signal_joins_the_group_of_its_arguments(shop, given):
    runs = shop.client.runs
    cancelled = runs.start(kind="signal", target="ship", requires="absent", **given)["id"]
    runs.cancel(cancelled)
    holder = runs.start(kind="signal", target="ship", requires="absent", **given)["id"]
    assert f"held by {holder}" in runs.get(runs.retry(cancelled)["id"])["waitingFor"]


def test_a_handler_joins_the_group_of_the_input_that_its_event_gives(shop):
    runs = shop.client.runs
    holder = runs.start(kind="signal", target="ship", requires="absent", input={"depot": "run.failed"})["id"]
    shop.client.handlers.set("h", on="run.failed", kind="signal", target="ship", input={"depot": "${{ event.type }}"})
    runs.wait(runs.start(kind="pipeline", body="steps: [run: 'false']")["id"])
    (handling,) = runs.list(tags=["handler:h"])
    assert runs.get(handling["id"])["waitingFor"] == f"concurrency group 'ship-run.failed', held by {holder}"


def test_a_config_value_that_is_an_expression_joins_the_group_of_its_result(shop):
    def start(**given):
        return shop.client.runs.start(kind="signal", target="ship", requires="absent", **given)["id"]

    shop.client.vars.set("DEPOT", "west")
    holder = start(input={"depot": "west"})
    second = start(config={"depot": "${{ vars.DEPOT }}", "fails": "${{ run.attempt > 1 }}"})
    assert f"'ship-west', held by {holder}" in shop.client.runs.get(second)["waitingFor"]
    with pytest.raises(Invalid, match=r"concurrency group.*run\.id"):
        start(config={"depot": "${{ run.id }}"})
