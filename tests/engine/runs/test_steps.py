"""Order, conditions, retries, sleeps and for_each."""

import pytest

from onbeat.core.errors import Conflict
from tests.engine.support import begun, blocked, ended, lines, release, status, statuses, step
from tests.support.rig import steps_of


def test_independent_steps_run_side_by_side(sqlite_rig):
    rig = sqlite_rig
    run_id = rig.start(f"""
        nodes:
          left: {{run: "{blocked("left")}"}}
          right: {{run: "{blocked("right")}"}}
          both: {{needs: [left, right], run: "true"}}
    """)
    begun(rig, "left"), begun(rig, "right")
    release(rig, "left")
    rig.until(lambda: step(rig, run_id, "left")["finishedAt"])
    assert statuses(rig.client.runs.get(run_id)) == {"left": "succeeded", "right": "running", "both": "pending"}

    release(rig, "right")
    assert ended(rig, run_id)["status"] == "succeeded"


def test_a_failure_skips_what_depends_on_it_and_runs_the_clean_up(rig):
    run = rig.run("""
        nodes:
          bad: {run: echo broken >&2; exit 3}
          next: {needs: bad, run: "true"}
          aside: {run: "true"}
          report: {needs: next, if: failure(), code: 'return steps["bad"]["error"]'}
          tidy: {needs: report, if: always(), run: "true"}
          after_tidy: {needs: tidy, run: "true"}
          not_mine: {needs: aside, if: failure(), run: "true"}
    """)

    assert run["status"] == "failed"
    assert run["error"] == f"step bad: {steps_of(run)['report']['output']}"
    assert run["error"].endswith("3: broken")
    assert statuses(run) == {
        **dict.fromkeys(["aside", "report", "tidy"], "succeeded"),
        **dict.fromkeys(["next", "after_tidy", "not_mine"], "skipped"),
        "bad": "failed",
    }


def test_a_false_condition_or_a_tolerated_failure_lets_the_run_go_on(sqlite_rig):
    run = sqlite_rig.run("""
        steps:
          - {id: optional, if: 1 > 2, code: return 1}
          - {id: flaky, run: exit 1, continue_on_error: true}
          - code: return [steps["optional"]["status"], steps["flaky"]["status"], steps["flaky"]["output"]["exit_code"]]
    """)
    assert (run["status"], run["output"]) == ("succeeded", ["skipped", "failed", 1])


def test_the_output_is_that_of_the_last_step_written_that_succeeded_or_else_the_one_declared(sqlite_rig):
    nodes = """
        nodes:
          slow: {needs: quick, code: return "slow"}
          quick: {code: return "quick"}
          never: {if: "false", code: return "never"}
          tidy: {needs: slow, if: always(), code: return "tidy"}
    """
    assert sqlite_rig.run(nodes)["output"] == "quick"
    assert sqlite_rig.run(nodes + '    output: ["${{ steps.slow.output }}"]')["output"] == ["slow"]

    broken = sqlite_rig.run(nodes + "    output: ${{ steps.never.output.size }}")
    assert broken["status"] == "failed"
    assert broken["error"].startswith("output: ")


def test_top_level_settings_and_input_defaults_reach_the_steps(sqlite_rig):
    (sqlite_rig.folder / "sub").mkdir()
    run = sqlite_rig.run("""
        name: Greeter
        input_schema:
          properties: {days: {$ref: "#/$defs/days"}}
          $defs: {days: {default: 30}}
        env: {A: file, B: file}
        cwd: sub
        steps:
          - {run: echo $A $B $INPUT_DAYS $(basename $PWD), env: {B: step}}
    """)
    assert (run["title"], run["input"], run["output"]["stdout"]) == ("Greeter", {"days": 30}, "file step 30 sub")


def test_retries_back_off_hold_no_slot_and_survive_a_restart(rig):
    rig.restart(slots=1)
    run_id = rig.start("""
        steps:
          - id: flaky
            run: echo $ONBEAT_ATTEMPT >> attempts; exit 1
            retries: {max: 3, delay: 10s, backoff: 3, max_delay: 1m}
    """)
    rig.advance("9s")
    assert step(rig, run_id, "flaky")["waitingFor"] == "its next attempt at 2027-01-04T00:00:10Z"
    assert rig.run("steps: [run: exit 0]")["status"] == "succeeded"

    rig.restart()
    rig.advance("5m")
    run = rig.client.runs.get(run_id)
    assert (run["status"], run["finishedAt"]) == ("failed", "2027-01-04T00:01:40Z")  # 10s, 30s, then 1m and not 90s
    assert lines(rig, "attempts") == ["1", "2", "3", "4"]


def test_there_are_no_retries_by_default_and_none_after_a_success(sqlite_rig):
    run_id = sqlite_rig.start("""
        nodes:
          once: {run: exit 1}
          twice: {run: test $ONBEAT_ATTEMPT = 2, retries: 5}
    """)
    sqlite_rig.advance("1h")
    steps = sqlite_rig.client.runs.get(run_id)["steps"]
    assert [(each["status"], each["attempts"]) for each in steps] == [("failed", 1), ("succeeded", 2)]
    assert steps[1]["error"] is None


