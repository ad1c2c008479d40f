import asyncio

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from onbeat.core.errors import OnbeatError, Unavailable
from onbeat.storage.backends import backend_for
from tests.fleet.servers import MariaDbWithTls
from tests.support.backends import connect

CIPHER = text("SHOW SESSION STATUS LIKE 'Ssl_cipher'")


@pytest.fixture(scope="module")
def server():
    with MariaDbWithTls() as made:
        with connect(made.address) as connection:
            connection.exec_driver_sql("CREATE USER certified@localhost REQUIRE X509")
            connection.exec_driver_sql("GRANT ALL ON test.* TO certified@localhost")
        yield made


@pytest.fixture
def ciphers(make_rig):
    """Of the writer's connection and of a reader's, which are made by different drivers."""

    def ask(address):
        rig = make_rig(database=address)
        database = rig.system.database
        return [rig.embedded.call(use(lambda tx: tx.first(CIPHER)[1])) for use in (database.write, database.read)]

    return ask


def url(server, login_and_host, query):
    return f"mysql://{login_and_host}:{server.port}/test?{query.replace('@', server.folder + '/')}"


@pytest.mark.parametrize(
    ("place", "query"),
    [
        ("root@127.0.0.1", ""),
        ("root@127.0.0.1", "ssl-mode=REQUIRED&read_timeout=60"),
        ("root@127.0.0.1", "ssl_ca=@authority.pem"),
        ("root@127.0.0.1", "ssl-mode=verify_identity&ssl-ca=@authority.pem"),
        ("root@localhost", "ssl-mode=VERIFY_CA&ssl_ca=@authority.pem"),
        ("root@localhost", "ssl_ca=@authority.pem&ssl_check_hostname=false"),
        ("certified@127.0.0.1", "ssl_ca=@authority.pem&ssl_cert=@client.pem&ssl_key=@client.key"),
    ],
)
def test_both_drivers_encrypt(server, ciphers, place, query):
    assert all(ciphers(url(server, place, query)))


def test_ssl_true_trusts_the_roots_of_the_system(server, ciphers, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", f"{server.folder}/authority.pem")
    assert all(ciphers(url(server, "root@127.0.0.1", "ssl=true")))


@pytest.mark.parametrize(
    ("place", "query", "cause"),
    [
        ("root@127.0.0.1", "ssl=true", "CERTIFICATE_VERIFY_FAILED"),
        ("root@127.0.0.1", "ssl_ca=@stranger.pem", "CERTIFICATE_VERIFY_FAILED"),
        ("root@127.0.0.1", "ssl-mode=VERIFY_CA&ssl_ca=@stranger.pem", "CERTIFICATE_VERIFY_FAILED"),
        ("root@127.0.0.1", "ssl-mode=PREFERRED&ssl_ca=@stranger.pem", "CERTIFICATE_VERIFY_FAILED"),
        ("root@127.0.0.1", "ssl_ca=@stranger.pem&ssl_verify_cert=true", "CERTIFICATE_VERIFY_FAILED"),
        ("root@localhost", "ssl_ca=@authority.pem", "Hostname mismatch"),
        ("root@127.0.0.1", "ssl-mode=DISABLED", "Access denied|insecure transport"),
        ("certified@127.0.0.1", "ssl_ca=@authority.pem", "Access denied"),
        ("root@127.0.0.1", "ssl_ca=@gone.pem", "gone.pem.*No such file"),
        ("root@127.0.0.1", "ssl-mode=strict", "one of DISABLED"),
        ("root@127.0.0.1", "ssl=maybe", "true or false"),
        ("root@127.0.0.1", "sslrootcert=x", "unknown option sslrootcert"),
    ],
)
def test_what_an_option_rules_out_is_refused(server, open_database, place, query, cause):
    with pytest.raises(OnbeatError, match=cause):
        open_database(url(server, place, query))


def test_a_reader_verifies_the_certificate_too(server):
    engine = backend_for(url(server, "root@localhost", "ssl_ca=@authority.pem")).reading_engine()

    async def read():
        async with engine.connect():
            pass

    with pytest.raises(DBAPIError) as raised:
        asyncio.run(read())
    assert "Hostname mismatch" in str(raised.value.orig.__cause__)


@pytest.mark.parametrize("address", ["mysql"], indirect=True)
def test_a_server_without_tls_is_used_only_if_none_was_asked_for(address, ciphers, open_database):
    with connect(address) as connection:
        if connection.execute(CIPHER).one()[1]:
            pytest.skip("the test server offers TLS")
    assert ciphers(address) == ["", ""]
    with pytest.raises(Unavailable, match="SSL is required"):
        open_database(f"{address}?ssl-mode=REQUIRED")
