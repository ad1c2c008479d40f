from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.kinds.registry import BUILTIN_KINDS
from onbeat.workflows.loading.compile import load_workflow

KINDS = {
    **BUILTIN_KINDS,
    "chat.post": Kind(
        "chat.post",
        {
            "type": "object",
            "required": ["webhook", "text"],
            "additionalProperties": False,
            "properties": {
                "webhook": {"type": "string", "pattern": "^https://"},
                "text": {"type": "string"},
                "priority": {"type": "integer"},
                "to": {"anyOf": [{"type": "null"}, {"type": "array", "items": {"type": "integer"}}]},
            },
        },
    ),
    "reprice": Kind(
        "reprice",
        {"type": "object", "required": ["currency"], "properties": {"currency": {"type": "string"}}},
        requires="signal:reprice",
    ),
}


def load(text, extensions=None):
    return load_workflow(text, "flow.yaml", "/srv/flows", KINDS, extensions or {})


def pipeline(*steps):
    """The text of a pipeline. Its first step starts on line 2."""
    return "steps:\n" + "".join("  - " + step.replace("\n", "\n    ") + "\n" for step in steps)
