import json
import os
import signal
import time

import psutil
import pytest

from onbeat.core.cut_off import CUT_OFF
from onbeat.core.limits import MAX_BYTES
from onbeat.core.values import checked_json
from onbeat.nodes import processes
from onbeat.nodes.shell import command
from tests.support.processes import is_alive


def environment(rig, **settings):
    printed = rig.shell(["env", "-0"], **settings).output["stdout"]
    return dict(entry.split("=", 1) for entry in printed.split("\0") if entry)


def test_output_has_stdout_and_its_json_and_the_log_has_both_streams(rig):
    step = rig.shell("""echo '{"a": 1}'; echo note >&2""")
    assert step.output == {"exit_code": 0, "stdout": '{"a": 1}', "json": {"a": 1}}
    assert sorted(step.text.splitlines()) == ["note", '{"a": 1}']
    assert rig.shell("printf 'a\\n\\n'").output == {"exit_code": 0, "stdout": "a\n"}


@pytest.mark.parametrize(
    ("run", "error"),
    [
        ("echo one >&2; echo two >&2; exit 3", "exited with code 3: two"),
        ("false; echo on", "exited with code 1"),
        ("false | cat", "exited with code 1"),
        ("kill -9 $$", "was killed by SIGKILL"),
        (["no-such-program"], "cannot run no-such-program: No such file or directory"),
        ({"a": 1}, "`run` must be text or a list of arguments, but it is a map"),
        (["echo", "a\0"], "a command cannot hold a NUL character; pass such data through `stdin`"),
    ],
)
def test_failures_name_their_cause(rig, run, error):
    assert rig.shell(run).error == error


def test_data_stays_data(rig):
    text = "it's $(touch canary) ${{ secrets.X }}"
    assert rig.shell('printf %s "$V"', env={"V": text}).output["stdout"] == text
    assert rig.shell(["printf", "%s|", text, 5, None, [True]]).output["stdout"] == f"{text}|5||[true]|"
    assert rig.shell("a=(x y); echo ${#a[@]} '{{.Names}}'").output["stdout"] == "2 {{.Names}}"
    assert not list(rig.folder.iterdir())


def test_a_chosen_shell_is_not_strict_and_stdin_is_empty_unless_given(rig):
    config = {"run": "false; cat", "shell": "/bin/sh", "stdin": "a\nb\n"}
    assert rig.run("shell", config).output["stdout"] == "a\nb"
    assert rig.shell("cat").output["stdout"] == ""
    assert rig.run("shell", {"run": "true", "stdin": "x" * 500_000}).output["exit_code"] == 0


def test_text_too_long_for_an_argument_still_runs_strictly(rig):
    step = rig.shell("# padding\n" * 50_000 + "echo ran; false; echo on")
    assert (step.text, step.error) == ("ran\n", "exited with code 1")


def test_the_environment_describes_the_run(rig):
    variables = {
        "input": {"ref": "main", "dry-run": True, "n": 2, "none": None, "nested": {}},
        "schedule": {
            "id": "sch-1",
            "scheduled_at": "2026-01-01T00:00:00Z",
            "previous": {"scheduled_at": None},
        },
        "event": {"type": "run.failed"},
        "item": "first",
    }
    env = environment(rig, variables=variables, run_id="run-x", attempt=2, env={"INPUT_N": "own"})
    assert json.loads(env.pop("ONBEAT_INPUT")) == variables["input"]
    assert "INPUT_NESTED" not in env
    assert (
        env.items()
        >= {
            "ONBEAT_RUN_ID": "run-x",
            "ONBEAT_STEP_ID": "only",
            "ONBEAT_ATTEMPT": "2",
            "ONBEAT_RUN_DIR": str(rig.root / "runs" / "run-x"),
            "ONBEAT_SCHEDULE_ID": "sch-1",
            "ONBEAT_SCHEDULED_AT": "2026-01-01T00:00:00Z",
            "ONBEAT_PREVIOUS_SUCCESS_AT": "",
            "ONBEAT_EVENT": '{"type":"run.failed"}',
            "ONBEAT_ITEM": "first",
            "INPUT_REF": "main",
            "INPUT_DRY_RUN": "true",
            "INPUT_N": "own",
            "INPUT_NONE": "",
        }.items()
    )


def test_credentials_and_an_outer_run_are_withheld(rig, monkeypatch):
    names = "KEY SECRET_KEY DB SCHEDULE_STORE BROKER RUN_ID SCHEDULE_ID EVENT ITEM RUN_DIR"
    for name in [*(f"ONBEAT_{name}" for name in names.split()), "INPUT_REF", "ORDINARY"]:
        monkeypatch.setenv(name, "inherited")
    for env in (environment(rig), rig.python("import os; return dict(os.environ)").output):
        assert [name for name, value in env.items() if value == "inherited"] == ["ORDINARY"]


