"""The manual's commands, files and links are real."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from onbeat.cli import main
from onbeat.core.yaml import load_yaml

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "benchmarks/README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_the_tutorial_works_from_top_to_bottom(site):
    tutorial = ROOT / "docs/tutorial.md"
    site.start("dev", "--port", "0").wait_until_ready()
    (site.folder / "report.yaml").write_text(*blocks(tutorial, "yaml"))
    env = {**site.env, "PATH": f"{Path(sys.executable).parent}:{site.env['PATH']}"}

    script = ["bash", "-e", "-o", "pipefail", "-c", "".join(blocks(tutorial, "sh"))]
    done = subprocess.run(script, cwd=site.folder, env=env, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
    assert ". holds 1 files" in done.stdout + done.stderr
    assert "skipped:overlap" in done.stdout
    assert "sent a sample schedule.failing" in (site.folder / "alerts.txt").read_text()


def test_every_workflow_in_the_manual_is_valid(sqlite_rig):
    texts = [text for page in PAGES for text in blocks(page, "yaml")]
    workflows = [text for text in texts if {"steps", "nodes"} & set(map(str, load_yaml(text, "block")))]

    faults = [(text, found) for text in workflows if (found := sqlite_rig.client.workflows.validate(text)["message"])]

    assert len(workflows) > 10
    assert not faults


def commands_in(page):
    for text in blocks(page, "sh", "console", "bash"):
        for line in re.findall(r"(?:^\$? ?(?:\w+=\S+ )*|\| |\$\()onbeat (.*)", text.replace("\\\n", " "), re.MULTILINE):
            words = shlex.shlex(line, posix=True, punctuation_chars=True)
            words.whitespace_split = True
            command = []
            for word in words:
                if not word.strip("|&;<>()"):
                    break
                command.append(word)
            yield command


def test_every_command_in_the_manual_parses():

    commands = [command for page in PAGES for command in commands_in(page)]
    for words in commands:
        command, rest = main, list(words)
        while isinstance(command, click.Group) and rest and not rest[0].startswith("-"):
            command = command.get_command(click.Context(command), rest.pop(0))
            assert command, words
        command.make_parser(click.Context(command)).parse_args(rest)
    assert len(commands) > 50


@each_page
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text())
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
