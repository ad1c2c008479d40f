"""Reads YAML by the core rules of version 1.2, and JSON, within the stated limits."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from onbeat.core.allowance import SOURCE_WEIGHT, check_allowance
from onbeat.core.errors import InvalidFile, TooLarge
from onbeat.core.limits import MAX_BYTES, MAX_NESTING
from onbeat.core.places import Place
from onbeat.core.text import clean_text
from onbeat.core.yaml_hints import TOO_DEEP, explain, hint_to_quote

# What happened, where, and the anchor that it sets or names.
_Event = tuple[Literal["open", "close", "scalar", "alias"], Place, str | None]

_CORE_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}\n]|[^][{}\s,:]+')


def load_yaml(text: str, file: str) -> Any:
    return read_places(checked_text(text, file), file).value()


def checked_text(text: str, file: str) -> str:
    """A file's text without BOM and CRLF, if it is text and within the size limit."""
    text = clean_text(text)
    try:
        size = len(text.encode())
    except UnicodeEncodeError as error:
        raise InvalidFile(file, _line_at(text, error.start), "this is not Unicode text; save it as UTF-8") from None
    if size > MAX_BYTES:
        raise TooLarge(f"{file}: the file is {size:,} bytes; the limit is 1 MiB")
    if "\0" in text:
        cause = "this is binary data (it holds a NUL byte), not text; to run a program, call it from a script"
        raise InvalidFile(file, _line_at(text, text.index("\0")), cause)
    return text


def read_places(text: str, file: str) -> Place:
    """The document in `text`, which has been through `checked_text`."""
    return _build(_json_events(text, file) if _is_json(text) else _yaml_events(text, file), file)


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _json_events(text: str, file: str) -> Iterator[_Event]:
    """libyaml refuses some valid JSON: leading tabs, surrogate pairs, long keys."""
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in ("{", "["):
            yield "open", Place(file, line, {} if token == "{" else []), None
        elif token in ("}", "]"):
            yield "close", Place(file, line, ""), None
        elif token[0] == '"':
            yield "scalar", Place(file, line, msgspec.json.decode(token)), None
        else:
            yield "scalar", Place(file, line, token, bare=True), None


def _yaml_events(text: str, file: str) -> Iterator[_Event]:
    """Only libyaml's parser is used: its composer recurses, and deep nesting crashes it."""
    import yaml

    if odd := _UNPRINTABLE.search(text):
        cause = f'YAML cannot hold the character U+{ord(odd[0]):04X}; remove it, or write "\\u{ord(odd[0]):04x}"'
        raise InvalidFile(file, _line_at(text, odd.start()), cause)
    parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(text)
    try:
        for event in iter(parser.get_event, None):
            kind = type(event)
            line = event.start_mark.line + 1
            tag = getattr(event, "tag", None)
            if tag is not None and tag not in _CORE_TAGS:
                hint = hint_to_quote(text, line)
                raise InvalidFile(file, line, f"a value that starts with '!' is a YAML tag; {hint}")
            if kind is yaml.ScalarEvent:
                bare = not event.style if tag is None else not tag.endswith(":str")
                yield "scalar", Place(file, line, event.value, bare, event.style in ("|", ">")), event.anchor
            elif kind is yaml.MappingStartEvent:
                yield "open", Place(file, line, {}), event.anchor
            elif kind is yaml.SequenceStartEvent:
                yield "open", Place(file, line, []), event.anchor
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                yield "close", Place(file, line, ""), None
            elif kind is yaml.AliasEvent:
                yield "alias", Place(file, line, ""), event.anchor
    except yaml.MarkedYAMLError as error:
        raise InvalidFile(file, *explain(error, text)) from None
    except UnicodeError:
        raise InvalidFile(file, None, "a YAML tag or directive is not valid text; remove it") from None


class _Open(msgspec.Struct):
    """A map or list whose members are still being read."""

    place: Place
    anchor: str | None
    size_before: int
    height: int = 1
    key: Place | None = None
    merge: Place | None = None

    def add(self, member: Place) -> None:
        content = self.place.content
        if isinstance(content, list):
            content.append(member)
        elif self.key is None:
            self.key = member
        elif isinstance(content, dict):
            self._set(content, self.key, member)
            self.key = None

    def _set(self, content: dict[str, Place], key: Place, member: Place) -> None:
        name = key.content
        if not isinstance(name, str):
            raise key.error(
                'a key must be text; quote a value that starts with "{", and write ${{ … }} for an expression'
            )
        is_merge = key.bare and name == "<<"
        first = self.merge if is_merge else content.get(name)
        if first is not None:
            cause = f"duplicate key {name[:60]!r}, on line {first.key_line} and line {key.line}; keep one of them"
            raise key.error(cause)
        member.key_line = key.line
        if is_merge:
            self.merge = member
        else:
            content[name] = member

    def close(self) -> Place:
        if self.merge is not None and isinstance(self.place.content, dict):
            merged: dict[str, Place] = {}
            for source in self.merge.content if isinstance(self.merge.content, list) else [self.merge]:
                if not isinstance(source.content, dict):
                    raise self.merge.error("<< takes a map or a list of maps, such as <<: *defaults")
                for name, member in source.content.items():
                    merged.setdefault(name, member)
            self.place.content = merged | self.place.content
        return self.place


def _build(events: Iterator[_Event], file: str) -> Place:
    root: Place | None = None
    stack: list[_Open] = []
    anchors: dict[str, tuple[Place, int, int]] = {}  # with the size and height that an alias adds
    size = 0
    for event, place, anchor in events:
        size_before, height = size, 0
        if event == "scalar":
            size += len(place.content) + 1
        elif event == "open":
            _check_depth(place, len(stack) + 1)
            stack.append(_Open(place, anchor, size))
            size += 2
            continue
        elif event == "close":
            done = stack.pop()
            place, anchor, size_before, height = done.close(), done.anchor, done.size_before, done.height
        else:
            if anchor not in anchors:
                raise place.error(f"*{anchor} is an alias, but no &{anchor} ends above it; quote it if it is text")
            target, added, height = anchors[anchor]
            size += added
            if size > MAX_BYTES:
                raise place.error("aliases expand this file past the size limit of 1 MiB; repeat less")
            check_allowance(SOURCE_WEIGHT * size)
            _check_depth(place, len(stack) + height)
            place, anchor = (
                Place(file, target.line, target.content, target.bare, target.block, place.line),
                None,
            )
        if anchor is not None:
            anchors[anchor] = place, size - size_before, height
        if stack:
            parent = stack[-1]
            parent.add(place)
            if height >= parent.height:
                parent.height = height + 1
        elif root is None or root.is_null:
            root = place
        elif not place.is_null:
            raise place.error("a second YAML document starts here; remove the --- above, or use two files")
    return root or Place(file, 1, "", bare=True)


def _check_depth(place: Place, depth: int) -> None:
    if depth > MAX_NESTING:
        raise place.error(TOO_DEEP)
