"""A step that waits for a duration, or until a time."""

from onbeat.core.durations import parse_wait
from onbeat.core.errors import Invalid
from onbeat.core.places import Place
from onbeat.core.times import parse_time
from onbeat.core.values import as_text
from onbeat.nodes.config import text_of
from onbeat.nodes.instant import InstantNode
from onbeat.nodes.protocol import Call, Node, Wait
from onbeat.nodes.registry import Nodes
from onbeat.workflows.kinds.base import FILLED, BuiltinKind, Config, config_schema, is_fixed


class SleepKind(BuiltinKind):
    name = short_form = "sleep"
    main_key = "duration"
    schema = config_schema([], duration=FILLED, until=FILLED)
    text_keys = ("duration", "until")
    other_spellings = ("wait", "delay")
    needs_folder = False
    only_asks_engine = True

    def check(self, config: Config, place: Place, templated: bool) -> None:
        if len(config) != 1:
            raise place.error("sleep takes either a duration (sleep: 5m) or a time (sleep: {until: …})")
        if is_fixed(config, "duration", templated):
            place.at("duration").check(parse_wait, config["duration"])
        elif is_fixed(config, "until", templated):
            place.at("until").check(parse_time, config["until"])

    def node(self, nodes: Nodes) -> Node:
        return InstantNode(_wait)


def _wait(call: Call) -> Wait:
    duration, until = call.config.get("duration"), call.config.get("until")
    if (duration is None) == (until is None):
        raise Invalid("`sleep` needs either a duration or `until`, and one that is not null")
    if until is None:
        return Wait(duration_ms=parse_wait(as_text(duration)))
    return Wait(until=parse_time(text_of(call.config, "until")))
