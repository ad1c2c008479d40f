"""The `http` kind."""

import asyncio
from contextlib import AbstractAsyncContextManager
from functools import lru_cache
from typing import Any
from urllib.request import getproxies_environment, proxy_bypass

import aiohttp

from onbeat import __version__
from onbeat.core.cut_off import CUT_OFF
from onbeat.core.errors import Invalid
from onbeat.core.limits import MAX_BYTES
from onbeat.core.values import as_text
from onbeat.nodes.http.download import save_body
from onbeat.nodes.http.request import Request
from onbeat.nodes.http.retry_after import seconds_to_wait
from onbeat.nodes.output import NOT_JSON, brief, fits, parsed, too_long
from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.protocol import Answer, AsyncNode, Call, Failed, Succeeded

DEFAULT_TIMEOUT_SECONDS = 60.0

_KEEP_ALIVE_SECONDS = 1  # less than servers allow, so that none closes a connection as it is reused
_LONGEST_HEADER = 100 * 1024
_MOST_HEADERS = 256
_LARGEST_HEADERS = MAX_BYTES // 4  # they are part of the output
_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_LONGEST_QUOTED_BODY = 300
_CUT_OFF_REASON = too_long("body", "Ask for less, or write it to a file with `save_to`.")


class _HungUp(Exception):
    pass


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """On these errors aiohttp would send a GET, PUT or DELETE again. Only `retries` may do that."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _HungUp(f"{type(error).__name__}: {error}") from None


class HttpNode(AsyncNode):
    def __init__(self, processes: ProcessRegistry) -> None:
        self._processes = processes
        # With trust_env, aiohttp would go to a thread twice per request, and send what ~/.netrc holds.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"onbeat/{__version__}"},
            timeout=aiohttp.ClientTimeout(),
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
            max_headers=_MOST_HEADERS,
            middlewares=[_send_once],
        )
        self._proxies = getproxies_environment()
        self._goes_direct = lru_cache(maxsize=256)(proxy_bypass)

    async def close(self) -> None:
        await self._session.close()

    async def run(self, call: Call) -> Answer:
        request = Request.of(call.config)
        expected = _expected_statuses(call.config.get("expect_status"))
        try:
            async with asyncio.timeout(None if call.timeout_ms else DEFAULT_TIMEOUT_SECONDS) as limit:
                for _ in range(_MOST_REDIRECTS + 1):
                    async with self._send(request) as response:
                        status, location = response.status, response.headers.get("Location")
                        if status not in _REDIRECTS or status in expected or not location:
                            if (path := call.config.get("save_to")) and status < 300 and _is_success(status, expected):
                                return await self._save(request, response, path, None if call.timeout_ms else limit)
                            return _answer(request, response, await _read_body(response), expected)
                    request = request.redirected(status, location)
            cause = f"more than {_MOST_REDIRECTS} redirects"
        except TimeoutError:
            cause = f"timed out after {DEFAULT_TIMEOUT_SECONDS:g}s; set `timeout` to wait longer"
        except aiohttp.ClientResponseError as error:  # its text would repeat the URL, or the proxy's
            cause = " ".join(error.message.split())
        except aiohttp.ClientConnectorError as error:
            cause = f"cannot connect to {error.host}:{error.port}: {error.os_error}"
        except _HungUp as error:
            cause = str(error)
        except aiohttp.ClientError as error:
            cause = f"{type(error).__name__}: {error}"
        return Failed(brief(f"{request} failed: {cause}"))

    async def _save(
        self, request: Request, response: aiohttp.ClientResponse, path: str, limit: asyncio.Timeout | None
    ) -> Answer:
        """The default timeout is then one of silence."""

        def on_data() -> None:
            if limit:
                limit.reschedule(asyncio.get_running_loop().time() + DEFAULT_TIMEOUT_SECONDS)

        output = {"status": response.status, "headers": _headers(request, response), "path": path}
        return Succeeded({**output, "size": await save_body(response, path, self._processes, on_data)})

    def _send(self, request: Request) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        url = request.url
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if proxy and self._goes_direct(f"{url.host}:{url.port}"):
            proxy = None
        elif proxy and "://" not in proxy:
            proxy = f"http://{proxy}"
        return self._session.request(
            request.method,
            url,
            headers=request.headers,
            data=request.body,
            proxy=proxy,
            allow_redirects=False,
        )


def _expected_statuses(given: Any) -> list[int]:
    if given is None:
        return []
    texts = [as_text(status) for status in (given if isinstance(given, list) else [given])]
    if not all(text.isdecimal() and len(text) == 3 for text in texts):
        raise Invalid("`expect_status` must be a status or a list of them, such as [200, 404]")
    return list(map(int, texts))


async def _read_body(response: aiohttp.ClientResponse) -> bytearray | None:
    """None if it is too long. aiohttp inflates a compressed body only as fast as it is read."""
    body = bytearray()
    while chunk := await response.content.readany():
        body += chunk
        if len(body) > MAX_BYTES:
            response.close()
            return None
    return body


def _decoded(content: bytearray, charset: str) -> tuple[str, str | None]:
    """The text, and why it is only good for quoting in an error, if it is."""
    try:
        return content.decode(charset), None
    except LookupError:
        return _decoded(content, "utf-8")
    except UnicodeError:
        reason = f"the body is not valid {charset} text. Write it to a file with `save_to`."
        return content.decode(errors="replace"), reason


def _is_success(status: int, expected: list[int]) -> bool:
    return status in expected if expected else status < 400


def _headers(request: Request, response: aiohttp.ClientResponse) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in response.raw_headers:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    if sum(len(name) + len(value) for name, value in headers.items()) > _LARGEST_HEADERS:
        limit = _LARGEST_HEADERS >> 10
        raise Invalid(brief(f"{request} answered {response.status} with more than {limit} KiB of headers"))
    return headers


def _answer(
    request: Request, response: aiohttp.ClientResponse, content: bytearray | None, expected: list[int]
) -> Answer:
    text, left_out = ("", _CUT_OFF_REASON) if content is None else _decoded(content, response.charset or "utf-8")
    status, headers = response.status, _headers(request, response)
    output: dict[str, Any] = {"status": status, "headers": headers, "body": text}
    if not left_out:
        is_labelled = "json" in headers.get("content-type", "").lower()
        if (is_labelled or text.lstrip()[:1] in ("{", "[")) and (body := parsed(text)) is not NOT_JSON:
            output["body"] = body
    if left_out or not fits(output, len(text)):
        output = {"status": status, "headers": headers, CUT_OFF: {"body": left_out or _CUT_OFF_REASON}}
    if _is_success(status, expected):
        return Succeeded(output)
    error = f"{request} answered {status} {response.reason or ''}".rstrip()
    if expected:
        error += f", not {' or '.join(map(str, expected))}"
    if text and len(text) <= _LONGEST_QUOTED_BODY and "\n" not in text.strip():
        error += f": {text.strip()}"
    wait = seconds_to_wait(headers.get("retry-after"))
    return Failed(brief(error), output, None if wait is None else round(wait * 1000))
