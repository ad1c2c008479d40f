import secrets
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
import redis
from sqlalchemy import make_url

from onbeat.core.errors import OnbeatError
from onbeat.storage.address import Address
from tests.fleet.servers import Redis, program
from tests.support.backends import connect

PASSWORD = "Kq7@x/Zw9?v#Tm4:j"
PIECES = ("Kq7", "Zw9", "Tm4")
SETTINGS = [
    ("database", "postgresql"),
    ("database", "mysql"),
    ("schedule_store", "redis"),
    ("broker", "redis"),
    ("broker", "amqp"),
]


@pytest.fixture
def refusal(make_rig):
    def refuse(**settings):
        with pytest.raises(OnbeatError) as raised:
            make_rig(**settings, executor="celery" if "broker" in settings else "local")
        message = raised.value.message
        assert "\n" not in message
        assert not any(piece in message for piece in PIECES), message
        return message

    return refuse


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("typed", "password", "host"),
    [
        (f"postgresql://ann:{PASSWORD}@db.example:5432/jobs", PASSWORD, "db.example"),
        ("postgresql://ann:a%40b%2F@db/jobs", "a@b/", "db"),
        ("postgresql://ann:12/34@db/jobs", "12/34", "db"),
        ("postgresql://ann:100%@[::1]/jobs", "100%", "::1"),
        (" postgresql://ann:p w@db/jobs\r\n", "p w", "db"),
        ("postgresql://db:5432/jobs?password=a@b&sslmode=require", "a@b", "db"),
    ],
)
def test_a_password_reaches_the_driver_however_it_was_typed(typed, password, host):
    address = Address("ONBEAT_DB", typed)
    url = make_url(address.for_driver())
    assert (url.password or url.query["password"], url.host, url.database) == (password, host, "jobs")
    assert password not in str(address)


@pytest.mark.parametrize(("setting", "scheme"), SETTINGS)
@pytest.mark.parametrize("rest", ["ann:{password}@{place}", "ann@{place}?password={password}"])
def test_an_unreachable_server_is_named_without_the_password(refusal, closed_port, setting, scheme, rest):
    place = f"127.0.0.1:{closed_port}/0"
    message = refusal(**{setting: f"{scheme}://" + rest.format(password=PASSWORD, place=place)})
    assert message.startswith("cannot use the ")
    assert place in message


@pytest.mark.parametrize(("setting", "scheme"), SETTINGS)
@pytest.mark.parametrize("rest", ["://ann:{password}@127.0.0.1:port/0", ":/ann:{password}", "x://ann:{password}@db"])
def test_a_malformed_url_names_its_variable(refusal, setting, scheme, rest):
    assert refusal(**{setting: scheme + rest.format(password=PASSWORD)}).startswith("ONBEAT_")


@pytest.mark.parametrize(("setting", "scheme"), SETTINGS)
def test_an_unknown_option_is_named(refusal, closed_port, setting, scheme):
    assert "colour" in refusal(**{setting: f"{scheme}://ann:{PASSWORD}@127.0.0.1:{closed_port}/0?colour=red"})


@pytest.mark.parametrize(
    ("setting", "scheme", "module", "extra"),
    [
        ("database", "postgresql", "psycopg", "postgres"),
        ("database", "mysql", "aiomysql", "mysql"),
        ("schedule_store", "redis", "redis", "redis"),
        ("broker", "amqp", "celery", "celery"),
    ],
)
def test_a_missing_extra_is_named(refusal, monkeypatch, closed_port, setting, scheme, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install '.[{extra}]'" in refusal(**{setting: f"{scheme}://127.0.0.1:{closed_port}/0"})


def test_redis_takes_the_right_password_only(refusal, make_rig):
    with Redis(durable=False, password=PASSWORD) as server:
        right, wrong = (f"redis://:{PASSWORD}{more}@127.0.0.1:{server.port}" for more in ("", "!"))
        assert "invalid username-password" in refusal(schedule_store=wrong)
        assert "invalid username-password" in refusal(broker=wrong)
        assert make_rig(schedule_store=right, broker=right, executor="celery").client.schedules.list() == []
        with server.client() as client:
            client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
        assert "set maxmemory-policy to noeviction" in refusal(schedule_store=right)


def test_redis_needs_none_of_its_dangerous_commands(make_rig):
    with Redis(durable=False) as server, server.client() as client:
        client.execute_command("ACL SETUSER ann on >plum ~* &* +@all -@dangerous")
        address = f"redis://ann:plum@127.0.0.1:{server.port}"
        with pytest.raises(redis.exceptions.NoPermissionError), redis.Redis.from_url(address) as limited:
            limited.info()
        rig = make_rig(schedule_store=address, broker=address, executor="celery")
        rig.client.schedules.create(**rig.node("shell", run="true"), interval="1h", name="hourly")
        assert [schedule["name"] for schedule in rig.client.schedules.list()] == ["hourly"]


@pytest.mark.parametrize("blank", ["mysql"], indirect=True)
def test_a_wrong_database_password_is_not_shown(refusal, blank):
    url = make_url(blank).set(username=f"nobody{secrets.token_hex(4)}", password=PASSWORD)
    assert "Access denied" in refusal(database=url.render_as_string(hide_password=False))


@pytest.mark.parametrize("blank", ["postgres"], indirect=True)
def test_a_database_in_which_no_table_may_be_made_is_refused_in_one_line(refusal, blank):
    with connect(blank) as connection, connection.begin():
        connection.exec_driver_sql("DROP SCHEMA public")
    assert "no schema has been selected" in refusal(database=blank)


@pytest.mark.parametrize("blank", ["postgres", "mysql"], indirect=True)
def test_a_database_that_is_too_old_is_refused(refusal, blank, monkeypatch):
    with connect(blank) as connection:
        dialect = type(connection.dialect)
    initialize = dialect.initialize

    def pretend(self, connection):
        initialize(self, connection)
        self.server_version_info = (5, 7, 44)

    monkeypatch.setattr(dialect, "initialize", pretend)
    assert "5.7.44 is too old: onbeat needs" in refusal(database=blank)


def test_a_redis_that_is_too_old_is_refused(refusal, monkeypatch, closed_port):
    monkeypatch.setattr(redis.Redis, "info", lambda _self: {"redis_version": "6.0.9"})
    assert refusal(schedule_store=f"redis://127.0.0.1:{closed_port}").startswith("Redis 6.0.9 is too old")


@pytest.mark.parametrize(
    ("setting", "scheme"), [("schedule_store", "rediss"), ("broker", "rediss"), ("broker", "amqps")]
)
def test_an_unknown_certificate_is_refused(refusal, tmp_path, setting, scheme):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=127.0.0.1"
    subprocess.run([program("openssl"), *request.split()], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    with context.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True) as listener:

        def shake_hands():
            with suppress(OSError):
                listener.accept()[0].close()

        threading.Thread(target=shake_hands, daemon=True).start()
        assert "CERTIFICATE_VERIFY_FAILED" in refusal(**{setting: f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"})
