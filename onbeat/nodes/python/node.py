"""The `code` kind and signals, which run in pools of warm workers."""

import os
import re
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec

from onbeat.core.errors import Invalid
from onbeat.nodes.config import text_of
from onbeat.nodes.environment import own_variables
from onbeat.nodes.output import failure
from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.processes import Reaper
from onbeat.nodes.protocol import Call, Node
from onbeat.nodes.python.channel import Pace
from onbeat.nodes.python.pool import Pool
from onbeat.nodes.python.signals import SignalSource
from onbeat.nodes.python.worker.wire import VARIABLES

_RUN_DIR = "ONBEAT_RUN_DIR"
_INDIRECT_ACCESS = re.compile(r"\b(locals|globals|vars|eval|exec)\b")
_INPUT_USE = re.compile(r"""\binput\b(?:(?:\[|\.get\()["']([\w-]+)["'][],)])?""")
_encode = msgspec.json.Encoder().encode


class _Body(Pace):
    """What its source says that a body needs. Nothing else is sent or made for it."""

    def __init__(self, source: str) -> None:
        self.source = source
        sees_all = _INDIRECT_ACCESS.search(source)
        self.variables = [name if sees_all or name in source else "" for name in VARIABLES]
        # Else each item of a for_each over the input would be sent the whole list.
        keys = _INPUT_USE.findall(source)
        self.input_keys = set(keys) if keys and all(keys) and not sees_all else None
        # Not for every import: the path differs for each run, and modules stay loaded only for one environment.
        self.wants_run_dir = _RUN_DIR in source


_code_body = lru_cache(maxsize=1024)(_Body)


@lru_cache(maxsize=1024)
def _signal_body(path: str, name: str, modified: int) -> _Body:
    """`name` and `modified` are for the cache: each signal has its own pace, until its file changes."""
    with open(path, errors="replace") as file:
        return _Body(file.read())


class PythonNode(Node):
    def __init__(self, registry: ProcessRegistry, reaper: Reaper, signals: Mapping[str, SignalSource]) -> None:
        self._registry = registry
        self._reaper = reaper
        self._signals = signals
        self._pools: dict[str, Pool] = {}

    def warm(self) -> None:
        self._pool(sys.executable).warm()

    def start(self, calls: list[Call]) -> None:
        signals: dict[str, _Body] = {}
        used = set()
        for call in calls:
            try:
                body, line = self._code_request(call) if call.kind == "code" else self._signal_request(call, signals)
            except Exception as error:
                call.finish(failure(error))
                continue
            python = call.python or (None if call.kind == "code" else self._signals[call.kind].python)
            pool = self._pool(_interpreter(python, call.cwd) if python else sys.executable)
            pool.add(call, body, line)
            used.add(pool)
        for pool in used:
            pool.dispatch()

    async def close(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].close()

    def _pool(self, python: str) -> Pool:
        if python not in self._pools:
            self._pools[python] = Pool(python, self._registry, self._reaper)
        return self._pools[python]

    def _code_request(self, call: Call) -> tuple[_Body, bytes]:
        source = text_of(call.config, "source")
        body = _code_body(source)
        variables = call.variables
        if body.input_keys and (given := variables.get("input")):
            variables = {**variables, "input": {key: given[key] for key in body.input_keys if key in given}}
        values = list(map(variables.get, body.variables))
        return body, _line(call, body, None, source, values, call.cwd)

    def _signal_request(self, call: Call, known: dict[str, _Body]) -> tuple[_Body, bytes]:
        path = self._signals[call.kind].path
        if call.kind not in known:
            try:
                known[call.kind] = _signal_body(path, call.kind, os.stat(path).st_mtime_ns)
            except OSError as error:
                raise Invalid(f"cannot read {path}, which defines {call.kind!r}: {error.strerror}") from None
        values = [call.config, call.variables.get("input") if call.is_root else None]
        body = known[call.kind]
        return body, _line(call, body, path, call.kind, values, call.cwd or os.path.dirname(path))


def _interpreter(python: str, cwd: str | None) -> str:
    """A path is relative to the step's folder, as it is for a script. A bare name is looked up on PATH."""
    python = os.path.expanduser(python)
    return os.path.join(cwd, python) if cwd and os.sep in python else python


def _line(call: Call, body: _Body, file: str | None, what: str, values: list[Any], cwd: str | None) -> bytes:
    env = own_variables(call) if call.env else None
    if body.wants_run_dir:
        env = {_RUN_DIR: call.run_dir(), **(env or {})}
    return _encode((file, what, values, cwd, env, (call.run_id, call.step_id, str(call.attempt))))
