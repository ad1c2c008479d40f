"""YAML that reads back as the same data, by the rules of version 1.1 and of 1.2."""

import re
from typing import Any

import yaml

# PyYAML quotes by its own 1.1 rules, which leave `1e3`, `0o17` and `y` bare.
_MAY_BE_MISREAD = re.compile(r"[-+.0-9]|[yYnN]$")


class _Dumper(yaml.CSafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None
        # A block that keeps final blank lines would end the document.
        if text == "\n" or text.endswith("\n\n") or not text.replace("\n", "").isprintable():
            style = '"'
        elif "\n" in text:
            style = "|"
        elif _MAY_BE_MISREAD.match(text):
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(value: Any) -> str:
    # Item by item, because the dumper holds a node for every value that it is given.
    parts = [[item] for item in value] if isinstance(value, list) and value else [value]
    return "".join(yaml.dump(part, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000) for part in parts)
