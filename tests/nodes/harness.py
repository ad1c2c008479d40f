"""A small stand-in for the engine, which drives real nodes on a real event loop."""

import asyncio
import itertools
import json
from dataclasses import dataclass, field

import uvloop

from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.protocol import Failed, Succeeded
from onbeat.nodes.registry import Nodes
from onbeat.workflows.kinds.registry import runnable_kinds

_runs = itertools.count(1)


@dataclass(eq=False)
class Step:
    kind: str
    config: dict
    scratch: object
    cwd: str | None = None
    env: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    run_id: str = field(default_factory=lambda: f"run-{next(_runs)}")
    step_id: str = "only"
    attempt: int = 1
    has_retries_left: bool = False
    python: str | None = None
    job: str = "job"
    is_alone: bool = False
    cwd_is_temporary: bool = False
    timeout_ms: int | None = None
    is_root: bool = True
    on_stop: object = None
    chunks: list = field(default_factory=list)
    answers: list = field(default_factory=list)

    def log(self, text, stream=0):
        assert not self.answers, "logged after the answer"
        self.chunks.append(text)

    def finish(self, answer):
        assert not self.answers, "answered twice"
        self.answers.append(answer)

    async def work_out(self, function, *arguments):
        return function(*arguments)

    def run_dir(self):
        folder = self.scratch / self.run_id
        folder.mkdir(parents=True, exist_ok=True)
        return str(folder)

    def run_files(self):
        return {"input.json": json.dumps(self.variables.get("input", {}))}

    @property
    def text(self):
        return "".join(self.chunks)

    @property
    def output(self):
        assert isinstance(self.answers[0], Succeeded), (self.answers, self.text)
        return self.answers[0].output

    @property
    def error(self):
        assert isinstance(self.answers[0], Failed), self.answers
        return self.answers[0].error


class Rig:
    def __init__(self, root):
        self.root = root
        self.folder = root / "project"
        self.folder.mkdir(exist_ok=True)
        self.nodes = Nodes(ProcessRegistry(root / "ledger"), runnable_kinds)
        self.faults = []
        self.loop = uvloop.new_event_loop()
        self.loop.set_exception_handler(lambda _, context: self.faults.append(context))

    def step(self, kind, config, **settings):
        return Step(kind, config, self.root / "runs", **{"cwd": str(self.folder), **settings})

    def code(self, source, **settings):
        return self.step("code", {"source": source}, **settings)

    def on_loop(self, function, *arguments):
        async def call():
            return function(*arguments)

        return self.loop.run_until_complete(call())

    def start(self, *steps):
        self.on_loop(self.nodes.start, list(steps))
        return steps[0]

    def until(self, condition):
        async def wait():
            async with asyncio.timeout(60):
                while not condition():
                    assert not self.faults
                    await asyncio.sleep(0.002)

        self.loop.run_until_complete(wait())

    def wait(self, *steps):
        self.until(lambda: all(step.answers for step in steps))
        return steps[0]

    def finish(self, *steps):
        self.start(*steps)
        return self.wait(*steps)

    def run(self, kind, config, **settings):
        return self.finish(self.step(kind, config, **settings))

    def shell(self, run, **settings):
        return self.run("shell", {"run": run}, **settings)

    def python(self, source, **settings):
        return self.finish(self.code(source, **settings))

    def stop(self, step, kill=False):
        self.on_loop(step.on_stop, kill)

    def first_line(self, step):
        self.until(lambda: "\n" in step.text)
        return step.text.partition("\n")[0]

    def close(self):
        self.loop.run_until_complete(self.nodes.close())
        self.loop.close()
        assert not self.faults
