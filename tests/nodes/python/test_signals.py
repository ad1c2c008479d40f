import os
import shutil
import subprocess

import pytest

from onbeat import App
from onbeat.core.errors import InvalidFile
from onbeat.nodes.python.signals import SignalSource
from onbeat.sdk.app_files import describe_file
from tests.support.processes import is_alive

HEAD = "from onbeat import App\napp = App()\n"
PRICING = f'''{HEAD}
import asyncio, datetime, os
print("loading")
os.environ["FROM_DOTENV"] = "set"

@app.signal(every="5m", retries=2, timeout="1m", from_=datetime.date(2030, 1, 1))
def fetch_rates(currency: str = "EUR") -> dict:
    """Today's rates."""
    return dict(currency=currency, env=os.environ["FROM_DOTENV"], cwd=os.getcwd())

@app.signal(name="reprice")
async def second(fetch_rates: dict, /, **rest):
    await asyncio.sleep(0)
    return [fetch_rates["currency"], rest]

app.broadcast("pricing", {{second: [fetch_rates]}}, schedules=[dict(name="nightly", cron="0 3 * * *")])
'''


def write(rig, text, *names):
    path = rig.folder / "jobs.py"
    path.write_text(text)
    rig.nodes.load_signals({name: SignalSource(str(path)) for name in names})
    return str(path)


def test_a_decorated_function_stays_callable():
    assert App().signal(name="double", every="1m")(lambda n: 2 * n)(4) == 8


def test_a_file_is_described_in_another_process(rig):
    path = write(rig, PRICING + "os.write(1, b'noise')")
    described = describe_file(path)
    assert "FROM_DOTENV" not in os.environ
    assert os.listdir(rig.folder) == ["jobs.py"]
    assert described["path"] == path
    assert described["signals"][0] == {
        "name": "fetch_rates",
        "description": "Today's rates.",
        "parameters": ["currency"],
        "inputSchema": {
            "type": "object",
            "properties": {"currency": {"type": "string", "default": "EUR"}},
            "required": [],
            "additionalProperties": False,
        },
        "retries": 2,
        "timeout": "1m",
        "schedules": [{"every": "5m", "from": "2030-01-01"}],
    }
    assert described["signals"][1]["inputSchema"]["required"] == ["fetch_rates"]
    assert described["broadcasts"] == [
        {
            "name": "pricing",
            "needs": {"fetch_rates": [], "reprice": ["fetch_rates"]},
            "schedules": [{"name": "nightly", "cron": "0 3 * * *"}],
        }
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_declares_the_same(rig, encoding):
    clean = describe_file(path := write(rig, PRICING))
    (rig.folder / "jobs.py").write_text(PRICING, encoding, newline="\r\n")
    assert describe_file(path) == clean


def test_annotations_become_schemas(rig):
    source = f"""from __future__ import annotations
from typing import Annotated, Literal, TypedDict
{HEAD}
class Point(TypedDict):
    x: float
@app.signal
def f(a: list[int], b: Literal["x"], c: int | None, d: dict[str, bool], e: Point, f: NotImported, g,
      h: Annotated[int, "note"] = None, i: tuple[str, ...] = ("a",)): ...
"""
    nullable = {"anyOf": [{"type": "integer"}, {"type": "null"}]}
    assert describe_file(write(rig, source))["signals"][0]["inputSchema"]["properties"] == {
        "a": {"type": "array", "items": {"type": "integer"}},
        "b": {"enum": ["x"]},
        "c": nullable,
        "d": {"type": "object", "additionalProperties": {"type": "boolean"}},
        "e": {"type": "object", "properties": {"x": {"type": "number"}}, "required": ["x"]},
        "f": {},
        "g": {},
        "h": {**nullable, "default": None},
        "i": {"type": "array", "items": {"type": "string"}},
    }


def test_a_signal_belongs_to_the_file_that_declares_it(rig):
    (rig.folder / "shared.py").write_text(HEAD + "@app.signal\ndef first(): ...")
    source = """from shared import app, first
@app.signal
def second(): return 2
app.broadcast("b", {second: first})
"""
    described = describe_file(write(rig, source, "second"))
    assert [signal["name"] for signal in described["signals"]] == ["second"]
    assert described["broadcasts"][0]["needs"]["second"] == ["first"]
    assert rig.run("second", {}).output == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("def f(:", "SyntaxError"),
        ("import no_such_module", "ModuleNotFoundError"),
        ("raise SystemExit(1)", "SystemExit"),
        ("app.signal(evry='5m')", "Did you mean 'every'?"),
        ("app.signal(tz='UTC')", "exactly one of every= and cron="),
        ("app.signal(timeout=30)", "add a unit"),
        ("app.signal(retries='3')", "whole number"),
        ("app.signal('name')", "write name='name'"),
        ("app.signal(len); App().signal(len)", "declared twice"),
        ("app.broadcast('b', {len: []})", "'len' is not a signal"),
    ],
)
def test_a_bad_file_is_refused_at_its_line(rig, line, cause):
    with pytest.raises(InvalidFile) as refusal:
        describe_file(write(rig, HEAD + line))
    assert refusal.value.line == 3
    assert cause in refusal.value.cause


