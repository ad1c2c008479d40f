import os
import random
import signal

import psutil
import pytest

from onbeat.nodes import processes
from onbeat.nodes.protocol import Upcoming
from onbeat.nodes.python import idle_workers, pool
from onbeat.nodes.resources import Spare
from tests.support.processes import is_alive

PID = "import os; return os.getpid()"
HOLD = "import os, time\nprint(os.getpid())\ntime.sleep(600)"
NOTE = "with open('ran', 'a') as file: file.write(f'{item}\\n')\n"


def ran(rig):
    return sorted(map(int, (rig.folder / "ran").read_text().split()))


def stop_all(rig, steps):
    rig.on_loop(lambda: [step.on_stop(False) for step in steps])
    rig.wait(*steps)


@pytest.mark.parametrize(
    ("crash", "error"),
    [
        ("import os; os._exit(0)", "exited with code 0"),
        ("import os; os.kill(os.getpid(), 9)", "was killed by SIGKILL"),
        ("import ctypes, resource as r; r.setrlimit(r.RLIMIT_CORE, (0, 0)); ctypes.string_at(1)", "SIGSEGV"),
    ],
)
def test_a_crash_fails_its_step_alone(rig, crash, error):
    steps = [rig.code(NOTE + (crash if n == 10 else "return item"), variables={"item": n}) for n in range(20)]
    rig.finish(*steps)
    assert error in steps.pop(10).error
    assert [step.output for step in steps] == [n for n in range(20) if n != 10]
    assert ran(rig) == list(range(20))


def test_an_endless_loop_holds_nobody_up_and_can_be_stopped(rig, monkeypatch):
    monkeypatch.setattr(processes, "KILL_AFTER_SECONDS", 0.05)
    endless = rig.code("import os, signal\nsignal.signal(15, signal.SIG_IGN)\nprint(os.getpid())\nwhile 1: pass")
    others = [rig.code("return 1") for _ in range(300)]
    rig.start(endless, *others)
    rig.wait(*others)
    worker = rig.first_line(endless)
    rig.stop(endless)
    assert rig.wait(endless).error == "stopped"
    assert not is_alive(worker)


@pytest.mark.parametrize("distinct", [False, True])
def test_two_hundred_sleepers_run_at_once_beside_quick_bodies(rig, distinct):
    sleepers = [rig.code(f"{HOLD} # {n * distinct}") for n in range(200)]
    quick = [rig.code("return 1") for _ in range(50)]
    rig.start(*sleepers, *quick)
    rig.wait(*quick)
    workers = {rig.first_line(step) for step in sleepers}
    assert len(workers) == 200
    stop_all(rig, sleepers)
    assert not any(map(is_alive, workers))


def test_stopping_a_body_that_has_not_begun_only_withdraws_it(rig, monkeypatch):
    monkeypatch.setattr(pool, "_STALL_SECONDS", 600)
    rig.python(PID)
    holder = rig.code(HOLD)
    withdrawn, kept = (rig.code(NOTE, variables={"item": n}) for n in (1, 2))
    rig.start(holder, withdrawn, kept)
    worker = rig.first_line(holder)
    rig.stop(withdrawn)
    assert rig.wait(withdrawn).error == "stopped"
    assert is_alive(worker)
    rig.stop(holder)
    rig.wait(holder, kept)
    assert ran(rig) == [2]


def test_no_body_runs_twice_or_is_lost_amid_stalls_crashes_and_stops(rig):
    chance = random.Random(1)
    source = NOTE + "import os, time\nprint(item)\nif input < 0: os._exit(1)\ntime.sleep(input)\nreturn item"
    paces = chance.choices([0, 0.003, 0.03, -1], [90, 4, 3, 3], k=2000)
    steps = [rig.code(source, variables={"item": n, "input": pace}) for n, pace in enumerate(paces)]
    stopped = set()
    for first in range(0, len(steps), 200):
        wave = steps[first : first + 200]
        rig.start(*wave)
        for step in chance.sample(wave, 20):
            stopped.add(step)
            rig.on_loop(lambda step=step: step.on_stop and step.on_stop(False))
        rig.wait(*wave)
    begun = ran(rig)
    assert len(begun) == len(set(begun))
    for n, step in enumerate(steps):
        if step not in stopped:
            assert step.text == f"{n}\n"
            assert "code 1" in step.error if paces[n] < 0 else step.output == n


