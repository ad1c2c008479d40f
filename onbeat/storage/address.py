"""The URL of a server, kept so that its password reaches the driver and nothing else."""

import re
from importlib.util import find_spec
from urllib.parse import quote, unquote

from onbeat.core.errors import Invalid, Unavailable

_PLACE = r"(?P<place>(?:\[[\w:.%]+\]|[\w.%-]*)(?::(?P<port>\d+))?(?:/[^?#@]*)?)(?:\?(?P<query>\w+=.*)?)?"
# The second shape takes a password that was pasted in as it is, with @, /, ? or # in it.
_SHAPES = [re.compile(rf"(?P<scheme>[\w+]+)://(?:(?P<login>{login})@)?{_PLACE}") for login in ("[^/?#@]*", ".*")]


class Address:
    def __init__(self, variable: str, text: str) -> None:
        found = next(filter(None, (shape.fullmatch(text.strip()) for shape in _SHAPES)), None)
        if not found or int(found["port"] or 0) > 65535:
            raise Invalid(f"{variable} is not a URL of the form scheme://user:password@host:port/name")
        self.scheme = found["scheme"].lower()
        self.options = {
            name: unquote(value)
            for name, _, value in (pair.partition("=") for pair in (found["query"] or "").split("&") if pair)
        }
        self._login = [unquote(part) for part in found["login"].split(":", 1)] if found["login"] else []
        self._place = found["place"]

    def __str__(self) -> str:
        return self._spell(self._login[:1] + ["***"] * len(self._login[1:]))

    def for_driver(self) -> str:
        query = "&".join(f"{name}={quote(value, safe='')}" for name, value in self.options.items())
        return self._spell([quote(part, safe="") for part in self._login]) + (query and f"?{query}")

    def unavailable(self, what: str, error: BaseException) -> Unavailable:
        cause = first_line(error)
        for password in (*self._login[1:], *(value for name, value in self.options.items() if "pass" in name)):
            # Whole words only: masking a short password inside other words would spell it out.
            for spelling in {password, quote(password, safe="")} - {""}:
                cause = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", "***", cause)
        return Unavailable(f"cannot use {what} {self}: {cause}")

    def _spell(self, login: list[str]) -> str:
        return f"{self.scheme}://{':'.join(login)}{'@' if login else ''}{self._place}"


def first_line(error: BaseException) -> str:
    return " ".join(str(error).split("\n")[0].split()) or type(error).__name__


def require_extra(extra: str, *modules: str) -> None:
    if not all(find_spec(module) for module in modules):
        raise Invalid(f"this needs onbeat's `{extra}` extra: run `pip install '.[{extra}]'` in a clone of onbeat")