def test_files_that_hang_crash_or_are_missing(rig):
    with pytest.raises(InvalidFile, match="still loading"):
        describe_file(write(rig, "while True: pass"), timeout=0.2)
    with pytest.raises(InvalidFile, match="status 7"):
        describe_file(write(rig, "import os; os._exit(7)"))
    with pytest.raises(InvalidFile, match="no such file"):
        describe_file(str(rig.folder / "missing.py"))


def test_describing_leaves_no_process(rig):
    describe_file(write(rig, "import os; os.system('sleep 600 & echo $! > pid')"))
    rig.until(lambda: not is_alive((rig.folder / "pid").read_text()))


@pytest.mark.parametrize("has_onbeat", [True, False])
def test_arguments_are_config_over_the_input_of_a_root(rig, bare_python, has_onbeat):
    write(rig, PRICING, "fetch_rates", "reprice")
    settings = {
        "variables": {"input": {"currency": "JPY", "x": 1}},
        "python": None if has_onbeat else bare_python,
    }
    assert rig.run("fetch_rates", {}, **settings).output["currency"] == "JPY"
    assert rig.run("fetch_rates", {"currency": "USD"}, **settings).output["currency"] == "USD"
    assert rig.run("fetch_rates", {}, is_root=False, **settings).output["currency"] == "EUR"
    upstream = {"fetch_rates": {"currency": "CHF"}}
    assert rig.run("reprice", upstream, **settings).output == ["CHF", {"currency": "JPY", "x": 1}]


def test_the_oldest_supported_interpreter(rig):
    python = shutil.which("python3.9")
    if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip("python3.9 is not on PATH")
    write(rig, PRICING, "fetch_rates")
    assert rig.run("fetch_rates", {}, python=python).output["currency"] == "EUR"
    assert rig.python("import sys; raise OSError(sys.version[:3])", python=python).error == "OSError: 3.9 (line 1)"


def test_a_file_loads_once_and_again_when_edited(rig):
    write(rig, PRICING, "fetch_rates")
    first, second = rig.run("fetch_rates", {}, cwd=None), rig.run("fetch_rates", {}, cwd=None)
    assert (first.text, second.text) == ("loading\n", "")
    assert second.output == {"currency": "EUR", "env": "set", "cwd": str(rig.folder)}
    write(rig, PRICING.replace("EUR", "GBP"), "fetch_rates")
    assert rig.run("fetch_rates", {}, cwd=None).output["currency"] == "GBP"


def test_failures_of_a_signal(rig):
    path = write(rig, HEAD + "@app.signal\ndef divide(by):\n    return 1 / by", "divide", "removed")
    assert rig.run("divide", {"by": 0}).error == "ZeroDivisionError: division by zero (line 5)"
    assert "needs a value for 'by'" in rig.run("divide", {}).error
    assert "Did you mean 'by'?" in rig.run("divide", {"bye": 1}).error
    assert "no longer defines" in rig.run("removed", {}).error
    os.remove(path)
    assert path in rig.run("divide", {}).error
    rig.nodes.load_signals({})
    assert "no node kind, connector or signal 'divide'" in rig.run("divide", {}).error


