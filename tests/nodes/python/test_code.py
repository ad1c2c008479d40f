import os
import sys

import pytest

from onbeat.core.cut_off import CUT_OFF
from tests.support.processes import is_alive

PID = "import os; return os.getpid()"


def test_variables_are_plain_values_and_absent_ones_are_none(rig):
    source = "input = input['n']\nreturn [input, type(steps).__name__, [item for _ in 'a'], event]"
    step = rig.python(source, variables={"input": {"n": 1}, "steps": {}, "item": "x"})
    assert step.output == [1, "dict", ["x"], None]


def test_bodies_may_await_and_keep_their_strings(rig):
    assert rig.python('import asyncio\nawait asyncio.sleep(0)\nreturn """a\nb"""').output == "a\nb"
    assert rig.python("# nothing").output is None


def test_one_warm_worker_serves_body_after_body_with_fresh_globals(rig):
    source = "global seen\nimport os\nfresh = 'seen' not in globals()\nseen = 1\nreturn fresh, os.getpid()"
    first, second = rig.python(source).output, rig.python(source).output
    assert first == second
    assert first[0]
    assert first[1] != os.getpid()
    assert rig.python("import sys; return 'asyncio' in sys.modules").output is False


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("x = 1\n\nraise ValueError('bad')", "ValueError: bad (line 3)"),
        ("import json\ndef f():\n    json.loads('')\nf()", "(char 0) (line 3)"),
        ("x = 1\nreturn (", "SyntaxError: '(' was never closed (line 2)"),
        ("import sys\nsys.exit(2)", "SystemExit: 2 (line 2)"),
        ("return float('nan')", "not JSON: it holds NaN"),
        ("return {1}", "not JSON: it holds a value of type set"),
        ("return '\\ud800'", "not JSON"),
        ("return 'x' * 2**20", "the limit is 1 MiB"),
        ("v = []\nfor _ in range(150): v = [v]\nreturn v", "nested deeper"),
        ("v = []\nfor _ in range(100_000): v = [v]\nreturn v", "nested deeper"),
        ("class E(Exception):\n    def __str__(self): return 1\nraise E", "E (line 3)"),
    ],
)
def test_failures_are_explained(rig, source, error):
    assert error in rig.python(source).error


def test_the_traceback_is_in_the_log(rig):
    log = rig.python("print('before', end='')\nraise KeyError('k')").text
    assert log.startswith("beforeTraceback")
    assert "raise KeyError('k')" in log
    assert "onbeat" not in log


def test_dates_and_large_values_come_back(rig):
    assert rig.python("import datetime; return [datetime.date(2026, 3, 1)]").output == ["2026-03-01"]
    large = "é" * 500_000
    assert rig.python("return input", variables={"input": large}).output == large


@pytest.mark.parametrize("read", ["['stdout']", ".get('stdout')"])
def test_reading_a_value_that_was_cut_off_explains_why(rig, read):
    steps = {"a": {"output": {"exit_code": 0, CUT_OFF: {"stdout": "it was too long"}}}}
    assert rig.python("return input.get('stdout', 1)", variables={"input": steps["a"]["output"]}).output == 1
    assert "it was too long" in rig.python(f"steps['a']['output']{read}", variables={"steps": steps}).error


def test_every_kind_of_output_reaches_its_own_log_in_order(rig):
    source = """
import os, subprocess, sys
print(item)
print(item, file=sys.stderr)
os.write(1, b"\\xff")
subprocess.run(["echo", str(item)])
print(str(item) * 40_000, end="")
"""
    steps = [rig.code(source, variables={"item": n}) for n in range(20)]
    rig.finish(*steps)
    for n, step in enumerate(steps):
        assert step.text == f"{n}\n{n}\n\ufffd{n}\n" + str(n) * 40_000


def test_what_a_body_changes_is_put_back(rig):
    look = """
import os, subprocess, sys
print("seen")
sys.stdin.read()
return os.getpid(), os.getcwd(), subprocess.getoutput("echo $SET $HOME; umask"), sys.path
"""
    before = rig.python(look).output
    meddle = """
import io, os, sys
os.environ["SET"] = "1"; os.environ.pop("HOME", None); os.chdir("/"); os.umask(0o777); sys.path.append("/x")
sys.stdout.close(); sys.stdout = io.StringIO(); os.close(1)
exit(1)
"""
    assert "SystemExit" in rig.python(meddle).error
    after = rig.python(look)
    assert (after.output, after.text) == (before, "seen\n")


def test_a_body_knows_its_run(rig):
    echo = "echo $ONBEAT_RUN_ID $ONBEAT_STEP_ID $ONBEAT_ATTEMPT"
    source = f"import subprocess; return subprocess.getoutput({echo!r})"
    assert rig.python(source, run_id="run-a", attempt=3).output == "run-a only 3"
    assert rig.python(source, run_id="run-b", env={"ONBEAT_ATTEMPT": "mine"}).output == "run-b only mine"


