"""The URL of a server, kept so that its password reaches the driver and nothing else."""

import re
from urllib.parse import quote, unquote

from onbeat.core.errors import Invalid, Unavailable

_HOST = r"(?:\[[\w:.%]+\]|[\w.%~-]*)(?::\d+|:(?![?]))?"
_PLACE = rf"(?P<place>(?P<hosts>{_HOST}(?:,{_HOST})*)(?:/[^?#@]*)?)(?:\?(?P<query>[\w%-]+=.*)?)?"
# The second shape takes a password that was pasted in as it is, with @, /, ? or # in it.
_SHAPES = [re.compile(rf"(?P<scheme>[\w+]+)://(?:(?P<login>{login})@)?{_PLACE}") for login in ("[^/?#@]*", ".*")]


class Address:
    def __init__(self, variable: str, text: str, *, several_hosts: bool = False) -> None:
        found = next(filter(None, (shape.fullmatch(text.strip()) for shape in _SHAPES)), None)
        ports = re.findall(r":(\d+)(?:,|$)", found["hosts"]) if found else []
        if not found or any(int(port) > 65535 for port in ports) or ("," in found["hosts"] and not several_hosts):
            raise Invalid(f"{variable} is not a URL of the form scheme://user:password@host:port/name")
        self.scheme = found["scheme"].lower()
        pairs = (pair.partition("=") for pair in (found["query"] or "").split("&") if pair)
        self._query = [(unquote(name), unquote(value)) for name, _, value in pairs]
        self.options = dict(self._query)
        self._login = [unquote(part) for part in found["login"].split(":", 1)] if found["login"] else []
        self._place = found["place"]

    def __str__(self) -> str:
        return self._spell(self._login[:1] + ["***"] * len(self._login[1:]))

    def all_values(self, option: str) -> list[str]:
        return [value for name, value in self._query if name == option]

    def for_driver(self) -> str:
        query = "&".join(f"{quote(name)}={quote(value, safe='')}" for name, value in self.options.items())
        return self._spell([quote(part, safe="") for part in self._login]) + (query and f"?{query}")

    def unavailable(self, what: str, error: BaseException) -> Unavailable:
        return Unavailable(f"cannot use {what} {self}: {self.cause_of(error)}")

    def cause_of(self, error: BaseException) -> str:
        cause = first_line(error)
        for password in (*self._login[1:], *(value for name, value in self._query if re.search("pass|secret", name))):
            # Whole words only: masking a short password inside other words would spell it out.
            for spelling in {password, quote(password, safe="")} - {""}:
                cause = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", "***", cause)
        return cause

    def _spell(self, login: list[str]) -> str:
        return f"{self.scheme}://{':'.join(login)}{'@' if login else ''}{self._place}"


def first_line(error: BaseException) -> str:
    return " ".join(str(error).split("\n")[0].split()) or type(error).__name__
