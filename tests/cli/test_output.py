import json
import os
import pty
import subprocess

import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from onbeat.core.yaml import load_yaml
from onbeat.core.yaml_output import to_yaml
from tests.support.processes import ONBEAT

TRAPS = ["no", "on", "1e3", "0o17", "089", "18:30", "2026-03-01", "~", "<<", "=", ".inf", "a\x85b", " x\n\n", "😀", ""]
TEXT = st.text() | st.text(" \n\t#:-|'\"\\ae1.\u2028\ufeff") | st.sampled_from(TRAPS)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(VALUES, max_size=3))
@example([{trap: trap} for trap in TRAPS])
def test_yaml_reads_back_as_the_same_data(value):
    text = to_yaml(value)
    assert yaml.safe_load(text) == value
    assert load_yaml(text, "out.yaml") == value


def test_yaml_and_json_give_the_same_record(cli):
    schedule = cli.id("schedule create job.sh --every 1d --input", json.dumps({"traps": TRAPS}))
    assert yaml.safe_load(cli(f"schedule get {schedule} -o yaml").stdout) == cli.json(f"schedule get {schedule}")
    assert cli("schedule list --tag none-has-it -o yaml").stdout == "[]\n"


def test_users_text_stays_text_and_ids_stay_whole(cli, name):
    schedule = cli.id(f"schedule create job.sh --every 1d --name '[bold]{name}[/]'")
    cli(f"schedule pause {schedule} --reason", "\x1b]0;title\x07\x1b[2J\nState  active")
    for line in (f"schedule get {schedule}", f"schedule history {schedule}"):
        shown = cli(line).output
        assert r"\x1b]0;title\x07\x1b[2J" in shown and "\x1b" not in shown
    assert f"{schedule}  [bold]{name}[/]" in cli(f"schedule list --search {name}", COLUMNS="20").stdout


def test_wide_letters_keep_columns_in_line(cli, name):
    for label in ("日本語", "abcdef"):
        cli(f"schedule create job.sh --every 1d --name {name}{label}")
    listed = cli(f"schedule list --search {name}").stdout
    assert "日本語  job.sh" in listed and "abcdef  job.sh" in listed


def on_a_terminal(arguments, answer=None, **env):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **env}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with (
        subprocess.Popen([*ONBEAT, *arguments], env=env, start_new_session=True, **streams),
        open(ours, "r+b", 0) as tty,
    ):
        os.close(theirs)
        seen = b""
        try:
            while data := tty.read(4096):
                seen += data
                if answer and seen.endswith(b": "):
                    tty.write(answer)
                    answer = None
        except OSError:  # how Linux says that the other end has closed
            pass
    return seen


def test_colour_is_for_terminals_and_no_color_turns_it_off(cli):
    assert b"\x1b[" in on_a_terminal(["status"])
    plain = on_a_terminal(["status"], NO_COLOR="1")
    assert b"Ticking" in plain and b"\x1b" not in plain
    assert "\x1b" not in cli("status").stdout


def test_a_secret_typed_on_a_terminal_is_hidden(cli, name):
    seen = on_a_terminal(["secret", "set", name], b"hunter22\n")
    assert b"Stored" in seen and b"hunter22" not in seen


def test_any_locale_can_list_any_name(cli, served, name):
    cli(f"schedule create job.sh --every 1d --name {name}日本")
    for locale in ({"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, {"PYTHONIOENCODING": "latin-1"}):
        assert name in served.cli("schedule", "list", "--search", name, **locale).stdout
        listed = served.cli("schedule", "list", "--search", name, "-o", "json", **locale).stdout
        assert json.loads(listed)[0]["name"] == f"{name}日本"


def test_a_closed_pipe_gives_no_traceback_and_does_not_end_the_run(cli):
    cli.write("long.sh", "seq 20000; sleep 0.2; touch finished")
    for line, code in (("run long.sh", 0), ("runs list", 1)):
        reading, writing = os.pipe()
        os.close(reading)
        done = subprocess.run([*ONBEAT, *line.split()], stdout=writing, stderr=subprocess.PIPE, text=True, check=False)
        os.close(writing)
        assert done.returncode == code
        assert "Error" not in done.stderr and "Exception" not in done.stderr
    assert (cli.folder / "finished").exists()
