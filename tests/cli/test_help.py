import re
import shlex
import subprocess
import sys

import click
import pytest

from onbeat.cli import main

HEAVY = {"sqlalchemy", "sqlmodel", "fastapi", "pydantic", "yaml", "jinja2", "pendulum", "asyncio", "httpx", "croniter"}


def commands(command=main, path=()):
    yield path, command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), (*path, name))


def parse(words, command=main):
    if isinstance(command, click.Group):
        return parse(words[1:], command.get_command(None, words[0]))
    return command.make_context("onbeat", words)


def test_every_command_has_an_example_that_parses(cli):
    for path, _ in commands():
        text = cli("", *path, "--help").stdout.replace("\\\n", "")
        text = re.sub("xargs (.*)", r"\1 run-id", text)
        examples = re.findall(r"(?<= )onbeat ([^|<>\n]+)", re.search(r"Examples?:\n(.*?)\n\n", text, re.DOTALL)[1])
        assert any(tuple(example.split()[: len(path)]) == path for example in examples), path
        for example in examples:
            parse(shlex.split(example))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("shedule", "Did you mean 'schedule'?"),
        ("run", "Say what to run"),
        ("run job.sh -w other", "only one of"),
        ("run job.sh --config {}", "--config goes with --node"),
        ("run job.sh --env LEVEL", "NAME=VALUE"),
        ("run job.sh -o xml", "'json'"),
        ("schedule create job.sh", "--every"),
        ("schedule create job.sh --every 1m --cron @daily", "exactly one"),
        ("schedule create job.sh --cron 0 2 a b c", "Put quotes"),
        ("schedule update nightly", "Say what to change"),
        ("schedule pause", "--tag"),
        ("workflow publish deploy", "deploy@3"),
        ("key create ci", "--scope"),
        ("serve --host '' --port 0", "--host is empty"),
    ],
)
def test_bad_usage_exits_2_with_the_fix(cli, line, expected):
    assert expected in cli.refused(line, code=2)


@pytest.mark.parametrize("line", ["--help", "schedule list", "runs list -o json", "status"])
def test_everyday_commands_load_nothing_heavy(cli, line):
    cli("schedule create job.sh --cron @yearly")
    program = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from onbeat.cli import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", program, *line.split()], capture_output=True, text=True, check=True)
    loaded = set(done.stderr.split())
    assert "click" in loaded
    assert not loaded & HEAVY
    assert ("onbeat.sdk.client" in loaded) == (line != "--help")


def complete(cli, typed):
    words = {"COMP_WORDS": f"onbeat {typed}", "COMP_CWORD": str(len(typed.split(" ")))}
    lines = cli("", _ONBEAT_COMPLETE="bash_complete", **words).stdout.split()
    return [line.partition(",")[2] for line in lines]


def test_completion_offers_commands_flags_and_names(cli, name):
    cli.write("flow.yaml", "steps: [{run: echo hi}]")
    cli(f"workflow set {name}-flow flow.yaml")
    cli(f"schedule create job.sh --every 1d --name {name}")
    assert complete(cli, "sched") == ["schedule"]
    assert complete(cli, "schedule create --mis") == ["--misfire", "--misfire-grace"]
    assert complete(cli, f"schedule history {name[:-2]}") == [name]
    assert complete(cli, f"run -w {name}") == [f"{name}-flow"]
    assert "_ONBEAT_COMPLETE=zsh_complete" in cli("completion zsh").stdout


def test_completion_without_a_server_opens_nothing(alone, site):
    assert complete(alone, "schedule get ") == []
    assert not site.home.exists()