def test_a_sleep_holds_no_slot_and_survives_a_restart(rig):
    rig.restart(slots=1)
    timed = rig.start("steps: [sleep: 1h, code: return 'awake']")
    dated = rig.start("steps: [sleep: {until: '2027-01-04T02:00:00Z'}]")
    assert rig.run("steps: [run: exit 0]")["status"] == "succeeded"

    rig.restart(down="30m")
    rig.advance("2h")
    assert [rig.client.runs.get(run_id)["finishedAt"][11:16] for run_id in (timed, dated)] == ["01:00", "02:00"]
    assert rig.client.runs.get(timed)["output"] == "awake"


def test_for_each_keeps_order_and_its_window_across_a_restart(rig):
    run_id = rig.start("""
        steps:
          - id: naps
            for_each: [3m, 1m, 1m, 5m]
            max_parallel: 2
            sleep: ${{ item }}
          - id: sizes
            for_each: [3000, 1, 2500]
            code: |
              import time
              time.sleep(item / 100_000)
              return "x" * item
          - sleep: 1m
          - code: return [len(text) for text in steps["sizes"]["output"]]
    """)
    for _ in range(2):
        rig.advance("210s")
        rig.restart()
    rig.advance("1h")

    assert step(rig, run_id, "naps")["finishedAt"] == "2027-01-04T00:07:00Z"
    assert rig.client.runs.get(run_id)["output"] == [3000, 1, 2500]


def test_every_item_runs_and_retries_alone_even_if_one_fails(sqlite_rig):
    run_id = sqlite_rig.start("""
        steps:
          - for_each: [a, b, c]
            max_parallel: 1
            retries: 1
            run: echo $ONBEAT_ITEM >> seen; test $ONBEAT_ITEM != b
    """)
    sqlite_rig.advance("1m")
    assert sqlite_rig.client.runs.get(run_id)["error"].startswith('1 of 3 items failed; item 1 ("b"): ')
    assert lines(sqlite_rig, "seen") == ["a", "b", "b", "c"]


def test_for_each_takes_64_items_at_a_time_by_default(sqlite_rig):
    ids = [
        sqlite_rig.start("steps: [{for_each: '${{ range(%s) }}', sleep: 1m}]".replace("%s", n)) for n in ("64", "65")
    ]
    sqlite_rig.advance("1m")
    assert [status(sqlite_rig, run_id) for run_id in ids] == ["succeeded", "running"]


def test_for_each_accepts_an_empty_list_and_nothing_but_a_list(sqlite_rig):
    text = "steps: [{for_each: '${{ input.items }}', code: return item}]"
    assert sqlite_rig.run(text, input={"items": []})["output"] == []
    assert "needs a list" in sqlite_rig.run(text, input={"items": "abc"})["error"]


def test_a_retried_run_keeps_its_version_and_reuses_what_succeeded(rig):
    rig.publish(
        "load",
        """
        steps:
          - {id: big, code: 'print("big", file=open("ran", "a"), flush=True); return "x" * 5000'}
          - {if: "false", run: "true"}
          - for_each: [a, b, c]
            max_parallel: 1
            run: echo $ONBEAT_ITEM >> ran; test $ONBEAT_ITEM != b -o -e fixed; echo $ONBEAT_ITEM
            id: items
          - code: return [len(steps["big"]["output"]), *(each["stdout"] for each in steps["items"]["output"])]
          - {if: always(), run: echo tidy >> ran}
        """,
    )
    first = rig.client.runs.start(kind="graph", target="load", input={"day": 1}, tags=["nightly"])["id"]
    with pytest.raises(Conflict, match="still queued"):
        rig.client.runs.retry(first)
    rig.settle()
    rig.publish("load", "steps: [run: exit 9]")
    release(rig, "fixed")

    again = ended(rig, rig.client.runs.retry(first)["id"])
    assert (again["version"], again["input"], again["tags"]) == (1, {"day": 1}, ["nightly"])
    assert again["output"] == [5000, "a", "b", "c"]
    assert lines(rig, "ran") == ["big", "a", "b", "c", "tidy", "b", "tidy"]
    assert status(rig, first) == "failed"
    with pytest.raises(Conflict, match="nothing to retry"):
        rig.client.runs.retry(again["id"])


def test_work_goes_only_to_a_worker_that_provides_what_it_requires(rig, neighbour):
    by_flag = rig.start("steps: [run: exit 0]", requires="gpu")
    by_file = rig.start("{requires: gpu, steps: [run: exit 0]}")
    by_step = rig.start("steps: [run: exit 0, {run: exit 0, requires: gpu}]")
    rig.settle()
    waiting = [rig.client.runs.get(run_id) for run_id in (by_flag, by_file, by_step)]
    assert [run["status"] for run in waiting] == ["queued", "queued", "running"]
    assert {run["waitingFor"] for run in waiting} == {"a worker that provides gpu"}

    ordinary = rig.start("steps: [run: exit 0]")
    neighbour(rig, provides=("gpu",)).settle()
    assert [status(rig, run_id) for run_id in (by_flag, by_file, by_step, ordinary)] == [*["succeeded"] * 3, "queued"]
