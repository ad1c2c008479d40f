"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    """Each block's language and text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def blocks(page, *languages):
    return [text for language, text in examples(page) if language in languages]


def file_name(block):
    """A block that is a file to save has its name as a comment on the first line."""
    named = re.match(r"# (\S+\.\w+)\n", block)
    return named and named[1]
