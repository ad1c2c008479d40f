BODY = {"kind": "node", "target": "sleep", "config": {"duration": "1s"}, "interval": "1h"}


def test_runs_keep_the_name_of_a_deleted_schedule_and_are_found_by_it(rig):
    schedules, runs = rig.client.schedules, rig.client.runs

    def found(*tags, **filters):
        return [run["id"] for run in runs.list(tags=tags, **filters)]

    first = schedules.set("digest", **BODY)["id"]
    schedules.set("other", **BODY)
    rig.advance("61m")
    ticked = schedules.get("digest")["lastRunId"]
    schedules.delete("digest")
    schedules.set("digest", **BODY, tags=["new"])
    by_hand = schedules.run("digest")
    assert by_hand["scheduleName"] == "digest"
    rig.advance("1m")
    assert found("schedule:digest") == [by_hand["id"], ticked]

    schedules.delete("digest")
    rig.prune()
    assert found("schedule:digest") == [by_hand["id"], ticked]
    assert found("schedule:digest", limit=1) == found("schedule:digest", "new") == [by_hand["id"]]
    assert found("schedule:digest", f"schedule:{first}") == [ticked]
    assert found("schedule:digest", "schedule:other") == found("schedule:never") == []
    assert sorted(run["scheduleName"] for run in runs.list()) == ["digest", "digest", "other"]
    assert runs.wait(ticked, 1)["scheduleName"] == list(runs.follow(ticked))[-1][1]["scheduleName"] == "digest"