def test_input_that_no_variable_can_hold_is_left_out_and_logged(rig):
    given = {"big": "x" * 140_000, "nul": "a\0", "small": "y"} | {f"key{n}": 1 for n in range(60_000)}
    step = rig.shell(["printenv", "INPUT_SMALL"], variables={"input": given})
    assert step.output["stdout"] == "y"
    assert "cannot hold ONBEAT_INPUT, INPUT_BIG, INPUT_NUL, INPUT_KEY" in step.text


def test_folders(rig):
    assert rig.shell("pwd").output["stdout"] == str(rig.folder)
    assert str(rig.root / "gone") in rig.shell("true", cwd=str(rig.root / "gone")).error
    assert rig.shell("ls -A; touch mine", cwd=None, run_id="run-a").output["stdout"] == ""
    assert rig.shell("ls -A", cwd=None, run_id="run-a").output["stdout"] == "mine"
    assert rig.shell("ls -A", cwd=None, run_id="run-b").output["stdout"] == ""


def test_huge_output_succeeds_and_is_cut_off(rig):
    step = rig.shell("head -c 5000000 /dev/zero >&2; head -c 5000000 /dev/zero; echo END")
    assert step.text.endswith("END\n")
    assert step.output.keys() == {"exit_code", CUT_OFF}
    assert step.output[CUT_OFF].keys() == {"stdout", "json"}


@pytest.mark.parametrize(
    ("printed", "kept"),
    [
        ("x" * (MAX_BYTES - 100), {"stdout"}),
        ("\1" * 300_000, set()),
        (json.dumps("x" * 700_000), {"json"}),
        ("[" * 200 + "]" * 200, {"stdout"}),
    ],
    ids=["plain", "swells as JSON", "too large twice", "too deep"],
)
def test_the_output_keeps_what_fits_the_limits(rig, printed, kept):
    output = rig.run("shell", {"run": "cat", "stdin": printed}).output
    assert checked_json(output, "output")
    assert output.keys() & {"stdout", "json"} == kept
    assert output.get("stdout", printed) == printed
    assert "stdout" in kept or "cut off" in output[CUT_OFF]["stdout"]


def test_bytes_that_are_not_text_and_letters_split_in_time(rig):
    assert rig.shell(r"printf 'a\262b\000c\n'").text == "a\ufffdb\ufffdc\n"
    run = r"printf 'x\n\303'; until [ -e go ]; do sleep 0.01; done; printf '\251'"
    step = rig.start(rig.step("shell", {"run": run}))
    assert rig.first_line(step) == "x"
    (rig.folder / "go").touch()
    assert rig.wait(step).text == step.output["stdout"] == "x\né"


@pytest.mark.parametrize("job_control", ["", "set -m; "], ids=["same group", "a group of its own"])
def test_stopping_ends_descendants_before_the_answer(rig, job_control):
    step = rig.start(rig.step("shell", {"run": job_control + "(sleep 600; touch late) & echo $!; wait"}))
    child = rig.first_line(step)
    assert os.getsid(int(child)) != os.getsid(0)
    rig.stop(step)
    assert rig.wait(step).error == "stopped"
    assert not is_alive(child)


def test_term_comes_first_and_kill_follows(rig, monkeypatch):
    monkeypatch.setattr(processes, "KILL_AFTER_SECONDS", 600)
    run = "trap 'echo warned' TERM; echo $$; while true; do sleep 0.01 || true; done"
    patient = rig.start(rig.step("shell", {"run": run}))
    rig.first_line(patient)
    rig.stop(patient)
    rig.until(lambda: "warned" in patient.text)

    monkeypatch.setattr(processes, "KILL_AFTER_SECONDS", 0.05)
    deaf = rig.start(rig.step("shell", {"run": "(trap '' TERM; sh -c 'echo $$; exec sleep 600') & wait"}))
    child = rig.first_line(deaf)
    rig.stop(deaf)
    rig.wait(deaf)
    assert not is_alive(child)

    assert not patient.answers
    rig.stop(patient, kill=True)
    assert rig.wait(patient).answers[0].output["exit_code"] == 137


def test_a_step_stopped_before_its_turn_never_runs(rig):
    steps = [rig.step("shell", {"run": f"touch {n}"}) for n in range(100)]
    rig.on_loop(lambda: (rig.nodes.start(steps), steps[-1].on_stop(False)))
    rig.wait(*steps)
    assert steps[-1].error == "stopped"
    assert {int(file.name) for file in rig.folder.iterdir()} == set(range(99))


