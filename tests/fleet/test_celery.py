import base64
import json

import kombu
import psutil
import pytest

from onbeat.engine.execution.celery.dispatcher import Line
from tests.fleet.servers import Redis, rabbitmq_vhost
from tests.support.checkouts import checkout
from tests.support.processes import eventually

CELERY = ("--executor", "celery")
LANES = ("gpu", "polyglot")

GRAPH = """
    nodes:
      here:
        run: echo "$MACHINE"
      there:
        requires: gpu
        run: echo "$MACHINE $TOKEN"
        env:
          TOKEN: ${{ secrets.TOKEN }}
      each:
        needs: [here, there]
        for_each: [1, 2, 3, 4, 5]
        code: return item * 2
      priced:
        needs: [each]
        uses: price
"""
SIGNALS = """
from onbeat import App
app = App()

@app.signal()
def price() -> int:
    return 42
"""


@pytest.fixture
def broker(fleet):
    with Redis(durable=False) as server:
        fleet.env["ONBEAT_BROKER"] = server.address
        fleet.env["CELERY_BROKER_URL"] = "memory://"  # of the user's own jobs
        yield server
        fleet.close()


def queued(broker, queue):
    with broker.client() as client:
        return [json.loads(message) for message in client.lrange(queue, 0, -1)]


def test_a_scheduled_graph_runs_on_workers_chosen_by_capability(fleet, broker):
    (fleet.folder / "signals.py").write_text(SIGNALS)
    server = fleet.machine("serve", "signals.py", *CELERY)
    fleet.env["MACHINE"] = "plain"
    fleet.machine("worker", "signals.py", "--slots", "2", *CELERY)
    api = fleet.connect(server)
    api.secrets.set("TOKEN", "hunter2-hunter2")
    api.workflows.set("train", body=fleet.body(GRAPH)["body"], folder=str(fleet.folder), publish=True)
    schedule = api.schedules.create(kind="graph", target="train", interval="500ms")
    run_id = eventually(lambda: api.schedules.get(schedule["id"])["lastRunId"])
    api.schedules.pause(schedule["id"])

    (message,) = eventually(lambda: queued(broker, "onbeat.gpu"))
    assert message["content-type"] == "application/json"
    assert json.loads(base64.b64decode(message["body"]))[:2] == [[run_id, "there", -1], {}]
    assert api.runs.get(run_id)["waitingFor"] == "a worker that provides gpu"

    # A repeated offer, and one for a run that never was, claim nothing.
    unknown = base64.b64encode(json.dumps([["run-none", "there", -1], {}, {}]).encode()).decode()
    with broker.client() as client:
        for number, body in enumerate((message["body"], unknown)):
            properties = {**message["properties"], "delivery_tag": str(number)}
            client.lpush("onbeat.gpu", json.dumps({**message, "body": body, "properties": properties}))
    fleet.env["MACHINE"] = "strong"
    fleet.machine("worker", "--provides", "gpu", *CELERY)
    run = fleet.ended(run_id)

    steps = {step["id"]: step for step in run["steps"]}
    assert run["status"] == "succeeded", run["error"]
    assert steps["here"]["output"]["stdout"] == "plain"
    assert steps["there"]["output"]["stdout"].startswith("strong ")
    assert "hunter2" not in fleet.logs(run_id)
    assert (steps["each"]["output"], steps["priced"]["output"]) == ([2, 4, 6, 8, 10], 42)
    assert {step["attempts"] for step in run["steps"]} == {1}
    eventually(lambda: not queued(broker, "onbeat.gpu"))

    api.apply(checkout(fleet.folder / "ci", {"sent.py": SIGNALS.replace("price", "sent")}), with_files=True)
    assert fleet.ended(api.runs.start(kind="signal", target="sent")["id"])["output"] == 42


def test_cancel_timeout_a_lost_broker_and_a_killed_worker(fleet, broker):
    server = fleet.machine("serve", *CELERY)
    first = fleet.machine("worker", "--provides", "first", "--provides", "polyglot", *CELERY)
    second = fleet.machine("worker", "--provides", "second", "--slots", "1", *CELERY)
    api = fleet.connect(server)

    cancelled, shell = fleet.blocked_run("cancelled", "first")
    slow = api.runs.start(**fleet.body("steps: [{run: sleep 60, timeout: 300ms}]"))
    api.runs.cancel(cancelled)
    assert fleet.ended(cancelled)["status"] == "cancelled"
    assert not psutil.pid_exists(shell)
    assert "timed out after 300ms" in fleet.ended(slow["id"])["error"]

    # The one slot is taken, so the next offer is still in the broker when that forgets everything.
    executing, _ = fleet.blocked_run("executing", "second")
    quick = fleet.body("{requires: second, steps: [run: echo done]}")
    lost = api.runs.start(**quick)
    eventually(lambda: queued(broker, "onbeat.second"))
    doomed, _ = fleet.blocked_run("doomed", "first")
    first.kill()
    broker.crash()
    unsent = api.runs.start(**quick)
    fleet.release("executing")
    assert fleet.ended(executing)["status"] == "succeeded"
    eventually(lambda: "cannot use the broker" in server.log() and "lost the broker" in second.log())
    broker.start()

    assert [fleet.ended(run["id"])["status"] for run in (lost, unsent)] == ["succeeded"] * 2
    assert "interrupted: its worker stopped answering" in fleet.ended(doomed)["error"]
    assert server.log().count("cannot use the broker") == second.log().count("lost the broker") == 1

    last, _ = fleet.blocked_run("last", "second")
    second.popen.terminate()
    eventually(lambda: "waiting for 1 running step" in second.log())
    fleet.release("last")
    assert second.popen.wait(30) == 0
    assert fleet.ended(last)["status"] == "succeeded"
    assert "Traceback" not in server.log() + second.log()


def test_quorum_queues_work_and_a_consumer_that_is_refused_says_why(fleet):
    with rabbitmq_vhost("quorum") as (address, allow_reading):
        allow_reading("^$")
        fleet.env["ONBEAT_BROKER"] = address
        server = fleet.machine("serve", *CELERY)
        worker = fleet.machine("worker", "--provides", "gpu", "--provides", "polyglot", "--slots", "2", *CELERY)
        api = fleet.connect(server)
        eventually(lambda: "ACCESS_REFUSED" in worker.log())
        assert "taking steps" not in worker.log()

        allow_reading(".*")
        runs = [api.runs.start(**fleet.body(f"{{requires: {each}, steps: [run: 'true']}}")) for each in LANES * 4]
        assert {fleet.ended(run["id"])["status"] for run in runs} == {"succeeded"}
        assert worker.log().count("cannot take steps from the broker") == 1
        with kombu.Connection(address) as connection:  # declaring it as another type would be refused
            kombu.Queue("onbeat.gpu", queue_arguments={"x-queue-type": "quorum"})(connection).queue_declare()
        fleet.close()


def test_an_offer_is_made_again_only_once_it_has_left_the_queue_unclaimed():
    line = Line()
    line.note_sent(line.to_offer(["a", "b", "c"]))
    for _ in range(5):
        line.forget_lost(depth=3)
    assert line.to_offer(["a", "b", "c"]) == []
    line.forget_lost(depth=1)
    assert line.to_offer(["a", "b", "c"]) == []
    line.forget_lost(depth=1)
    assert line.to_offer(["b", "c", "d"]) == ["b", "d"]
