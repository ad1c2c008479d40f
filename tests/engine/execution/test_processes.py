"""Real servers that are killed or told to stop."""

import signal

from tests.engine.support import blocked, pid_of, statuses
from tests.support.processes import eventually, is_alive
from tests.support.rig import FakeClock


def submit(site, client, text):
    return client.runs.start(kind="pipeline", body=text, folder=str(site.folder))["id"]


def begun(site, name):
    return eventually(lambda: pid_of(site.folder, name))


def test_after_kill_9_no_run_is_lost_no_step_repeats_and_no_process_survives(site, make_rig):
    server = site.serve("--slots", "3")
    with site.client() as client:
        sleeping = submit(site, client, "steps: [run: echo slept >> ran, sleep: 1h, run: echo woke >> ran]")
        eventually(lambda: "its sleep" in str(client.runs.get(sleeping)["steps"][1]["waitingFor"]))
        executing = submit(
            site,
            client,
            f"""
            concurrency: {{group: db}}
            steps:
              - {{id: done, run: echo done >> ran}}
              - {{id: cut, run: "sleep 600 & echo $! > descendant.pid; {blocked("cut")}"}}
              - {{id: tidy, if: always(), run: echo tidy >> ran}}
            """,
        )
        retried = submit(
            site,
            client,
            """
            steps:
              - retries: {max: 1, delay: 0s}
                code: |
                  import os, time
                  if run["attempt"] == 1:
                      with open("python.new", "w") as file:
                          print(os.getpid(), file=file)
                      os.rename("python.new", "python.pid")
                      time.sleep(600)
            """,
        )
        ticking = client.schedules.create(
            kind="node", target="shell", config={"run": blocked("tick")}, folder=str(site.folder), interval="1s"
        )["id"]
        survivors = [begun(site, name) for name in ("cut", "descendant", "python", "tick")]
        unstarted = submit(site, client, "steps: [run: echo unstarted >> ran]")
        in_group = submit(site, client, "{concurrency: {group: db}, steps: [run: echo waiter >> ran]}")
        assert client.runs.get(unstarted)["status"] == "queued"
        asleep = client.runs.get(sleeping)

    server.kill()
    assert is_alive(survivors[0])
    server = site.serve()
    assert list(filter(is_alive, survivors)) == []

    (site.folder / "tick").touch()
    with site.client() as client:
        cut = client.runs.wait(executing, 30)
        assert statuses(cut) == {"done": "succeeded", "cut": "failed", "tidy": "succeeded"}
        assert cut["error"].startswith("step cut: interrupted")
        for run_id in (retried, unstarted, in_group):
            assert client.runs.wait(run_id, 30)["status"] == "succeeded"
        eventually(lambda: client.runs.list(tags=[f"schedule:{ticking}"], status="succeeded"))
        assert client.runs.list(tags=[f"schedule:{ticking}"])[-1]["error"].startswith("interrupted")
        assert client.runs.get(sleeping) == asleep

    server.stop()
    later = make_rig(clock=FakeClock(asleep["startedAt"]), home=site.home, ticking=False)
    later.advance("2h")
    assert sorted((site.folder / "ran").read_text().split()) == ["done", "slept", "tidy", "unstarted", "waiter", "woke"]


def test_a_signal_gives_steps_the_grace_period_and_a_second_one_ends_it(site):
    server = site.serve("--grace", "1h")
    with site.client() as client:
        finishes = submit(site, client, f"steps: [run: '{blocked('quick')}', run: touch next]")
        stubborn = submit(site, client, f"steps: [run: 'trap \"\" TERM; {blocked('stubborn')}']")
        begun(site, "quick")
        pid = begun(site, "stubborn")

        server.popen.terminate()
        eventually(lambda: "waiting for 2 running steps" in server.log())
        (site.folder / "quick").touch()
        eventually(lambda: client.runs.get(finishes)["steps"][0]["status"] == "succeeded")
        assert is_alive(pid)

    server.popen.send_signal(signal.SIGINT)
    assert server.popen.wait(30) == 0
    assert not is_alive(pid)
    assert not (site.folder / "next").exists()

    server = site.serve("--grace", "200ms")
    with site.client() as client:
        assert client.runs.get(stubborn)["error"].startswith("interrupted: onbeat was shut down")
        assert client.runs.wait(finishes, 30)["status"] == "succeeded"
        submit(site, client, f"steps: [run: 'trap \"touch termed; exit\" TERM; {blocked('slow')}']")
        pid = begun(site, "slow")
    server.popen.terminate()
    assert server.popen.wait(30) == 0
    assert (site.folder / "termed").exists()
    assert not is_alive(pid)
