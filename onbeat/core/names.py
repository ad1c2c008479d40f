"""Rules for the names people choose, and hints for the ones they mistype."""

import re
from collections.abc import Iterable

from onbeat.core.errors import Invalid
from onbeat.core.limits import MAX_NAME

_NAME = re.compile(r"\w[\w.-]*")
_LONGEST_TYPED = 200  # comparing takes time for each pair of letters


def check_name(name: str, what: str) -> str:
    """For names that are typed in commands, files and URLs: workflows, handlers, secrets, keys."""
    if len(name) > MAX_NAME or not _NAME.fullmatch(name):
        raise Invalid(
            f"{name[:MAX_NAME]!r} is not a valid {what}: use up to {MAX_NAME} letters, digits, '_', '.' and '-'"
        )
    return name


def check_label(label: str, what: str) -> str:
    """For free text that is stored in an index: tags and schedule names."""
    if not label.strip() or len(label) > MAX_NAME + 32 or not label.isprintable():
        raise Invalid(f"{label[:MAX_NAME]!r} is not a valid {what}: use 1 to {MAX_NAME + 32} printable characters")
    return label


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no known name is close."""
    from difflib import get_close_matches

    typed, by_spelling = typed[:_LONGEST_TYPED].lower(), {name.lower(): name for name in known}
    alike = get_close_matches(typed, by_spelling, n=10)
    close = [by_spelling[name] for name in alike if _is_slip(typed, name)][:3]
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""


def _is_slip(typed: str, name: str) -> bool:
    """Whether it is the name cut short, with its letters swapped, or with about one in six of them wrong."""
    from difflib import SequenceMatcher

    if name.startswith(typed) or sorted(typed) == sorted(name):
        return True
    edits = SequenceMatcher(None, typed, name).get_opcodes()
    wrong = sum(max(end - start, to - at) for edit, start, end, at, to in edits if edit != "equal")
    return wrong <= 1 + min(len(typed), len(name)) // 6
