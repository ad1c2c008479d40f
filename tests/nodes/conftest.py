import threading
import venv
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.nodes.harness import Rig


@pytest.fixture
def rig(tmp_path):
    with closing(Rig(tmp_path.resolve())) as made:
        yield made


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """An interpreter that has neither onbeat nor its dependencies."""
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder, symlinks=True)
    return str(folder / "bin" / "python")


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        self.server.requests.append(request)
        status, headers, content = self.server.answer(request)
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = respond

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch):
    """Starts loopback servers. Each answers with a fixed (status, headers, body), or by a function."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    servers = []

    def start(answer=(200, {}, b"ok")):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.answer = answer if callable(answer) else lambda _: answer
        server.handle_error = lambda *_: None  # a client may hang up on purpose
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