@pytest.mark.parametrize("can_watch_exits", [True, False])
def test_background_children(rig, monkeypatch, can_watch_exits):
    if not can_watch_exits:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    assert rig.shell("(sleep 0.05; echo late) &").output["stdout"] == "late"
    assert rig.shell("exec >&- 2>&-; sleep 0.05; exit 4").error == "exited with code 4"
    detached = rig.shell("sleep 600 >/dev/null 2>&1 & echo $!").output["json"]
    assert is_alive(detached)
    os.kill(detached, signal.SIGKILL)
    monkeypatch.setattr(command, "LINGER_SECONDS", 0.05)
    holding = rig.shell("(until [ -e go ]; do sleep 0.01; done; seq 100000 && touch survived) &")
    assert "background processes are left running" in holding.text
    rig.shell("touch go; until [ -e survived ]; do sleep 0.01; done")


def test_no_descriptor_is_leaked(rig):
    rig.shell("true")
    before = len(os.listdir("/dev/fd"))
    rig.finish(*(rig.step("shell", {"run": run, "stdin": "x"}) for run in ["true", ["no-such-program"]] * 10))
    assert len(os.listdir("/dev/fd")) == before


def test_stdout_that_a_background_child_still_holds_is_cut_off(rig, monkeypatch):
    monkeypatch.setattr(command, "LINGER_SECONDS", 0.05)
    child = "echo 1; (until [ -e go ]; do sleep 0.01; done)"
    holds_stdout, holds_stderr = rig.shell(f"{child} &"), rig.shell(f"{child} >/dev/null &")
    (rig.folder / "go").touch()
    assert holds_stdout.output.keys() == {"exit_code", CUT_OFF}
    assert all("background" in holds_stdout.output[CUT_OFF][key] for key in ("stdout", "json"))
    assert holds_stderr.output == {"exit_code": 0, "stdout": "1", "json": 1}


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("shell", {"run": "sh load.sh"}),
        ("script", {"source": "sh load.sh", "filename": "a.sh"}),
        ("code", {"source": "import os; os.system('sh load.sh')"}),
    ],
)
def test_an_env_value_arrives_or_the_step_does_not_start(rig, kind, config):
    (rig.folder / "load.sh").write_text('printf %s "$DATA" > report.txt')
    longest = "x" * (128 * 1024 - len("DATA=\0"))
    for value in (longest + "x", "a\0"):
        error = rig.run(kind, config, env={"DATA": value}).error
        assert all(word in error for word in ("DATA", "`stdin`", "$ONBEAT_RUN_DIR/input.json"))
        assert not (rig.folder / "report.txt").exists()
    rig.run(kind, config, env={"DATA": longest})
    assert (rig.folder / "report.txt").read_text() == longest


def test_an_env_that_is_too_large_as_a_whole_fails_the_step(rig):
    assert "larger than the system allows" in rig.shell("true", env={f"V{n}": "x" * 100_000 for n in range(70)}).error


@pytest.mark.parametrize("name", ["INPUT_BIG", "ONBEAT_INPUT", "ONBEAT_ITEM", "INPUT_KEY11"])
def test_a_command_that_names_a_variable_which_did_not_fit_does_not_start(rig, name):
    given = {"big": "x" * 140_000} | {f"key{n}": "x" * 100_000 for n in range(12)}
    variables = {"input": given, "item": given["big"]}
    assert rig.shell(f'touch began; echo "${name}"', variables=variables).error.startswith(f"{name} cannot be")
    assert not (rig.folder / "began").exists()
    assert rig.shell("echo ${#INPUT_KEY0}", variables=variables).output["json"] == 100_000


def test_an_event_that_did_not_fit_is_said_to_be_in_its_own_file(rig):
    assert "/event.json" in rig.shell('echo "$ONBEAT_EVENT"', variables={"event": "x" * 140_000}).error


def test_a_closed_pipe_is_explained(rig):
    error = rig.shell("seq 1000000 | head -1").error
    assert all(words in error for words in ("code 141", "closed pipe", "`set +o pipefail`"))
    assert rig.shell("set +o pipefail; seq 1000000 | head -1").output["json"] == 1


def test_a_step_that_is_stopped_while_it_is_spawned_leaves_no_process(rig):
    steps = [rig.step("shell", {"run": "exec sleep 600"}) for _ in range(8)]

    def start_and_stop():
        rig.nodes.start(steps)
        while not any("sleep" in " ".join(child.cmdline()) for child in psutil.Process().children()):
            time.sleep(0.001)  # the loop is held, so it has heard of no spawn yet
        for step in steps:
            step.on_stop(False)

    before = set(psutil.Process().children())
    rig.on_loop(start_and_stop)
    rig.wait(*steps)
    assert {step.error for step in steps} == {"stopped"}
    assert set(psutil.Process().children()) <= before
