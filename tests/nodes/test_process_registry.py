import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from onbeat.nodes import process_registry as registry_module
from onbeat.nodes.process_registry import OWNER_VARIABLE, ProcessRegistry, kill_survivors
from tests.support.processes import eventually, is_alive

ENGINE = """
import pathlib, sys
from onbeat.nodes.shell import command
from tests.nodes.harness import Rig
command.LINGER_SECONDS = 600
rig = Rig(pathlib.Path(sys.argv[1]))
steps = [
    rig.step("shell", {"run": "echo $$; exec env -i /bin/sleep 600"}),
    rig.step("shell", {"run": "sleep 600 & echo $!"}),
    rig.code("import os\\nprint(os.getpid(), os.getppid())\\nwhile 1: pass"),
]
rig.start(*steps)
print(*map(rig.first_line, steps), flush=True)
rig.until(lambda: False)
"""


@pytest.fixture
def sleeper():
    started = []

    def start(**env):
        started.append(subprocess.Popen(["/bin/sleep", "600"], env=env, start_new_session=True))
        return started[-1].pid

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize("template_dies_too", [False, True])
def test_nothing_outlives_a_killed_engine_and_its_recovery(tmp_path, template_dies_too):
    repository = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", ENGINE, tmp_path], stdout=-1, cwd=repository) as engine:
        shell, orphan, worker, template = map(int, engine.stdout.readline().split())
        if template_dies_too:
            engine.send_signal(signal.SIGSTOP)
            os.kill(template, signal.SIGKILL)
        engine.kill()
    if not template_dies_too:
        eventually(lambda: not is_alive(worker) and not is_alive(template))
    survivors = [shell, orphan, *[worker] * template_dies_too]
    assert all(map(is_alive, survivors))
    kill_survivors(tmp_path / "ledger")
    assert not any(map(is_alive, survivors))


def test_a_process_spawned_but_not_yet_recorded_is_found(tmp_path, sleeper):
    registry = ProcessRegistry(tmp_path)
    detached_earlier = sleeper(**{OWNER_VARIABLE: registry.owner})
    time.sleep(0.05)  # start times are coarse
    registry.reserve()
    ours, stranger = sleeper(**{OWNER_VARIABLE: registry.owner}), sleeper()
    kill_survivors(tmp_path)
    assert [is_alive(pid) for pid in (ours, stranger, detached_earlier)] == [False, True, True]


@pytest.mark.parametrize("why", ["released", "id reused", "another boot"])
def test_strangers_are_spared(tmp_path, sleeper, monkeypatch, why):
    pid, registry = sleeper(), ProcessRegistry(tmp_path)
    with monkeypatch.context() as past:
        if why == "id reused":
            earlier = registry_module._started_at(pid) - 1
            past.setattr(registry_module, "_now", lambda: earlier)
        if why == "another boot":
            past.setattr(registry_module, "_suffix", lambda: ".earlier")
        registry.record(slot := registry.reserve(), pid)
    if why == "released":
        registry.release(slot)
    kill_survivors(tmp_path)
    kill_survivors(tmp_path / "never made")
    assert is_alive(pid)
