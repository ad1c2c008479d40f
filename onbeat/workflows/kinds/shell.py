"""A step that runs shell text, or a program with a list of arguments."""

from typing import Any, ClassVar

from onbeat.core.cut_off import CUT_OFF
from onbeat.core.places import Place, typed
from onbeat.core.values import to_json
from onbeat.expressions.expression import OPEN, Expression
from onbeat.expressions.rendering import Rendering, without_nul
from onbeat.expressions.syntax import split
from onbeat.expressions.usage import Usage, first_expression
from onbeat.nodes.protocol import Node
from onbeat.nodes.registry import Nodes
from onbeat.workflows.kinds.base import FILLED, TEXT, BuiltinKind, Config, config_schema
from onbeat.workflows.kinds.interpreters import code_arguments

ENVIRONMENT_VARIABLES = ("input", "schedule", "event")  # they reach a command through its environment


class ShellKind(BuiltinKind):
    starts_process = True
    name = "shell"
    short_form = main_key = "run"
    schema = config_schema(
        ["run"],
        run={"type": ["string", "array"], "minLength": 1, "minItems": 1, "items": TEXT},
        shell=FILLED,
        stdin=TEXT,
    )
    text_keys = ("shell", "stdin")
    output_keys = ("exit_code", "stdout", "json", CUT_OFF)
    other_spellings = ("command", "commands", "cmd", "script", "bash", "sh", "exec")
    config_hints: ClassVar = dict.fromkeys(["command", "cmd"], " Did you mean 'run'?")
    step_hints: ClassVar = dict.fromkeys(
        ["shell", "stdin"], " Write `uses: shell`, with run, shell and stdin under `with`."
    )
    sees_previous_output = False

    def is_written(self, key: str, place: Place) -> bool:
        return not place.is_null or (key == "run" and bool(place.content))  # a command may be named null

    def read_value(self, key: str, place: Place) -> Any:
        content = place.content
        if key == "run" and isinstance(content, list):
            return [typed(argument, "an argument of run") for argument in content]
        if key == "shell" or not isinstance(content, str):
            return place.value()
        return content if key == "stdin" else typed(place, key)

    def check_code(self, config: Config, place: Place) -> None:
        run = config.get("run")
        if isinstance(run, str) and OPEN in run:
            line, parts = first_expression(run)
            raise place.at("run").error(_rewritten(parts), text_line=line)
        for introduction, index in code_arguments(run) if isinstance(run, list) else ():
            if OPEN in config["run"][index]:
                way = "stdin" if introduction.startswith("ssh ") else "env, or as an argument of its own"
                raise place.at("run", index).error(
                    f"an expression in the text after `{introduction}` would run data as code; pass it in {way}"
                )

    def check(self, config: Config, place: Place, templated: bool) -> None:
        run = config["run"]
        if isinstance(run, list) and run[0].startswith("-"):
            raise place.at("run").error("YAML reads `[ … ]` as a list of arguments; quote a shell test")

    def note_usage(self, config: Config, place: Place, usage: Usage) -> None:
        usage.variables.update(ENVIRONMENT_VARIABLES)

    def render_value(self, key: str, value: Any, rendering: Rendering) -> Any:
        if key != "run":
            return super().render_value(key, value, rendering)
        return value if isinstance(value, str) else [without_nul(rendering.text(each), "run") for each in value]

    def node(self, nodes: Nodes) -> Node:
        from onbeat.nodes.shell.node import ShellNode

        return ShellNode(nodes.processes, nodes.reaper)


def _rewritten(parts: list[str | Expression]) -> str:
    env: dict[str, str] = {}
    line = ""
    for part in parts[:20] or ["echo ", *split("${{ input.name }}")]:
        if isinstance(part, str):
            line += part[:80]
            continue
        last = str(part.paths[0][-1]) if part.tree is None else ""
        name = last.upper() if last.isidentifier() else "VALUE"
        if name in ("PATH", "HOME", "USER", "SHELL", "ENV", "LANG", "IFS", "PWD", "UID"):
            name += "_VALUE"
        written = f"{OPEN} {part.source} }}}}"
        if env.setdefault(name, written) != written:
            name += f"_{len(env)}"
            env[name] = written
        if line.count('"') % 2:
            line += f"${{{name}}}"
        else:
            line += f"'\"${name}\"'" if line.count("'") % 2 else f'"${name}"'
    pairs = ", ".join(f"{name}: {to_json(written)}" for name, written in env.items())
    return (
        "an expression inside shell text would run data as commands; pass it through env:\n"
        f"  write `run: {line.replace(chr(39) * 2, '')}` with `env: {{{pairs}}}`"
    )
