"""Settings of the installation that are not secret."""

import pytest

from onbeat.core.errors import Conflict, Invalid, NotFound, TooLarge

GREET = """
steps:
  - if: vars.ENABLED | default("yes") == "yes"
    run: echo "$PLACE"
    env: {PLACE: "${{ vars.REGION }}"}
output: ${{ vars.REGION }}
"""


def test_steps_read_the_current_value_unmasked_also_on_a_separate_worker(make_rig, neighbour):
    server = make_rig(work="none")
    worker = neighbour(server, ticking=False)

    def run():
        run_id = server.start(GREET)
        return worker.until(
            lambda: server.pump() or ((found := server.client.runs.get(run_id))["finishedAt"] and found)
        )

    assert "onbeat var set REGION VALUE" in run()["error"]
    for value in ("eu-west-1", "süd $(x)"):
        server.client.vars.set("REGION", value)
        ended = run()
        assert (ended["output"], server.log(ended["id"])) == (value, f"{value}\n")
    server.client.vars.set("ENABLED", "no")
    assert run()["steps"][0]["status"] == "skipped"


def test_vars_are_set_listed_and_deleted(rig):
    stored = rig.client.vars
    for name, value in (("a", "1"), ("A", ""), ("a", "2")):
        stored.set(name, value)
    for name, value, error in (("b c", "1", Invalid), ("b", "\0", Invalid), ("b", "x" * 65_537, TooLarge)):
        with pytest.raises(error):
            stored.set(name, value)
    assert {each["name"]: each["value"] for each in stored.list()} == {"a": "2", "A": ""}
    stored.delete("a")
    with pytest.raises(NotFound, match="no var 'a'"):
        stored.delete("a")
    assert [each["name"] for each in stored.list()] == ["A"]


def test_groups_and_throttles_read_them(sqlite_rig):
    client, job = sqlite_rig.client, {"kind": "graph", "target": "job"}
    gates = "concurrency: {group: 'db-${{ vars.DB }}', policy: skip}\n"
    gates += "throttle: {key: '${{ vars.API }}', limit: 2, period: 1h}\n"
    (sqlite_rig.folder / "job.yaml").write_text(gates + "steps: [{sleep: 1d}]")
    assert {each["name"] for each in client.apply(sqlite_rig.folder)["missing"]} == {"DB", "API"}
    with pytest.raises(Invalid, match="onbeat var set DB"):
        client.runs.start(**job)
    client.vars.set("API", "crm")
    for name in ("a", "b"):
        client.vars.set("DB", name)
        client.runs.start(**job)
        with pytest.raises(Conflict, match=f"db-{name}"):
            client.runs.start(**job)
    client.vars.set("DB", "c")
    with pytest.raises(Conflict, match="throttle 'crm'"):
        client.runs.start(**job)


def test_the_input_of_a_schedule_or_a_handler_reads_them_for_each_run(sqlite_rig):
    rig, client, job = sqlite_rig, sqlite_rig.client, {"kind": "graph", "target": "job"}
    (rig.folder / "job.yaml").write_text(
        "input_schema: {properties: {n: {type: integer}}}\nsteps: [{sleep: 1s}]\n"
        "schedules: [{every: 1h, input: {n: '${{ vars.N | int }}'}, tags: [file]}]"
    )
    assert [each["name"] for each in client.apply(rig.folder)["missing"]] == ["N"]
    client.handlers.set("after", on="run.succeeded", schedule="job", **job, input={"a": "${{ vars.N ~ event.type }}"})
    inputs = {
        "typed": {"n": "${{ vars.N | int + 1 }}"},
        "quoted": {"a": "${{ '${{ vars.N }}' }}"},
        "foreign": {"a": "${{ github.sha }} vars"},
    }
    for name, given in inputs.items():
        client.schedules.create(name=name, **job, interval="1h", overlapScope="schedule", input=given, tags=[name])
    for change in ({"priority": "low"}, {"onFile": f"{rig.folder}/*.csv"}, {"onFile": None}):
        client.schedules.update("typed", **change)
    with pytest.raises(Invalid, match=r"only `vars` .* not 'event'"):
        client.schedules.update("foreign", input={"a": "${{ vars.N ~ event.type }}"})

    rig.advance("1h")
    assert "onbeat var set N" in client.schedules.get("job")["lastRunReason"]
    for value in ("1", "7"):
        client.vars.set("N", value)
        rig.advance("61m")

    def seen(tag):
        return [value for run in client.runs.list(tags=[tag]) for value in run["input"].values()]

    assert (seen("file"), seen("typed")) == ([7, 1], [8, 2])
    assert seen("handler:after") == ["7run.succeeded", "1run.succeeded"]
    assert {*seen("quoted"), *seen("foreign")} == {"${{ vars.N }}", "${{ github.sha }} vars"}


def test_a_signal_s_group_sees_the_input_as_it_was_worked_out(sqlite_rig):
    client = sqlite_rig.client
    (sqlite_rig.folder / "app.py").write_text(
        "from onbeat import App\napp = App()\n"
        "@app.signal(concurrency={'group': '${{ vars.DB }}-${{ input.who }}', 'policy': 'skip'})\n"
        "def bill(who: str): ...\n"
    )
    assert [each["name"] for each in client.apply(sqlite_rig.folder)["missing"]] == ["DB"]
    client.vars.set("DB", "eu")
    client.schedules.create(name="bill", kind="signal", target="bill", cron="@daily", input={"who": "${{ vars.DB }}"})
    client.schedules.run("bill")
    with pytest.raises(Conflict, match="eu-eu"):
        client.runs.start(kind="signal", target="bill", input={"who": "eu"})


def test_the_condition_of_a_schedule_or_a_handler_reads_them_for_each_event(sqlite_rig):
    client = sqlite_rig.client
    sqlite_rig.publish("first", "steps: [{sleep: 1s}]")
    fields = {**sqlite_rig.node("shell", run="true"), "afterRun": ["first"]}
    client.schedules.create(name="next", condition="vars.ON == 'yes' and event.upstream", **fields)
    client.handlers.set(
        "told", on="schedule.paused", condition="vars.ON == 'yes'", **sqlite_rig.node("shell", run="true")
    )
    for value in ("no", "yes"):
        client.vars.set("ON", value)
        client.runs.start(kind="graph", target="first")
        sqlite_rig.advance("2s")
        client.schedules.pause("next")
        client.schedules.resume("next")
    assert len(client.runs.list(tags=["handler:told"])) == 1
    (sqlite_rig.folder / "onbeat.yaml").write_text("handlers: {h: {on: run.failed, if: vars.NEW, run: 'true'}}")
    assert [each["name"] for each in client.apply(sqlite_rig.folder)["missing"]] == ["NEW"]
    assert [tick["outcome"] for tick in sqlite_rig.ticks("next")] == ["skipped:filter", "triggered"]
    with pytest.raises(Invalid, match="only `event` and `vars`, not 'secrets'"):
        client.schedules.create(condition="secrets.A", **fields)
