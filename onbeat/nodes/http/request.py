"""What an `http` step sends: first as its config says, then as redirects say."""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlencode, urljoin, urlsplit

from msgspec import Struct
from yarl import URL

from onbeat.core.errors import Invalid
from onbeat.core.values import as_text, to_json
from onbeat.nodes.config import map_of, text_of
from onbeat.nodes.output import brief

_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_ALREADY_ENCODED = "%/:?[]@!$&'()*+,;="
# Any other header may be a credential, such as X-Api-Key.
_SAFE_ELSEWHERE = {"accept", "accept-encoding", "accept-language", "content-type", "range", "user-agent"}


class Request(Struct):
    method: str
    url: URL
    headers: dict[str, str]
    body: bytes | None

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Request":
        headers = {name: _header(name, value) for name, value in map_of(config, "headers").items()}
        body = None
        if config.get("body") is not None:
            if "json" in config:
                raise Invalid("an http step takes `json` or `body`, not both")
            body, content_type = as_text(config["body"]), "text/plain; charset=utf-8"
        elif "json" in config:
            body, content_type = to_json(config["json"]), "application/json"
        if body is not None and "content-type" not in map(str.lower, headers):
            headers["Content-Type"] = content_type
        method = text_of(config, "method", "GET" if body is None else "POST").upper()
        if not _TOKEN.fullmatch(method):
            raise Invalid("`method` must be one word, such as GET or POST")
        url = _url(text_of(config, "url"), _query(map_of(config, "query")))
        return cls(method, url, headers, None if body is None else body.encode())

    def __str__(self) -> str:
        return f"{self.method} {_shown(self.url)}"

    def redirected(self, status: int, location: str) -> "Request":
        url = _url(urljoin(str(self.url), location), "")
        method, headers, body = self.method, self.headers, self.body
        if status in (301, 302) and method == "POST":
            # Browsers turn it into a GET, which would succeed without the data. Sending it again might repeat it.
            raise Invalid(
                brief(
                    f"{self} answered {status}, and points to {_shown(url)}; use that address, "
                    f"or set `expect_status: {status}` if this answer means success"
                )
            )
        if status == 303 and method != "HEAD":
            method, body = "GET", None
            headers = {name: text for name, text in headers.items() if not name.lower().startswith("content-")}
        here, there = ((each.scheme, each.host, each.port) for each in (self.url, url))
        if here != there and (here, there) != (("http", url.host, 80), ("https", url.host, 443)):
            headers = {name: text for name, text in headers.items() if name.lower() in _SAFE_ELSEWHERE}
        return Request(method, url, headers, body)


def _shown(url: URL) -> str:
    """Without the user, password and query, which often hold a token."""
    return f"{url.origin()}{'' if url.raw_path == '/' else url.raw_path}"


def _header(name: str, value: Any) -> str:
    text = as_text(value)
    if not _TOKEN.fullmatch(name):
        raise Invalid(f"{name[:60]!r} cannot be the name of a header")
    if _CONTROL.search(text):
        raise Invalid(f"the header {name} holds a line break or another control character")
    return text


def _query(query: dict[str, Any]) -> str:
    """A list repeats its key, and null leaves it out."""
    pairs = [
        (key, as_text(value))
        for key, values in query.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]
    return urlencode(pairs, quote_via=quote) if pairs else ""


@lru_cache(maxsize=64)
def _url(text: str, more_query: str) -> URL:
    """Escapes stay exactly as they are, which signed URLs depend on. Errors do not repeat the URL."""
    try:
        parts = urlsplit(text.strip())
        origin = _origin(parts.scheme, parts.netloc)
    except ValueError:
        raise Invalid("the URL's host or port is not valid") from None
    query = "&".join(filter(None, [parts.query, more_query]))
    target = quote(f"{parts.path}?{query}" if query else parts.path, _ALREADY_ENCODED, errors="surrogateescape")
    return URL(origin + target, encoded=True)


@lru_cache(maxsize=64)
def _origin(scheme: str, netloc: str) -> str:
    if scheme not in ("http", "https") or not urlsplit(f"//{netloc}").hostname:
        raise Invalid("the URL must start with http:// or https:// and a host")
    return str(URL(f"{scheme}://{netloc}"))
