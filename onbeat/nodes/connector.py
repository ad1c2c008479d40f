"""The API for connectors: packages that add `<connector>.<action>` kinds."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from onbeat.core.errors import Invalid, OnbeatError
from onbeat.core.names import check_name
from onbeat.core.schemas import check_value
from onbeat.core.values import checked_json, from_json
from onbeat.nodes.output import brief
from onbeat.nodes.protocol import Answer, AsyncNode, Call, Failed, Succeeded

Function = TypeVar("Function", bound=Callable[[dict[str, Any]], Any])


class ActionError(OnbeatError):
    """Fails the step with exactly this message. `retry_after` is the least wait, in seconds."""

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Connector:
    """A set of actions. An `onbeat.connectors` entry point names one."""

    def __init__(self, name: str) -> None:
        self.name = check_name(name, "connector name")
        self.actions: dict[str, Action] = {}

    def action(
        self, name: str, schema: dict[str, Any], *, requires: str | None = None, paths: Sequence[str] = ()
    ) -> Callable[[Function], Function]:
        """Declare a function that takes a config matching `schema` and returns the step's output.

        `paths` are the keys of the config that name files. The function gets those as absolute paths.
        If it has a parameter `will_retry`, that says whether a failure is followed by another attempt.
        """
        kind = f"{self.name}.{check_name(name, 'action name')}"

        def declare(function: Function) -> Function:
            if kind in self.actions:
                raise Invalid(f"the action {kind!r} is declared twice")
            self.actions[kind] = Action(kind, schema, requires, function, tuple(paths))
            return function

        return declare


class Action(AsyncNode):
    def __init__(
        self,
        name: str,
        schema: dict[str, Any],
        requires: str | None,
        function: Callable[..., Any],
        paths: tuple[str, ...],
    ) -> None:
        self.name = name
        self.schema = schema
        self.requires = requires
        self.paths = paths
        self._function = function
        self._asks_about_retry = "will_retry" in inspect.signature(function).parameters

    async def run(self, call: Call) -> Answer:
        config = await call.work_out(_checked_config, self.schema, call.config, self.name)
        function = self._function
        if self._asks_about_retry:
            function = partial(function, will_retry=call.has_retries_left)
        try:
            if inspect.iscoroutinefunction(function):
                output = await function(config)
            else:
                output = await _in_thread(function, config)
        except ActionError as error:
            wait = None if error.retry_after is None else round(error.retry_after * 1000)
            return Failed(brief(error.message), retry_after_ms=wait)
        except SystemExit as error:  # it would otherwise stop the event loop
            return Failed(f"SystemExit: {error}")
        return Succeeded(from_json(checked_json(output, f"the output of {self.name}")))


def _checked_config(schema: dict[str, Any], given: dict[str, Any], kind: str) -> Any:
    config = from_json(checked_json(given, "the config"))  # a copy: the action may change it
    check_value(schema, config, kind)
    return config


async def _in_thread(function: Callable[[dict[str, Any]], Any], config: dict[str, Any]) -> Any:
    """A thread of its own, so that slow actions queue behind nothing and hold up no name look-up."""
    executor = ThreadPoolExecutor(1, thread_name_prefix="onbeat-action")
    work = asyncio.wrap_future(executor.submit(function, config))
    executor.shutdown(wait=False)
    # A thread cannot be stopped, and a step is not over while its work goes on.
    while not work.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([work])
    return work.result()
