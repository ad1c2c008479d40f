"""Finding a run, an item, or a place in a log."""

from onbeat.engine.history import run_search
from tests.engine.support import begun, blocked, ended, release


def test_runs_are_found_by_the_words_that_a_list_shows(rig, monkeypatch):
    runs, schedules = rig.client.runs, rig.client.schedules
    rig.publish("report", "steps: [sleep: 1h]")
    report = runs.start(kind="graph", target="report", tags=['Zürich "50%"'])["id"]
    script = runs.start(kind="script", target="backup.sh", body="exit 3")["id"]
    ended(rig, script)
    ids = [
        schedules.create(name=name, cron="0 0 1 1 *", **rig.node("shell", run="true"))["id"]
        for name in ("Nightly", "old")
    ]
    nightly, old = (schedules.run(each)["id"] for each in ids)
    schedules.delete("old")

    def found(text, **filters):
        return [run["id"] for run in runs.list(search=text, **filters)]

    for searched in (100, 1):
        monkeypatch.setattr(run_search, "RUNS_SEARCHED", searched)
        assert found("report@1") == found("REPORT") == found('zürich "50%') == found(report) == [report]
        assert found("backup.sh") == found("code 3") == [script]
        assert (found("night"), found("old")) == ([nightly], [old])
        assert sorted(found("trigger:manual", limit=2)) == sorted([nightly, old])
        assert found("report", status="failed") == found("report@2") == found("b_ckup") == found("%p") == []
        assert found(ids[0]) == found("schedule:") == found(report[-10:]) == []


def test_failed_items_come_first_and_are_found_by_value_or_error(sqlite_rig):
    rig = sqlite_rig
    run = rig.start(f"""
        nodes:
          tolerated: {{run: exit 1, continue_on_error: true}}
          sync:
            needs: [tolerated]
            for_each: [Oslo, Rome, Bern, Riga, Kyiv, Graz]
            max_parallel: 1
            run: 'case $ONBEAT_ITEM in R*) exit 7;; Kyiv) {blocked("last")};; esac'
    """)
    begun(rig, "last")
    counts = [step["itemCounts"] for step in rig.client.runs.get(run)["steps"]]
    assert counts == [None, {"succeeded": 2, "failed": 2, "running": 1, "pending": 1}]

    def values(**query):
        page = rig.client.transport.call("GET", f"/runs/{run}/steps/sync/items", **query)
        return [item["value"] for item in page["items"]], page["next"]

    first, cursor = values(failedFirst=True, limit=3)
    assert first == ["Rome", "Riga", "Oslo"]
    assert values(failedFirst=True, cursor=cursor) == (["Bern", "Kyiv", "Graz"], None)
    assert values(q="oSL")[0] == ["Oslo"]
    assert values(q="code 7")[0] == ["Rome", "Riga"]
    release(rig, "last")
    assert ended(rig, run)["failedStep"] == "sync"


def test_a_log_is_paged_backwards_and_downloaded_across_a_retry(rig):
    first = rig.run(
        "steps: [{id: a, for_each: [x, y], max_parallel: 1, run: printf $ONBEAT_ITEM}, {id: b, run: echo z; exit 1}]"
    )
    run = ended(rig, rig.client.runs.retry(first["id"])["id"])
    assert run["startedBy"] == first["startedBy"] is not None
    assert [item["reused"] for item in rig.client.runs.items(run["id"], "a")] == [True, True]
    path, transport = f"/runs/{run['id']}/logs", rig.client.transport
    x, y, z = rig.client.runs.logs(run["id"])
    assert transport.call("GET", path, before=z["cursor"]) == {"items": [x, y], "next": y["cursor"]}
    assert transport.call("GET", path, before=z["cursor"], limit=1)["items"] == [y]
    assert transport.call("GET", path, before=x["cursor"]) == {"items": [], "next": None}
    assert b"".join(transport.content(path, download=True)) == b"==> a[0] <==\nx\n==> a[1] <==\ny\n==> b <==\nz\n"
    assert b"".join(transport.content(path, download=True, step="b")) == b"z\n"
