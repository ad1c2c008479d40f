"""onbeat as it is deployed: on PostgreSQL, with a separate worker, behind a proxy."""

import threading
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

from tests.support.backends import throwaway_database
from tests.support.processes import Site

_OF_ONE_HOP = {"connection", "host", "transfer-encoding"}


@contextmanager
def proxy_to(url):
    """Like nginx by default, it names the server behind it as `Host`, and answers 502 when that is away."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            headers = {name: value for name, value in self.headers.items() if name.lower() not in _OF_ONE_HOP}
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            behind = HTTPConnection(urlsplit(url).netloc)
            with suppress(OSError):  # the browser may hang up
                try:
                    behind.request(self.command, self.path, body or None, headers)
                    answer = behind.getresponse()
                except OSError:
                    return self.send_error(502)
                self.send_response_only(answer.status)
                for name, value in answer.getheaders():
                    if name.lower() not in _OF_ONE_HOP:
                        self.send_header(name, value)
                self.end_headers()
                while piece := answer.read1():
                    self.wfile.write(piece)
            return behind.close()

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    class Listener(ThreadingHTTPServer):
        request_queue_size = 64

    with Listener(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


@contextmanager
def deployment(root):
    with ExitStack() as stack:
        site = Site(root, ONBEAT_DB=stack.enter_context(throwaway_database("postgres")))
        stack.callback(site.close)
        server = site.serve("--no-worker")
        worker = site.start("worker").wait_until_ready()
        client = stack.enter_context(site.client())
        url = stack.enter_context(proxy_to(server.url))
        key = client.keys.create("operator", "admin")["key"]
        yield SimpleNamespace(site=site, server=server, worker=worker, client=client, url=url, key=key)
