"""Searching the logs of many runs."""

import re
import threading

import pytest

from onbeat.core.errors import Invalid
from onbeat.engine.history import line_matching, log_search
from onbeat.engine.runs import log_buffer
from tests.engine.support import begun, blocked, ended, release


def test_a_search_finds_whole_lines_in_the_runs_that_its_filters_leave(rig, monkeypatch):
    monkeypatch.setattr(log_search, "_CHUNKS_AT_ONCE", 2)
    rig.publish("old", r"steps: [run: printf 'error one\r\nfine\n']")
    old = rig.client.runs.start(kind="graph", target="old")["id"]
    rig.advance("3d")
    split = rig.start(
        f"""
        nodes:
          halves: {{run: 'printf "fine\\\\ner"; {blocked("half")}; printf "ror two\\\\nerror unended"'}}
          items: {{for_each: [a, b], run: echo error $ONBEAT_ITEM; exit 1, max_parallel: 1}}
        """,
        tags=["new"],
    )
    begun(rig, "half")
    rig.until(lambda: rig.log(split, "halves") and rig.client.runs.get(split)["steps"][1]["finishedAt"])
    release(rig, "half")
    ended(rig, split)
    long = rig.run("steps: [code: print('x' * 100_000 + 'error long' + 'y' * 100_000)]")["id"]

    def found(pattern="^error", **filters):
        return [line["text"].removeprefix("error ") for line in rig.client.runs.search_logs(pattern, **filters)]

    assert found() == ["a", "b", "two", "unended", "one"]
    assert found(since="2d") == found(tags=["new"]) == found(status="failed") == found(run=split) == found()[:4]
    assert found(workflow="old") == found("(?i)ONE$") == ["one"]
    assert found(waiting=True) == []
    assert found(limit=1) == ["a"]
    assert found(r"fine\s+error") == []
    source = {"runId": split, "step": "items", "item": 1, "attempt": 1, "at": "2027-01-07T00:00:00Z"}
    assert list(rig.client.runs.search_logs("error", step="items", item=1)) == [
        {
            **source,
            "runName": "pipeline",
            "cursor": rig.client.runs.logs(split, step="items", item=1)[-1]["cursor"],
            "text": "error b",
        }
    ]
    (clipped,) = found("error long")
    assert "xerror longy" in clipped and len(clipped) < 2_100
    assert [line["runId"] for line in rig.client.runs.search_logs("error (long|one)")] == [long, old]


def test_a_search_names_the_logs_that_were_truncated(sqlite_rig, monkeypatch):
    rig = sqlite_rig
    monkeypatch.setattr(log_buffer, "LONGEST_LOG", 2**20)
    run = rig.start(f"steps: [{{id: flood, run: 'seq 500000; {blocked('end')}'}}, {{id: whole, run: seq 120000}}]")
    begun(rig, "end")
    rig.until(lambda: "too long" in rig.log(run, "flood"))
    rig.clock.advance(5_000)
    release(rig, "end")
    ended(rig, run)
    dropped = int(re.search(r"([\d,]+) characters of log dropped", rig.log(run, "flood"))[1].replace(",", ""))

    def gaps(**filters):
        found = []
        assert list(rig.client.runs.search_logs("^300000$", on_gap=found.append, **filters)) == []
        return found

    expected = [{"runId": run, "step": "flood", "item": None, "attempt": 1, "dropped": dropped}]
    assert gaps() == gaps(run=run) == gaps(since="2s") == expected
    assert gaps(step="whole") == []
    monkeypatch.setattr(log_search, "_CHUNKS_AT_ONCE", 1)
    assert gaps() == expected


def test_a_slow_pattern_is_given_up_and_stalls_nothing_meanwhile(sqlite_rig, monkeypatch):
    rig, outcomes = sqlite_rig, []
    rig.run("steps: [code: print('a' * 60)]")
    for wrong, field in (({"grep": "("}, "grep"), ({"grep": "a", "since": "soon"}, "since")):
        with pytest.raises(Invalid) as refusal:
            list(rig.client.runs.search_logs(**wrong))
        assert refusal.value.field == field

    def search():
        with rig.client, pytest.raises(Invalid, match="too slow") as refusal:
            list(rig.client.runs.search_logs("(a+)+b"))
        outcomes.append(refusal.value.field)

    monkeypatch.setattr(line_matching, "SECONDS_PER_CHUNK", 0.5)
    (searching := threading.Thread(target=search)).start()
    answers = 0
    while searching.is_alive():
        answers += rig.run("steps: [sleep: 0s]")["status"] == "succeeded"
        searching.join(0.02)
    assert outcomes == ["grep"]
    assert answers > 2
    assert len(list(rig.client.runs.search_logs("a+"))) == 1
