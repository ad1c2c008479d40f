import json
import os
import sys

import pytest

PIPELINE = """
steps:
  - id: first
    run: printf 'a-sta'; sleep 0.2; printf 'rt\\nno newline'
  - id: each
    for_each: [x]
    run: echo item
  - id: total
    code: return 40 + 2
"""


def test_the_log_goes_to_stdout_and_progress_to_stderr(cli):
    result = cli("run job.sh")
    assert result.stdout == "hello\n"
    assert "succeeded in" in result.stderr


def test_a_pipeline_shows_its_steps_whole_lines_and_its_output(cli):
    cli.write("flow.yaml", PIPELINE)
    result = cli("run flow.yaml")
    assert sorted(result.stdout.splitlines()) == ["42", "each[0] | item", "first | a-start", "first | no newline"]
    assert result.output.index("first: running") < result.output.index("a-start")
    assert "total: succeeded" in result.stderr
    run_id = result.stderr.splitlines()[-1].split()[0]
    assert cli(f"logs {run_id} --step first").stdout == "a-start\nno newline"
    assert "first | no newline\n" in cli(f"logs {run_id}").stdout
    assert {chunk["step"] for chunk in cli.json(f"logs {run_id} -f")} == {"first", "each"}
    assert "first, each, total" in cli.refused(f"logs {run_id} --step nope")


def test_a_single_steps_log_is_printed_byte_for_byte(cli):
    cli.write("odd.sh", r"printf '\033[31mred\033[0m\r\n\tcafé [bold]'")
    run_id = cli.id("run odd.sh --detach")
    assert cli(f"logs -f {run_id}").stdout_bytes == "\x1b[31mred\x1b[0m\r\n\tcafé [bold]".encode()


def test_a_failed_run_exits_1_and_can_be_retried(cli, name):
    cli.write("flaky.sh", "test -e ready")
    failed = cli.json(f"run flaky.sh --tag {name}", code=1)
    assert failed["status"] == failed["steps"][0]["status"] == "failed"
    assert "exited with code 1" in cli(f"runs wait {failed['id']}", code=1).stderr
    cli.write("ready", "")
    retried = cli.id(f"runs retry {failed['id']}")
    assert cli(f"runs wait {retried}").stdout == ""
    assert [run["id"] for run in cli.json(f"runs list --tag {name}")] == [retried, failed["id"]]
    assert [run["id"] for run in cli.json(f"runs list --tag {name} --limit 1")] == [retried]
    listed = cli(f"runs list --tag {name} --status failed").stdout
    assert failed["id"] in listed and retried not in listed


def test_a_waiting_run_says_what_for(cli):
    run_id = cli.id("run job.sh --requires gpu --detach")
    assert "a worker that provides gpu" in cli(f"runs get {run_id}").stdout
    assert "is still queued" in cli(f"runs wait {run_id} --timeout 10ms", code=1).stderr
    assert cli.json(f"runs cancel {run_id}")["status"] == "cancelled"


def test_a_run_starts_later(cli):
    said = cli("run job.sh --at '2090-07-01 09:30' --tz Europe/Berlin")
    assert "2090-07-01 09:30" in said.stderr
    assert cli.json(f"runs cancel {said.stdout}")["scheduledAt"] == "2090-07-01T07:30:00Z"
    assert cli.json(f"runs wait {cli.id('run job.sh --delay 50ms')}")["status"] == "succeeded"
    assert "--at" in cli.refused("run job.sh --tz UTC")


def test_several_runs_are_cancelled_by_ids_or_by_filters(cli):
    first, second, third = (cli.id("run job.sh --requires gpu --tag backlog --priority low --detach") for _ in range(3))
    assert cli("runs cancel --tag backlog --dry-run").stdout.split() == [third, second, first]
    assert cli.json(f"runs cancel {first} {second}") == {"ids": [second, first], "dryRun": False}
    assert "Cancelled 1 run." in cli("runs cancel --tag backlog").stderr
    assert cli.json(f"runs get {third}")["priority"] == "low"
    for neither_or_both in ("", f"{first} --tag backlog"):
        assert "Give either RUN, or filters" in cli(f"runs cancel {neither_or_both}", code=2).stderr


def test_a_file_runs_in_its_folder_and_a_node_where_it_was_typed(cli):
    cli.write("deep/where.sh", "pwd -P")
    cli.write("other/.keep", "")
    assert cli("run deep/where.sh").stdout == f"{cli.folder}/deep\n"
    assert cli("run deep/where.sh --cwd other").stdout == f"{cli.folder}/other\n"
    assert cli("run --node shell --config", '{"run": "pwd -P"}').stdout == f"{cli.folder}\n"
    assert cli("run - --env A=b=c", stdin='pwd -P; echo "$A"').stdout == f"{cli.folder}\nb=c\n"


def test_a_python_path_is_made_absolute_but_its_link_is_kept(cli):
    os.symlink(sys.executable, cli.folder / "python")
    assert cli.json("schedule create job.sh --every 1d --python ./python")["python"] == f"{cli.folder}/python"
    assert cli.json("schedule create job.sh --every 1d --python python3")["python"] == "python3"


def test_as_overrides_the_files_name(cli):
    cli.write("flow.txt", "steps: [{run: echo piped}]")
    assert cli("run flow.txt --as pipeline").stdout == "piped\n"


def test_input_is_json_or_a_file(cli):
    expected = {"at": "18:30", "on": "no", "n": 3, "é": [None]}
    cli.write("in.yaml", "at: 18:30\r\non: no\r\nn: 3\r\né: [~]\r\n".encode("utf-16"))
    assert cli.json("run job.sh --input @in.yaml")["input"] == expected
    assert cli.json("run job.sh --input", json.dumps(expected))["input"] == expected
    assert cli.json("run job.sh --input @-", stdin=json.dumps(expected))["input"] == expected


@pytest.mark.parametrize(
    ("value", "code", "expected"),
    [
        ("{a:1}", 2, "is not JSON"),
        ("list.json", 2, "@FILE"),
        ("[1]", 2, "is not an object"),
        ("[" * 100_000, 2, "is not JSON"),
        ('{"a": 1, "a": 2}', 1, "duplicate key 'a'"),
        ("@missing.json", 1, "missing.json: no such file"),
        ("@python.json", 1, "python.json:2: NaN is not a JSON value"),
        ("@list.json", 1, "list.json: this must hold an object"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_explained(cli, value, code, expected):
    cli.write("list.json", "[1]")
    cli.write("python.json", '{"a": 1,\n "b": [NaN]}')
    assert expected in cli.refused("run job.sh --input", value, code=code)


def test_a_bad_file_is_named_as_it_was_typed(cli):
    cli.write("deep/bad.yaml", "steps:\n  - command: ls\n")
    assert "deep/bad.yaml:2: " in cli.refused("run deep/bad.yaml")
