"""Servers of a test's own, which it may crash. Each has a temporary folder and a free port."""

import getpass
import glob
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import redis
from sqlalchemy import make_url
from sqlalchemy.exc import DBAPIError

from tests.support.backends import connect, missing
from tests.support.processes import eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(name):
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    return shutil.which(name, path=os.pathsep.join(folders)) or missing(f"{name} is not installed")


class Server:
    account = None  # databases refuse to run as root
    crash_signal = signal.SIGKILL
    process = None

    def __enter__(self):
        self.port = free_port()
        self.folder = tempfile.mkdtemp(prefix="onbeat-server-")
        self._user = self.account if os.geteuid() == 0 else None
        try:
            if self._user:
                shutil.chown(self.folder, self._user)
            self.install()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_details):
        if self.process:
            self.crash()
        shutil.rmtree(self.folder)

    def install(self):
        pass

    def spawn(self, name, *arguments):
        with open(f"{self.folder}/log", "a") as log:
            command = [program(name), *arguments]
            return subprocess.Popen(command, cwd=self.folder, user=self._user, stdout=log, stderr=log)

    def start(self):
        self.process = self.spawn(*self.command())
        eventually(self.answers)

    def crash(self):
        self.process.send_signal(self.crash_signal)
        self.process.wait()

    def answers(self):
        try:
            connect(self.address).close()
        except DBAPIError:
            return False
        return True


class Postgres(Server):
    account = "postgres"
    crash_signal = signal.SIGQUIT  # ends all its processes at once, with no checkpoint

    def install(self):
        self.address = f"postgresql://onbeat@127.0.0.1:{self.port}/postgres"
        options = ("-U", "onbeat", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        assert self.spawn("initdb", "-D", "data", *options).wait() == 0

    def command(self):
        # onbeat has to turn synchronous_commit back on, or a crash would lose what it had committed.
        return "postgres", "-D", "data", "-p", str(self.port), "-k", self.folder, "-c", "synchronous_commit=off"


class MariaDb(Server):
    account = "mysql"

    def install(self):
        self.address = f"mysql://root@127.0.0.1:{self.port}/test"
        self._options = ("--no-defaults", f"--datadir={self.folder}/data", "--innodb-log-file-size=8M")
        assert self.spawn("mariadb-install-db", *self._options, "--auth-root-authentication-method=normal").wait() == 0

    def command(self):
        where = (f"--port={self.port}", "--bind-address=127.0.0.1", f"--socket={self.folder}/socket")
        return "mariadbd", *self._options, *where


class MariaDbWithTls(MariaDb):
    """It refuses connections in the clear. `authority` signed its certificate, which names 127.0.0.1 alone."""

    def install(self):
        super().install()
        key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        signed = "-CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE"
        for name, more in {
            "authority": "",
            "stranger": "",
            "server": f"{signed} -addext subjectAltName=IP:127.0.0.1",
            "client": signed,
        }.items():
            request = f"{key} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
            assert self.spawn("openssl", *request.split()).wait() == 0

    def command(self):
        files = {"ca": "authority.pem", "cert": "server.pem", "key": "server.key"}
        tls = (f"--ssl-{option}={self.folder}/{name}" for option, name in files.items())
        return *super().command(), *tls, "--require-secure-transport=ON"


class PgBouncer(Server):
    """In transaction mode, with one server connection, so that every client gets what the last one left on it."""

    account = "postgres"

    def __init__(self, database):
        self._database = make_url(database)

    def install(self):
        url = self._database
        self.address = url.set(host="127.0.0.1", port=self.port).render_as_string(hide_password=False)
        login = f"user={url.username or getpass.getuser()}" + (f" password={url.password}" if url.password else "")
        Path(self.folder, "pgbouncer.ini").write_text(
            f"[databases]\n{url.database} = host={url.host} port={url.port or 5432} {login}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir = {self.folder}\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )

    def command(self):
        return "pgbouncer", "pgbouncer.ini"


@contextmanager
def rabbitmq_vhost(default_queue_type):
    """A throwaway vhost on this machine's RabbitMQ, which takes too long to start for each test.

    Gives its address, and a function that sets what its user may read.
    """
    name = f"onbeat-test-{secrets.token_hex(6)}"

    def control(*arguments, check=True):
        return subprocess.run([program("rabbitmqctl"), *arguments], capture_output=True, text=True, check=check)

    def allow_reading(pattern):
        control("set_permissions", "-p", name, "guest", ".*", ".*", pattern)

    if control("add_vhost", name, "--default-queue-type", default_queue_type, check=False).returncode:
        missing("rabbitmqctl cannot add a vhost: RabbitMQ is not running, or this user may not manage it")
    try:
        yield f"amqp://guest:guest@127.0.0.1/{name}", allow_reading
    finally:
        control("delete_vhost", name)


class Redis(Server):
    def __init__(self, *, durable=True, password=None):
        self._password = password
        self._options = ["--appendonly", "yes", "--appendfsync", "always"] if durable else []
        self._options += ["--requirepass", password] if password else []

    def install(self):
        self.address = f"redis://127.0.0.1:{self.port}"

    def command(self):
        return "redis-server", "--port", str(self.port), "--bind", "127.0.0.1", "--save", "", *self._options

    def client(self):
        return redis.Redis("127.0.0.1", self.port, password=self._password, retry=None)

    def answers(self):
        try:
            with self.client() as client:
                return client.ping()
        except redis.RedisError:
            return False
