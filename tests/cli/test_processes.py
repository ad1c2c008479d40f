import re
import signal

import httpx
import pytest

from tests.support.processes import eventually, is_alive

STUBBORN = "trap 'touch got-term' TERM; echo $$ > pid.tmp; mv pid.tmp pid; while :; do sleep 0.05 || true; done"


def started_step(site):
    eventually((site.folder / "pid").exists)
    return int((site.folder / "pid").read_text())


def test_without_a_server_run_executes_its_own_run_and_nothing_else(alone, site):
    left = alone("run job.sh --detach")
    assert "Nothing is ticking" in left.stderr and "onbeat serve" in left.stderr
    assert "Nothing is ticking" in alone("schedule create job.sh --cron '* * * * * *' --name often").stderr
    alone.write("child.yaml", "steps: [{code: return 7}]")
    alone("workflow set child child.yaml --publish")
    (site.folder / "parent.yaml").write_text("steps: [{workflow: {name: child}}]")
    done = site.cli("run", "parent.yaml")
    assert (done.returncode, done.stdout) == (0, "7\n")
    assert re.fullmatch(r"run-\w+ succeeded in \S+\n", done.stderr)
    waited = alone(f"runs wait {left.stdout} --timeout 10ms", code=1)
    assert "Nothing is ticking" in waited.stderr and "still queued" in waited.stderr
    history = alone("schedule history often")
    assert history.stdout == "" and "Nothing is ticking" in history.stderr
    assert "Nothing is ticking" in alone("schedule backfill often --from 2020-01-01 --to 2020-01-01").stderr


def test_without_a_server_a_handler_can_be_tested(alone):
    alone("handler set alert job.sh --on run.failed")
    assert alone("handler test alert").stdout == "hello\n"


def test_another_database_is_not_answered_by_the_homes_server(cli):
    cli("schedule create job.sh --every 1d")
    assert cli.json("schedule list", ONBEAT_DB=f"sqlite:///{cli.folder}/other.db") == []


@pytest.mark.parametrize(("number", "with_server"), [(signal.SIGINT, True), (signal.SIGTERM, False)])
def test_a_signal_cancels_the_run_and_waits_for_it(site, served, number, with_server):
    (site.folder / "slow.sh").write_text("echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 60")
    command = site.start("run", "slow.sh", ONBEAT_HOME=str(served.home if with_server else site.home))
    step = started_step(site)
    command.popen.send_signal(number)
    assert command.popen.wait(30) == 1
    assert re.search(r"run-\w+ cancelled after", command.log())
    assert not is_alive(step)


def test_a_second_signal_kills_the_commands_own_steps(alone, site):
    (site.folder / "stubborn.sh").write_text(STUBBORN)
    command = site.start("run", "stubborn.sh")
    step = started_step(site)
    command.popen.send_signal(signal.SIGINT)
    eventually((site.folder / "got-term").exists)
    command.popen.send_signal(signal.SIGINT)
    assert command.popen.wait(30) == 130
    assert not is_alive(step)
    assert "Traceback" not in command.log() and "Error" not in command.log()
    assert alone.json("runs list")[0]["status"] == "cancelled"


def test_serve_waits_for_steps_until_a_second_signal(alone, site):
    (site.folder / "stubborn.sh").write_text(STUBBORN)
    server = site.serve("--grace", "10m", "--retention", "2d", "--slots", "3", "--provides", "gpu")
    assert "kept for 2d" in server.log() and "3 slots for gpu\n" in server.log()
    assert "token=" not in server.log()
    assert "already using" in site.cli("dev", "--port", "0").stderr
    run_id = alone.id(f"run {site.folder}/stubborn.sh --requires gpu --detach")
    step = started_step(site)
    server.popen.terminate()
    eventually(lambda: "signal again" in server.log())
    assert is_alive(step)
    server.popen.terminate()
    assert server.popen.wait(30) == 0
    assert not is_alive(step)
    assert "interrupted" in alone.json(f"runs get {run_id}")["error"]


def test_a_worker_executes_what_a_server_without_one_accepts(alone, site):
    worker = site.start("worker")
    site.serve("--no-worker")
    worker.wait_until_ready()
    assert alone("run job.sh").stdout == "hello\n"
    roles = eventually(lambda: len(found := alone.json("status")["instances"]) == 2 and found)
    assert sorted((each["ticking"], each["slots"]) for each in roles) == [(False, 256), (True, 0)]


def test_dev_signs_in_and_applies_each_save(alone, site):
    file = site.folder / "flow.yaml"
    file.write_text("steps: [{run: echo one}]")
    dev = site.start("dev", ".", "--port", "0").wait_until_ready()
    file.write_text("steps:\n  - command: echo two")
    eventually(lambda: "flow.yaml:2: " in dev.log())
    assert alone("run -w flow").stdout == "one\n"
    eventually(lambda: "flow succeeded" in dev.log())
    file.write_text("steps: [{run: echo three}]")
    eventually(lambda: "updated workflow flow" in dev.log())
    assert alone("run -w flow").stdout == "three\n"
    with httpx.Client(trust_env=False, follow_redirects=True) as browser:
        assert browser.get(re.search(r"http\S+token=\S+", dev.log())[0]).url.path == "/"
    dev.popen.send_signal(signal.SIGINT)
    assert dev.popen.wait(30) == 0
    assert "Traceback" not in dev.log()


def test_serve_explains_a_port_in_use(site, served):
    done = site.cli("serve", "--port", served.processes[0].url.rpartition(":")[2])
    assert done.returncode == 1
    assert re.fullmatch(r"Error: cannot listen on .*--port.*\n", done.stderr)
