"""The `sleep` and `workflow` kinds, which only tell the engine what to wait for."""

from onbeat.core.durations import parse_wait
from onbeat.core.errors import Invalid
from onbeat.core.values import as_text, checked_json
from onbeat.nodes.config import map_of, text_of
from onbeat.nodes.output import failure
from onbeat.nodes.protocol import Answer, Call, Node, RunChild, Wait


class WaitingNode(Node):
    def start(self, calls: list[Call]) -> None:
        for call in calls:
            answer: Answer
            try:
                answer = _sleep(call) if call.kind == "sleep" else _workflow(call)
            except Exception as error:
                answer = failure(error)
            call.finish(answer)


def _sleep(call: Call) -> Wait:
    duration, until = call.config.get("duration"), call.config.get("until")
    if (duration is None) == (until is None):
        raise Invalid("`sleep` needs either a duration or `until`, and one that is not null")
    if until is None:
        return Wait(duration_ms=parse_wait(as_text(duration)))
    from onbeat.core.times import parse_time

    return Wait(until=parse_time(text_of(call.config, "until")))


def _workflow(call: Call) -> RunChild:
    given = map_of(call.config, "input")
    checked_json(given, "the child run's input")
    return RunChild(text_of(call.config, "name"), given)