def test_an_async_client_at_module_level_works_in_every_run(rig):
    # The server runs on the application's own loop, and keeps its connection open.
    source = f"""{HEAD}
import asyncio, httpx
client, connections, servers = httpx.AsyncClient(trust_env=False), [], []

async def answer(reader, writer):
    connections.append(writer)
    while await reader.readuntil(b"\\r\\n\\r\\n"):
        writer.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: 2\\r\\n\\r\\nok")

@app.signal
async def fetch():
    if not servers:
        servers.append(await asyncio.start_server(answer, "127.0.0.1", 0))
    await asyncio.to_thread(int)
    response = await client.get("http://127.0.0.1:%d" % servers[0].sockets[0].getsockname()[1])
    return response.text, len(connections)
"""
    write(rig, source, "fetch")
    assert [rig.run("fetch", {}).output for _ in range(3)] == [["ok", 1]] * 3


STATEFUL = f"""{HEAD}
import asyncio, atexit, decimal, logging, os, subprocess, sys, threading, time
decimal.getcontext().prec = 5
threading.Thread(target=time.sleep, args=[600]).start()
child, loop, calls = subprocess.Popen(["sleep", "600"]), asyncio.get_event_loop(), []
atexit.register(lambda: open(os.path.dirname(__file__) + "/ended", "w").close())

@app.signal
async def count():
    calls.append(1)
    logging.getLogger("app").info("called")
    return len(calls), decimal.getcontext().prec, asyncio.get_running_loop() is loop

@app.signal
def pids(): return os.getpid(), child.pid

@app.signal
def leave(): sys.exit(0)
"""


def test_an_application_keeps_its_state_whichever_workflow_calls_it(rig):
    write(rig, STATEFUL, "count", "leave")
    first = rig.run("count", {})
    assert (first.output, first.text) == ([1, 5, True], "INFO:app:called\n")
    assert rig.run("leave", {}).output is None
    assert rig.run("count", {}, job="other", cwd=None).output == [2, 5, True]
    assert rig.run("count", {}, cwd=str(rig.root), cwd_is_temporary=True).output == [3, 5, True]
    assert rig.run("count", {}, env={"A": "1"}).output == [1, 5, True]
    assert rig.python("import decimal; return decimal.getcontext().prec").output == 28


@pytest.mark.parametrize("cause", ["edit", "close"])
def test_an_applications_worker_ends_with_its_hooks_run_and_its_processes_gone(rig, cause):
    write(rig, STATEFUL, "pids")
    pids = rig.run("pids", {}).output
    assert not (rig.folder / "ended").exists()
    if cause == "edit":
        write(rig, STATEFUL + "# edited", "pids")
        steps = [rig.step("pids", {}) for _ in range(3)]
        rig.finish(*steps)
        assert pids not in [step.output for step in steps]
    else:
        rig.loop.run_until_complete(rig.nodes.close())
    assert (rig.folder / "ended").exists()
    assert not any(map(is_alive, pids))


def test_two_applications_share_no_process(rig):
    for name in "ab":
        (rig.folder / f"{name}.py").write_text(f"{HEAD}import os\n@app.signal\ndef {name}(): return os.getpid()")
    rig.nodes.load_signals({name: SignalSource(str(rig.folder / f"{name}.py")) for name in "ab"})
    assert rig.run("a", {}).output != rig.run("b", {}).output


@pytest.mark.parametrize(("prefix", "sleep"), [("", "time.sleep"), ("async ", "await asyncio.sleep")])
def test_stopping_a_signal_raises_inside_it(rig, prefix, sleep):
    body = f"    try: print('begun'); {sleep}(600)\n    finally: {sleep}(0); print('end')"
    write(rig, f"{HEAD}import asyncio, time\n@app.signal\n{prefix}def wait():\n{body}", "wait")
    step = rig.start(rig.step("wait", {}))
    rig.first_line(step)
    rig.stop(step)
    assert rig.wait(step).error == "stopped"
    assert step.text.startswith("begun\nend\n")


def test_a_signal_has_its_runs_folder_and_a_file_that_exits_as_it_loads_fails(rig):
    (rig.folder / "helper.py").write_text("import os\ndef look(): return os.listdir(os.environ['ONBEAT_RUN_DIR'])")
    write(rig, f"{HEAD}import helper\napp.signal(helper.look)", "look")
    assert [rig.run("look", {}, is_alone=alone).output for alone in (True, False)] == [["input.json"], []]
    write(rig, "exit(0)", "look")
    assert "as it loaded" in rig.run("look", {}).error
