"""What a step finds around it: folders, variables and its data, and the limits on values."""

import json
from pathlib import Path

import pytest

from onbeat.core.errors import OnbeatError
from tests.engine.support import ended, step
from tests.support.processes import eventually


def test_steps_run_in_the_folder_of_their_file_and_name_it_when_it_is_gone(sqlite_rig):
    rig = sqlite_rig
    assert Path(rig.run("steps: [run: pwd]")["output"]["stdout"]) == rig.folder
    rig.folder.rmdir()
    assert f"the folder {rig.folder} does not exist" in rig.run("steps: [run: pwd]")["error"]


def test_a_body_without_a_folder_gets_an_empty_one_for_each_run(sqlite_rig):
    rig = sqlite_rig
    body = "steps: [run: test -z \"$(ls -A)\"; touch made, code: 'import os; return [os.getcwd(), *os.listdir()]']"
    first, second = (ended(rig, rig.client.runs.start(kind="pipeline", body=body)["id"])["output"] for _ in range(2))
    assert first[1:] == second[1:] == ["made"]
    assert first[0] != second[0]
    eventually(lambda: not Path(first[0]).exists())


def test_a_shell_step_is_told_about_its_run_but_not_the_credentials(make_rig, monkeypatch):
    for name in ("ONBEAT_KEY", "ONBEAT_SECRET_KEY", "ONBEAT_DB", "ORDINARY"):
        monkeypatch.setenv(name, "inherited")
    rig = make_rig()
    given = {"ref": "main", "dry-run": True, "nested": {"a": 1}}
    run = rig.run("steps: [{id: show, run: env}]", input=given)
    env = dict(line.split("=", 1) for line in run["output"]["stdout"].splitlines() if "=" in line)

    assert [name for name, value in env.items() if value == "inherited"] == ["ORDINARY"]
    assert (env["ONBEAT_RUN_ID"], env["ONBEAT_STEP_ID"], env["ONBEAT_ATTEMPT"]) == (run["id"], "show", "1")
    assert json.loads(env["ONBEAT_INPUT"]) == given
    assert (env["INPUT_REF"], env["INPUT_DRY_RUN"]) == ("main", "true")
    assert not env.keys() & {"INPUT_NESTED", "ONBEAT_SCHEDULE_ID"}


def test_a_scheduled_step_is_told_its_deadline_and_the_previous_success(sqlite_rig):
    rig = sqlite_rig
    body = rig.pipeline('steps: [run: echo "$ONBEAT_SCHEDULE_ID $ONBEAT_SCHEDULED_AT <$ONBEAT_PREVIOUS_SUCCESS_AT>"]')
    schedule_id = rig.client.schedules.create(**body, interval="1s")["id"]
    rig.advance("2s")
    assert [run["output"]["stdout"] for run in rig.client.runs.list()] == [
        f"{schedule_id} 2027-01-04T00:00:02Z <2027-01-04T00:00:01Z>",
        f"{schedule_id} 2027-01-04T00:00:01Z <>",
    ]


def test_a_value_too_large_for_a_variable_is_in_the_scratch_folder_that_steps_share(sqlite_rig):
    run = sqlite_rig.run(
        """
        steps:
          - run: cd "$ONBEAT_RUN_DIR"; cat input.json event.json > both
          - run: wc -c < "$ONBEAT_RUN_DIR/both"
        """,
        input={"big": "x" * 140_000},
    )
    assert run["output"]["json"] == len('{"big":""}null') + 140_000
    assert "the environment cannot hold ONBEAT_INPUT, INPUT_BIG" in sqlite_rig.log(run["id"])


@pytest.mark.parametrize("ending", ["finishes", "is cancelled", "ends elsewhere"])
def test_the_scratch_folder_lasts_as_long_as_the_run(sqlite_rig, neighbour, ending):
    rig = sqlite_rig
    run_id = rig.start("steps: [{id: where, run: echo $ONBEAT_RUN_DIR}, sleep: 1m]")
    rig.settle()
    rig.embedded.call(rig.system.worker_setup.tidy())
    folder = Path(step(rig, run_id, "where")["output"]["stdout"])
    assert folder.is_dir()

    if ending != "finishes":
        (rig if ending == "is cancelled" else neighbour(rig)).client.runs.cancel(run_id)
    rig.advance("1m")
    if ending != "finishes":  # it might yet be retried
        rig.embedded.call(rig.system.worker_setup.tidy())
        assert folder.is_dir()
        rig.advance("7d")
        rig.embedded.call(rig.system.worker_setup.tidy())
    eventually(lambda: not folder.exists())


def test_values_in_a_file_arrive_as_typed(sqlite_rig):
    run = sqlite_rig.run("""
        steps:
          - env: {A: no, B: 18:30, C: 0755, D: 1.10, E: 2026-03-01}
            run: |
              a=(x y); echo ${#a[@]} '{{.Names}}' $A $B $C $D $E
    """)
    assert run["output"]["stdout"] == "2 {{.Names}} no 18:30 0755 1.10 2026-03-01"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("steps: [run: a]\nschedules:\n  - cron: */5 * * * *", r":3: .*[Qq]uot"),
        ("steps: [run: a]\nschedules:\n  - cron: @daily", r":3: .*[Qq]uot"),
        ("steps: [run: a]\nname: x\nsteps: [run: b]", r":3: .*line 1"),
    ],
)
def test_a_trap_of_yaml_is_refused_by_its_line_and_nothing_runs(sqlite_rig, text, complaint):
    with pytest.raises(OnbeatError, match=complaint):
        sqlite_rig.start(text)
    assert sqlite_rig.client.runs.list() == []


def test_input_is_never_run_or_rendered(sqlite_rig):
    rig = sqlite_rig
    rig.client.secrets.set("X", "hidden-value")
    text = "it's $(touch canary) ${{ secrets.X }}"
    run = rig.run(
        """
        steps:
          - {id: first, env: {TEXT: "${{ input.text }}"}, run: printf %s "$TEXT"}
          - run: [printf, "%s", "${{ steps.first.output.stdout }}"]
        """,
        input={"text": text},
    )
    assert rig.log(run["id"]) == text * 2
    assert list(rig.folder.iterdir()) == []


def test_values_past_a_limit_are_refused_by_name(sqlite_rig):
    rig = sqlite_rig
    deep = {}
    for _ in range(101):
        deep = {"in": deep}
    for given, complaint in [({"big": "x" * 2**20}, "1 MiB"), (deep, "100 levels")]:
        with pytest.raises(OnbeatError, match=complaint):
            rig.start("steps: [run: exit 0]", input=given)

    run = rig.run("""
        nodes:
          fits: {code: return "x" * (2**20 - 2)}
          large: {code: return "x" * 2**20}
          deep: {code: "return eval('[' * 102 + ']' * 102)"}
          many: {for_each: "${{ range(10001) }}", run: exit 0}
    """)
    fits, large, nested, many = (each["error"] for each in run["steps"])
    assert fits is None
    assert "the limit is 1 MiB" in large
    assert "100 levels" in nested
    assert "the limit is 10,000" in many


def test_a_pattern_that_would_take_for_ever_is_given_up(sqlite_rig):
    text = "{input_schema: {properties: {word: {pattern: '^(a|aa)+$'}}}, steps: [run: exit 0]}"
    with pytest.raises(OnbeatError, match="took too long"):
        sqlite_rig.start(text, input={"word": "a" * 5000 + "!"})
    assert sqlite_rig.run(text, input={"word": "aaa"})["status"] == "succeeded"
