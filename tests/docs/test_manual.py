"""The manual's commands, files and links are real."""

import re
import runpy
import shlex

import click
import pytest

from onbeat.cli import main
from onbeat.core.yaml import load_yaml
from tests.docs.pages import MANUAL, ROOT, blocks

PAGES = [*MANUAL, *(ROOT / name for name in ("CHANGELOG.md", "benchmarks/README.md", "tests/README.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/reference.py"))

    texts = {page: page.read_text(encoding="utf-8") for page in (ROOT / "docs/reference").resolve().iterdir()}
    stored = {page: text for page, text in texts.items() if text.startswith(script["NOTICE"])}
    assert stored == script["pages"](), "run scripts/reference.py"


def test_the_readme_shows_a_file_of_the_demo_and_leads_to_every_page():
    readme = ROOT / "README.md"

    assert blocks(readme, "yaml") == [(ROOT / "examples/hello/disk.yaml").read_text()]
    assert [page for page in MANUAL[1:] if f"({page.relative_to(ROOT)})" not in readme.read_text()] == []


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


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text())

    assert len(paths) > 10
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "onbeat" / path).exists()] == []
