"""The same work with no engine around it, and the server that HTTP steps call."""

import asyncio
import os
import shutil
import subprocess
import sys
import textwrap
import time

import aiohttp
import uvloop

from benchmarks.harness.checks import require

_RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s"
_CAPTURED = {"capture_output": True, "text": True, "check": True}
_FORKING = """
import os, sys, time
texts, processes = sys.stdin.read().split("\\0"), int(sys.argv[1])
began = time.perf_counter()
for share in range(processes):
    if os.fork() == 0:
        for text in texts[share::processes]:
            if os.fork() == 0:
                exec(text, {})
                os._exit(0)
            assert os.wait()[1] == 0
        os._exit(0)
assert not any(os.wait()[1] for _ in range(processes))
print(time.perf_counter() - began)
"""


def shell(count):
    """Spawns a second, with the shell and flags of a `run` step, at whichever concurrency is best."""
    cores = os.cpu_count()
    return max(_spawn_rate(count // (cores * each), cores * each) for each in (1, 2, 4))


def _spawn_rate(each, processes):
    bash = shutil.which("bash")
    argv = [*([bash, "-e", "-o", "pipefail"] if bash else ["/bin/sh", "-e"]), "-c", "true"]
    env, began = dict(os.environb), time.perf_counter()
    for _ in range(processes):
        if os.fork() == 0:
            os._exit(any(os.waitpid(os.posix_spawn(argv[0], argv, env), 0)[1] for _ in range(each)))
    require(not any(os.wait()[1] for _ in range(processes)), "a shell failed")
    return each * processes / (time.perf_counter() - began)


def forks(sources):
    """Forks a second, each of which compiles and runs one source. They come from an interpreter with no imports."""
    cores = os.cpu_count()
    command = [sys.executable, "-S", "-c", _FORKING]
    texts = ["def step():\n" + textwrap.indent(source, " ") + "\nstep()" for source in sources]
    seconds = [
        float(subprocess.run([*command, str(cores * each)], input="\0".join(texts), **_CAPTURED).stdout)
        for each in (1, 2, 4)
    ]
    return len(sources) / min(seconds)


def http(url, count, in_flight):
    """The seconds that `count` requests take."""

    async def fetch(session, keys):
        for key in keys:
            async with session.get(f"{url}/{key}", raise_for_status=True) as response:
                await response.read()

    async def fetch_all():
        async with aiohttp.ClientSession() as session:
            keys, began = iter(range(count)), time.perf_counter()
            await asyncio.gather(*(fetch(session, keys) for _ in range(in_flight)))
            return time.perf_counter() - began

    return uvloop.run(fetch_all())


def serve():
    """Answers every GET with `ok`, but /tally with how many came since the last one, and how many differed."""
    paths = []

    class Answering(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport, self.unread = transport, b""

        def data_received(self, data):
            *requests, self.unread = (self.unread + data).split(b"\r\n\r\n")
            for request in requests:
                path, body = request.split(b" ", 2)[1], b"ok"
                if path == b"/tally":
                    body = b"%d %d" % (len(paths), len(set(paths)))
                    paths.clear()
                else:
                    paths.append(path)
                self.transport.write(_RESPONSE % (len(body), body))

    async def listen():
        server = await asyncio.get_running_loop().create_server(Answering, "127.0.0.1", 0)
        print(f"listening on http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
        await server.serve_forever()

    uvloop.run(listen())
