"""What the loader and the engine may ask of a kind of step."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from onbeat.core.places import Place, typed
from onbeat.core.schemas import check_value
from onbeat.expressions.rendering import Rendering
from onbeat.expressions.syntax import has_expression
from onbeat.expressions.usage import Usage
from onbeat.nodes.protocol import Node
from onbeat.nodes.registry import Nodes

Config = dict[str, Any]

TEXT = {"type": "string"}
FILLED = {"type": "string", "minLength": 1}
MAP = {"type": "object"}


def config_schema(required: Sequence[str], /, **properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False, "required": list(required)}


class Kind:
    """Made directly, it is a kind known by its schema alone, as a signal is."""

    needs_folder = True
    starts_process = False  # so a worker paces its steps, as it does those of signals
    # It does nothing but ask the engine for something, so after a crash its claim is simply given back.
    only_asks_engine = False
    asks_a_person = False  # so a retry that changes what follows it asks again
    # The settings that its steps cannot have, each with the reason.
    refused_settings: ClassVar[Mapping[str, str]] = {}
    schema_keys: ClassVar[tuple[str, ...]] = ()  # the keys of the config that hold an `input_schema`
    # Unless an expression hands it over, its steps cannot see the output of a schedule's previous run.
    sees_previous_output = True
    # Keys of the config that name files. Its node gets them as absolute paths.
    path_keys: tuple[str, ...] = ()
    output_keys: tuple[str, ...] | None = None  # all that its output can have; None if that is not known
    # What to add to a schema's complaint about a key of the config.
    fault_hints: ClassVar[Mapping[str, str]] = {}

    def __init__(
        self, name: str, schema: dict[str, Any], requires: str | None = None, env: dict[str, Any] | None = None
    ) -> None:
        self.env = env  # for its steps in a file, under the file's and their own
        self.name = name
        self.schema = schema  # JSON Schema of its config
        self.requires = requires  # a capability forced on its steps

    def read_value(self, key: str, place: Place) -> Any:
        """The value of one key of the config, as it is written."""
        return place.value()

    def check_code(self, config: Config, place: Place) -> None:
        """Refuse an expression whose value would run as code."""

    def check(self, config: Config, place: Place, templated: bool) -> None:
        """Refuse what the schema cannot. The config fits the schema, as far as it holds no expression."""

    def note_usage(self, config: Config, place: Place, usage: Usage) -> None:
        """Note the variables that its steps get, beside those that expressions name."""
        if self.requires:
            usage.variables.add("input")

    def render(self, config: Config, rendering: Rendering) -> Config:
        return {key: rendering.deep(value) for key, value in config.items()}

    def in_folder(self, config: Config, folder: str | None) -> Config:
        """The config that its node gets, given the folder of the run's body."""
        return config

    def node(self, nodes: Nodes) -> Node:
        """What runs its steps. Import it here, so that only a process that runs one pays for that."""
        return nodes.python()


class BuiltinKind(Kind):
    """Declared by class attributes. Its config takes only the keys of its schema."""

    short_form: ClassVar[str]  # the key of a step that stands for `uses` and `with`
    main_key: ClassVar[str]  # the key of the config that a lone value after the short form fills
    text_keys: ClassVar[tuple[str, ...]] = ()  # they are text, whatever is typed or an expression gives
    other_spellings: ClassVar[tuple[str, ...]] = ()  # what people write in place of the short form
    config_hints: ClassVar[Mapping[str, str]] = {}  # for a key that the config does not take
    step_hints: ClassVar[Mapping[str, str]] = {}  # for a key of the config that is written on the step

    def __init__(self) -> None:
        super().__init__(self.name, self.schema)

    def is_written(self, key: str, place: Place) -> bool:
        """Whether the key counts as given. One that is null usually does not."""
        return not place.is_null

    def read_value(self, key: str, place: Place) -> Any:
        return typed(place, key) if key in self.text_keys and isinstance(place.content, str) else place.value()

    def render(self, config: Config, rendering: Rendering) -> Config:
        rendered = {key: self.render_value(key, value, rendering) for key, value in config.items()}
        # Loading checked everything but the values whose type only an expression decides.
        properties = self.schema["properties"]
        if any(
            isinstance(config[key], str) and "string" not in properties[key].get("type", "string") for key in config
        ):
            check_value(self.schema, {key: value for key, value in rendered.items() if value is not None}, self.name)
        return rendered

    def render_value(self, key: str, value: Any, rendering: Rendering) -> Any:
        return rendering.text(value) if key in self.text_keys else rendering.deep(value)


def is_fixed(config: Config, key: str, templated: bool) -> bool:
    """Whether the key's value is known before a run starts."""
    return key in config and not (templated and has_expression(config[key]))


def typed_map(place: Place, what: str) -> Any:
    if not isinstance(place.content, dict):
        return place.value()
    return {name: typed(member, f"{what} {name}") for name, member in place.content.items()}
