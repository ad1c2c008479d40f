"""In a list of arguments, an expression is refused only where an interpreter would run it."""

import json

import pytest

from onbeat.core.errors import InvalidFile
from tests.workflows.support import load, pipeline


def step(words):
    return pipeline("run: " + json.dumps([word.replace("@", "${{ input.v }}") for word in words.split()]))


@pytest.mark.parametrize(
    "words",
    [
        "env bash -c @",
        "flock x.lock sh -c @",
        "sudo -u ash /bin/sh -c @",
        "timeout 5 python3 -c @",
        "bash -euo pipefail -c @",
        "bash -ce @",
        "bash --rcfile rc +x -c -e -- @",
        "python3.12 -W ignore -Xdev -uc @",
        "python -cprint(@)",
        "bash retry.sh sh -c @",
        "ssh db vacuum @",
        "/usr/bin/ssh -tp 22 -oBatchMode=yes db -l me -- @",
        "timeout 1h ssh db ls -l @",
        "su - app -c @",
        "sudo runuser -l app --command=@",
        "flock -w 5 x.lock -c @",
        "perl -lne @",
        "env ruby -e@",
        "node --eval @",
    ],
)
def test_refused(words):
    with pytest.raises(InvalidFile, match="would run data as code"):
        load(step(words))


@pytest.mark.parametrize(
    "words",
    [
        "python app.py -c @",
        "bash deploy.sh -c @",
        "python3 -m pytest -c @",
        "python3 -mcalendar -c @",
        "python -Wignore::ResourceWarning @",
        "env sh -c text name @",
        "python -c text -c @",
        "bash --norc @",
        "bash -- -c @",
        "grep -c @",
        "echo @ sh -c",
        "ssh -i @ -p @ @ uptime",
        "ssh db -l @ uptime",
        "rsync -e ssh @ @",
        "sudo rsync -e ssh @ @",
        "grep ssh auth.log @",
        "flock x.lock grep -c @",
        "su app -c text @",
        "perl report.pl -e @",
        "node -e text @",
        "node app.js -p @",
    ],
)
def test_accepted(words):
    assert len(load(step(words)).steps) == 1