def test_spare_workers_are_let_go(rig, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.05)
    source = "import os, time\nopen(str(item), 'w')\nwhile len(os.listdir()) < 5: time.sleep(0.005)\n" + PID
    steps = [rig.code(source, variables={"item": n}) for n in range(5)]
    rig.finish(*steps)
    fork_server = psutil.Process(rig.python("import os; return os.getppid()").output)
    rig.until(lambda: len(fork_server.children()) == 3)  # the job's last worker, and two spares
    assert sum(is_alive(step.output) for step in steps) <= 1


def test_the_pool_recovers_when_an_idle_worker_or_the_fork_server_is_killed(rig):
    os.kill(worker := rig.python(PID).output, signal.SIGKILL)
    rig.until(lambda: not is_alive(worker))
    fork_server = rig.python("import os; return os.getppid()").output
    holder = rig.start(rig.code(HOLD))
    worker = rig.first_line(holder)
    os.kill(fork_server, signal.SIGKILL)
    assert "SIGKILL" in rig.wait(holder).error
    assert not is_alive(worker)
    assert rig.python("return 1").output == 1


def test_steps_fail_rather_than_hang_when_processes_cannot_be_recorded(rig):
    (rig.root / "ledger").write_text("a file where the folder should be")
    assert "ledger" in rig.python("return 1").error
    assert "ledger" in rig.shell("true").error
    (rig.root / "ledger").unlink()
    assert rig.python("return 1").output == 1


def test_closing_leaves_no_process(rig):
    rig.on_loop(rig.nodes.warm)
    pids = rig.python("import os; return os.getpid(), os.getppid()", cwd=None).output
    rig.loop.run_until_complete(rig.nodes.close())
    assert not any(map(is_alive, pids))


def workers_of(rig):
    return psutil.Process(rig.python("import os; return os.getppid()").output).children


def test_many_jobs_at_once_get_a_process_each_and_only_the_latest_stay(rig, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.05)
    monkeypatch.setattr(idle_workers, "WARM_JOBS", 4)
    steps = [rig.code(PID, job=f"job-{n % 40}") for n in range(120)]
    rig.finish(*steps)
    assert len({(step.job, step.output) for step in steps}) == len({step.output for step in steps}) >= 40
    workers = workers_of(rig)
    rig.until(lambda: len(workers()) == 4 + 2)
    monkeypatch.setattr(idle_workers, "WARM_SECONDS", 0)
    rig.until(lambda: len(workers()) == 2)
    assert rig.python("return 1", job="job-0").output == 1


def test_idle_workers_are_let_go_at_once_when_they_hold_too_much_memory(rig, monkeypatch):
    monkeypatch.setattr(idle_workers, "measure_spare", lambda: Spare(2, 8 * 50 << 20, 0, 0))
    source = "import os, sys, time\nsys.held = b'x' * (30 << 20)\ntime.sleep(0.003)\nreturn os.getpid()"
    first, second = (rig.python(source, job=job).output for job in "ab")
    rig.until(lambda: not is_alive(first))
    assert rig.python(PID, job="b").output == second


def test_expected_jobs_get_processes_that_were_forked_beforehand(rig):
    workers = workers_of(rig)
    upcoming = [Upcoming(f"job-{n}", "code") for n in range(20)] + [Upcoming("job", "code"), Upcoming("x", "shell")]
    rig.on_loop(rig.nodes.expect, upcoming)
    rig.until(lambda: len(workers()) == 1 + 20 + 2)
    ready = {worker.pid for worker in workers()}
    steps = [rig.code(PID, job=f"job-{n}") for n in range(20)]
    rig.finish(*steps)
    assert {step.output for step in steps} <= ready


def test_processes_forked_for_jobs_that_never_come_are_let_go(rig, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.3)
    workers = workers_of(rig)
    rig.on_loop(rig.nodes.expect, [Upcoming(f"job-{n}", "code") for n in range(5)])
    rig.until(lambda: len(workers()) > 3)
    rig.until(lambda: len(workers()) == 3)


def test_a_slow_import_is_not_repeated_in_a_worker_for_each_step_behind_it(rig, monkeypatch):
    monkeypatch.setattr(pool, "_STALL_SECONDS", 0.2)
    monkeypatch.setattr(pool, "_LOADING_SECONDS", 60)
    (rig.folder / "heavy.py").write_text("import time\nprint('loading')\ntime.sleep(0.4)")
    steps = [rig.code("import heavy") for _ in range(10)]
    rig.finish(*steps)
    assert "".join(step.text for step in steps) == "loading\n"
