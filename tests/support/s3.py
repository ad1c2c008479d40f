"""moto's S3 server, on loopback, with made-up credentials. No other endpoint or source of credentials is ever used."""

import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager


def s3_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up-too",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def s3_server(bucket):
    """Gives the variables that lead to it."""
    env = s3_environment(port := free_port())
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                try:
                    direct.open(urllib.request.Request(f"{env['AWS_ENDPOINT_URL']}/{bucket}", method="PUT")).close()
                    break
                except OSError:
                    assert server.poll() is None, "moto's server did not start"
                    time.sleep(0.05)
            yield env
        finally:
            server.kill()