def test_schedule_is_none_in_a_run_that_has_none(rig):
    for given, seen in (({"id": None, "name": None}, None), ({"id": "s"}, {"id": "s"})):
        assert rig.python("return schedule", variables={"schedule": given}).output == seen


def test_a_body_without_a_folder_gets_an_empty_one(rig):
    source = "import os\nfound = os.listdir()\nos.makedirs('left/behind')\nreturn found"
    assert [rig.python(source, cwd=None).output for _ in range(3)] == [[], [], []]


def test_local_modules_are_kept_warm_and_edits_are_picked_up(rig):
    (rig.folder / "package").mkdir()
    (rig.folder / "front.py").write_text("print('loading')\nfrom package.back import VALUE")
    source = "import front; return front.VALUE"
    for value in (1, 2):
        (rig.folder / "package" / "back.py").write_text(f"VALUE = {value}")
        first, second = rig.python(source), rig.python(source)
        assert (first.output, first.text, second.output, second.text) == (value, "loading\n", value, "")
    assert not list(rig.folder.rglob("__pycache__"))


@pytest.mark.parametrize("prelude", ["", "import sys; sys.path.insert(0, 'lib'); "])
def test_folders_never_see_each_others_modules(rig, prelude):
    for name in "ab":
        place = rig.root / name / ("lib" if prelude else "")
        place.mkdir(parents=True)
        (place / "helper.py").write_text(f"NAME = {name!r}")
    source = prelude + "import helper; return helper.NAME"
    assert [rig.python(source, cwd=str(rig.root / name)).output for name in "abab"] == list("abab")
    assert "ModuleNotFoundError" in rig.python(source).error


def test_a_local_module_shadows_a_standard_one_only_in_its_folder(rig):
    (rig.folder / "secrets.py").write_text("MINE = 1")
    source = "import secrets; return hasattr(secrets, 'MINE')"
    folders = [None, str(rig.folder), None]
    assert [rig.python(source, cwd=cwd).output for cwd in folders] == [False, True, False]


def test_modules_that_read_or_set_the_environment_do_so_for_each_step(rig):
    (rig.folder / "reads.py").write_text("import os\nTOKEN = os.environ['TOKEN']")
    (rig.folder / "sets.py").write_text("import os\nos.environ['LOADED'] = 'yes'")
    for token in "ab":
        assert rig.python("import reads; return reads.TOKEN", env={"TOKEN": token}).output == token
    for _ in range(2):
        assert rig.python("import os, sets; return os.environ['LOADED']").output == "yes"


@pytest.mark.parametrize(
    "leave",
    [
        "import threading as t, time; t.Thread(target=time.sleep, args=[600]).start(); child = os.getpid()",
        "import subprocess; child = subprocess.Popen(['sleep', '600']).pid",
        "os.system('sleep 600 & echo $! > pid'); child = int(open('pid').read())",
    ],
    ids=["thread", "child", "orphan"],
)
def test_a_body_that_leaves_something_running_loses_its_worker(rig, leave):
    leaver, follower = rig.code(f"import os\n{leave}\nreturn os.getpid(), child"), rig.code(PID)
    rig.finish(leaver, follower)
    assert not any(map(is_alive, leaver.output))
    assert follower.output != leaver.output[0]


def test_only_the_original_of_a_forked_body_answers(rig):
    source = "import os\nif os.fork() == 0: return 'copy'\nos.wait()\nreturn 'original'"
    assert [rig.python(source).output for _ in range(2)] == ["original"] * 2


def test_a_chosen_interpreter(rig, bare_python):
    source = "import sys; return sys.executable"
    assert rig.python(source, python=bare_python).output == bare_python
    assert rig.python(source).output == sys.executable
    assert "cannot run the interpreter /no/python" in rig.python(source, python="/no/python").error
    broken = rig.folder / "broken"
    broken.write_text("#!/bin/sh\necho not today >&2")
    broken.chmod(0o755)
    assert rig.python(source, python="./broken").error.endswith("broken failed: not today")


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("return [input['a'], input.get('b', 0), input.get('absent')]", [1, 2, None]),
        ("return [input['a'], len(input)]", [1, 3]),
        ("return input['a' + 'b']", 3),
    ],
)
def test_a_body_sees_all_of_the_input_that_it_may_read(rig, source, output):
    assert rig.python(source, variables={"input": {"a": 1, "b": 2, "ab": 3}}).output == output


@pytest.mark.parametrize(
    "source",
    [
        "return [list(range(10_000))] * 20_000",
        "a = []\nfor _ in range(40): a = [a, a]\nreturn a",
        "return [{'k' * 100_000: 1}] * 2_000",
        "import dataclasses\nPair = dataclasses.make_dataclass('Pair', 'ab')\n"
        "a = 1\nfor _ in range(40): a = Pair(a, a)\nreturn a",
    ],
)
def test_a_huge_value_is_refused_without_being_written_out(rig, source):
    assert rig.python(source).error == "the returned value is too large; the limit is 1 MiB"
