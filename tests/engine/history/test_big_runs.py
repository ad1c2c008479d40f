"""Reading a run costs what is shown."""

import tracemalloc

import pytest

from onbeat.core.errors import Invalid, NotFound
from tests.engine.support import begun, blocked, ended


def test_the_items_of_a_for_each_are_listed_in_pages(rig):
    rig.client.secrets.set("TOKEN", "open-sesame")
    rig.publish("child", "steps:\n- code: return 'x' * 2000 if input['n'] != 1 else 1 / 0")
    run_id = rig.start(f"""
        steps:
          - id: each
            for_each: [0, 1, "${{{{ secrets.TOKEN }}}}"]
            workflow: {{name: child, input: {{n: "${{{{ item }}}}"}}}}
            continue_on_error: true
          - {{id: slow, for_each: [a, b], max_parallel: 1, run: '{blocked("slow")}'}}
          - {{id: plain, run: "true"}}
    """)
    begun(rig, "slow")
    runs = rig.client.runs
    first, second, third = listed = runs.items(run_id, "each")
    assert [(item["item"], item["value"], item["status"]) for item in listed] == [
        (0, 0, "succeeded"),
        (1, 1, "failed"),
        (2, "********", "succeeded"),
    ]
    assert first["output"] == runs.get(first["childRunId"])["output"] == "x" * 2000
    assert "ZeroDivisionError" in second["error"]
    assert runs.items(run_id, "each", status="failed") == runs.items(run_id, "each", start=1, limit=1) == [second]
    page = rig.client.transport.call("GET", f"/runs/{run_id}/steps/each/items", limit=2)
    assert (page["next"], runs.items(run_id, "each", start=2)) == ("1", [third])
    assert "2,002 characters" in runs.items(run_id, "each", value_limit=1000)[0]["output"]["cut_off"]["output"]

    assert [item["status"] for item in runs.items(run_id, "slow")] == ["running", "pending"]
    runs.cancel(run_id)
    ended(rig, run_id)
    assert [item["status"] for item in runs.items(run_id, "slow")] == ["cancelled", "skipped"]
    with pytest.raises(Invalid, match="has no for_each"):
        runs.items(run_id, "plain")
    with pytest.raises(NotFound, match="has no step"):
        runs.items(run_id, "other")


def test_a_page_of_runs_has_large_values_whole_and_masked_or_leaves_them_out(rig):
    rig.client.secrets.set("TOKEN", "open-sesame")
    given = [{"text": "é" * size + "open-sesame"} for size in (1, 2_000, 300_000) * 2]
    rig.client.runs.start_many([{**rig.node("code", source="return input"), "input": each} for each in given])
    rig.settle()
    masked = [{"text": each["text"].replace("open-sesame", "********")} for each in reversed(given)]
    assert [(run["input"], run["output"]) for run in rig.client.runs.list()] == list(zip(masked, masked, strict=True))
    brief = [(*run["input"], *run["output"]) for run in rig.client.runs.list(value_limit=1000, limit=3)]
    assert brief == [("cut_off", "cut_off"), ("cut_off", "cut_off"), ("text", "text")]


def test_large_outputs_pass_through_a_few_at_a_time(sqlite_rig):
    rig = sqlite_rig
    body = "output: 1\nsteps: [{for_each: '${{ range(40) }}', code: 'import os; return os.urandom(250_000).hex()'}]"
    run_id = rig.start(body)
    rig.settle()
    assert list(rig.client.runs.get(run_id, value_limit=1000)["steps"][0]["output"]) == ["cut_off"]
    tracemalloc.start()
    try:
        size = sum(map(len, rig.client.transport.content(f"/runs/{run_id}")))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size > 20_000_000 > 2 * peak


def test_item_outputs_that_are_too_large_to_gather_are_never_read(rig, monkeypatch):
    read = []
    monkeypatch.setattr("onbeat.engine.runs.outputs.read_compressed", lambda ids, _tx: read.extend(ids) or {})
    run = rig.run("steps: [{for_each: [1, 2, 3, 4, 5, 6], code: return 'x' * 900_000}]")
    assert (run["status"], read) == ("succeeded", [])
    assert "exceed 4 MiB" in str(run["output"])
