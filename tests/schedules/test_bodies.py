"""What a schedule runs."""

import pytest

from onbeat.core.errors import Conflict, Invalid, NotFound
from tests.schedules.helpers import NAP, at, column, create, runs_of

TYPED = "input_schema: {type: object, properties: {nap: {type: %s}}}" + NAP


def test_a_script_is_stored_by_content_and_the_record_says_when_the_file_differs(sqlite_rig):
    rig = sqlite_rig
    script = rig.folder / "job.sh"
    script.write_text("echo one\n")
    schedule = create(rig, kind="script", target="job.sh", body=script.read_text(), folder=str(rig.folder))
    assert not rig.client.schedules.get(schedule)["fileChanged"]

    script.write_text("echo two\n")
    rig.advance("1m")
    assert column(rig.client.schedules.list(), "fileChanged") == [True]

    assert not rig.client.schedules.update(schedule, body=script.read_text())["fileChanged"]
    rig.advance("1m")
    assert [run["output"]["stdout"] for run in runs_of(rig, schedule)] == ["one", "two"]


def test_the_target_must_exist(sqlite_rig):
    rig = sqlite_rig
    rig.publish("draft", NAP, publish=False)
    for fields, error, message in [
        ({"kind": "graph", "target": "nowhere"}, NotFound, "no workflow"),
        ({"kind": "graph", "target": "draft"}, Conflict, "--publish"),
        ({"kind": "graph", "target": "draft@2"}, NotFound, "no version 2"),
        ({"kind": "signal", "target": "nowhere"}, NotFound, "no signal"),
        ({"kind": "node", "target": "slack.pots"}, Invalid, "slack.post"),
    ]:
        with pytest.raises(error, match=message):
            create(rig, **fields)


def test_a_floating_schedule_follows_a_rollback_and_a_pinned_one_stays(sqlite_rig):
    rig = sqlite_rig
    rig.publish("job", NAP)
    rig.publish("job", "description: second" + NAP)
    floating, pinned = (create(rig, kind="graph", target=target, input={"nap": None}) for target in ("job", "job@2"))
    rig.advance("1m")
    rig.client.workflows.publish("job", 1)
    rig.advance("1m")

    assert column(runs_of(rig, floating), "version") == [2, 1]
    assert column(runs_of(rig, pinned), "version") == [2, 2]


def test_a_graph_file_must_be_stored_first(sqlite_rig):
    graph = {**sqlite_rig.pipeline("nodes: {a: {sleep: 1s}}"), "target": "deploy.yaml"}
    hint = r"workflow set deploy deploy\.yaml.*-w deploy"
    with pytest.raises(Invalid, match=hint):
        create(sqlite_rig, **graph)
    with pytest.raises(Invalid, match=hint):
        sqlite_rig.client.handlers.set("h", on="run.failed", **graph)


def test_input_is_checked_on_create_update_and_publish_but_not_by_ticks(rig):
    rig.publish("job", TYPED % "string")
    job = {"kind": "graph", "target": "job"}
    with pytest.raises(Invalid, match="nap"):
        create(rig, **job, input={"nap": 1})
    floating = create(rig, **job, input={"nap": "1s"}, name="floating")
    create(rig, **job, version=1, input={"nap": "1s"}, name="pinned")
    with pytest.raises(Invalid, match="nap"):
        rig.client.schedules.update(floating, input={"nap": 1})

    with pytest.raises(Conflict, match="floating") as refusal:
        rig.publish("job", TYPED % "integer")
    assert "pinned" not in refusal.value.message
    assert rig.client.workflows.get("job")["version"] == 1

    rig.publish("job", TYPED % "integer", force=True)
    rig.advance("1m1s")
    assert [(run["version"], run["input"], run["status"]) for run in runs_of(rig, floating)] == [
        (2, {"nap": "1s"}, "succeeded")
    ]


def test_runs_carry_the_schedules_tags_and_names_are_unique(rig):
    schedule = create(rig, name="nightly", tags=["billing"])
    with pytest.raises(Conflict, match=schedule):
        create(rig, name="nightly")
    create(rig, name="Nightly")
    rig.advance("1m")

    assert column(rig.client.runs.list(tags=["billing"]), "tags") == [[f"schedule:{schedule}", "billing"]]
    assert rig.client.schedules.get("nightly") == rig.client.schedules.get(schedule[:12])


def test_a_run_waits_for_the_capability_that_its_schedule_requires(sqlite_rig):
    rig = sqlite_rig
    plain, special = create(rig, "1ms"), create(rig, "1ms", requires="gpu")
    rig.advance("61s")
    waiting = rig.client.runs.get(runs_of(rig, special)[0]["id"])
    assert (waiting["status"], waiting["waitingFor"]) == ("queued", "a worker that provides gpu")
    assert (rig.client.schedules.get(plain)["requires"], runs_of(rig, plain)[0]["status"]) == ("polyglot", "succeeded")

    rig.restart(provides=("gpu",))
    rig.advance("1m")
    assert column(runs_of(rig, special), "status") == ["succeeded", "succeeded"]
    assert column(runs_of(rig, plain), "status") == ["succeeded", "queued"]


SEEN = "output: {at: '${{ schedule.scheduled_at }}', before: '${{ schedule.previous }}', name: '${{ schedule.name }}'}"


def seen(run):
    return run["output"]["at"], run["output"]["before"]["scheduled_at"]


def test_a_run_sees_its_schedule_and_the_previous_success(sqlite_rig):
    rig = sqlite_rig
    schedule = create(rig, header=SEEN, name="loader")
    rig.advance("2m")
    first, second = runs_of(rig, schedule)

    nothing = {"run_id": None, "scheduled_at": None, "output": None}
    assert first["output"] == {"at": at("1m"), "name": "loader", "before": nothing}
    assert second["output"]["before"] == {"run_id": first["id"], "scheduled_at": at("1m"), "output": first["output"]}
    assert rig.run(SEEN + NAP, input={"nap": None})["output"] == {"at": None, "name": None, "before": nothing}


def test_a_manual_run_reads_the_watermark_and_leaves_it(sqlite_rig):
    rig = sqlite_rig
    schedule = create(rig, header=SEEN)
    rig.advance("90s")
    rig.client.schedules.run(schedule)
    rig.advance("30s")

    assert list(map(seen, runs_of(rig, schedule))) == [(at("1m"), None), (at("90s"), at("1m")), (at("2m"), at("1m"))]


def test_a_retry_keeps_its_deadline_and_never_moves_the_watermark_back(rig):
    schedule = create(rig, "10s", header=SEEN)
    rig.advance("2m5s")
    cancelled = rig.client.runs.cancel(runs_of(rig, schedule)[-1]["id"])
    rig.advance("70s")
    retry = rig.client.runs.retry(cancelled["id"])
    rig.advance("1m")

    assert seen(rig.client.runs.get(retry["id"])) == (at("2m"), at("1m"))
    assert seen(runs_of(rig, schedule)[-1]) == (at("4m"), at("3m"))
