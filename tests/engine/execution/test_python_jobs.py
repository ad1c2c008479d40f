"""What the engine tells Python workers about jobs and runs."""

import json

PID = "import os; return os.getpid()"


def test_each_workflow_and_inline_body_has_a_process_of_its_own(sqlite_rig):
    rig = sqlite_rig
    text = f"steps: [code: '{PID}', code: '{PID}']"
    for name in "ab":
        rig.publish(name, text)
    bodies = [{"kind": "graph", "target": name} for name in "ab"]
    bodies += [{"kind": "pipeline", "body": text}, rig.node("code", source=PID)]

    def pid_of(body):
        run_id = rig.client.runs.start(**body)["id"]
        rig.settle()
        return rig.client.runs.get(run_id)["output"]

    first, second = ([pid_of(body) for body in bodies] for _ in range(2))
    assert first == second
    assert len(set(first) - {None}) == len(bodies)


def test_code_steps_find_the_runs_folder_alone_or_together(sqlite_rig):
    (sqlite_rig.folder / "helper.py").write_text(
        "import os, pathlib\ndef folder(): return pathlib.Path(os.environ['ONBEAT_RUN_DIR'])"
    )
    read = "import helper; return {path.name: path.read_text() for path in helper.folder().iterdir()}"
    write = "import helper; (helper.folder() / 'made').write_text('here')"
    files = {"input.json": '{"n":1}', "event.json": "null"}
    for sources, expected in (([read], files), ([write, read], files | {"made": "here"})):
        text = json.dumps({"steps": [{"code": source} for source in sources]})
        assert sqlite_rig.run(text, input={"n": 1})["output"] == expected


def test_an_unscheduled_step_has_no_schedule(sqlite_rig):
    assert sqlite_rig.run("steps: [code: return schedule is None]")["output"] is True


def test_a_timeout_lets_finally_run(sqlite_rig):
    source = "import time\ntry: time.sleep(item)\nfinally: print('cleaned up after', item)"
    step = {"code": source, "timeout": "1s", "for_each": [600]}
    run = sqlite_rig.run(json.dumps({"steps": [step]}))
    assert "timed out" in run["error"]
    assert "cleaned up after 600" in sqlite_rig.log(run["id"])
