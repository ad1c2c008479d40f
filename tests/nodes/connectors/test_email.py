import ssl
from email import message_from_bytes, policy
from types import SimpleNamespace

import pytest
from aiosmtpd.smtp import SMTP, AuthResult

from onbeat.nodes.connectors import email

LOGIN = {"username": "bot", "password": "hunter2"}


@pytest.fixture
def smtp(rig, certificate, monkeypatch):
    """Starts a loopback server that offers the given security, and returns what it receives."""
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate)
    box = SimpleNamespace(mail=[], logins=[])

    class Handler:
        async def handle_RCPT(self, server, session, envelope, address, options):
            if address.startswith("nobody"):
                return "550 no such user"
            envelope.rcpt_tos.append(address)
            return "250 OK"

        async def handle_DATA(self, server, session, envelope):
            box.mail.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
            return "250 OK"

    def authenticate(server, session, envelope, mechanism, login):
        box.logins.append(login.password)
        return AuthResult(success=login.password == b"hunter2", handled=False)

    def start(offers):
        def protocol():
            upgrade = context if offers == "starttls" else None
            return SMTP(
                Handler(),
                hostname="test",
                tls_context=upgrade,
                authenticator=authenticate,
                auth_require_tls=False,
            )

        listening = rig.loop.create_server(protocol, "127.0.0.1", 0, ssl=context if offers == "tls" else None)
        box.server = rig.loop.run_until_complete(listening)
        base = {"host": "127.0.0.1", "port": box.server.sockets[0].getsockname()[1]}
        base |= {"from": "Bot <bot@example.com>", "to": "a@example.com", "subject": "Hi"}
        box.send = lambda **config: rig.run("email.send", base | config)
        box.base = base
        return box

    yield start
    box.server.close()
    rig.shell("true")  # turns the loop, so that the sessions end


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_a_message_arrives(smtp, security):
    box = smtp(security)
    content = {"subject": "Café", "text": "é\n.\nend", "html": "<b>x</b>", "cc": ["Zoë <c@example.com>"]}
    output = box.send(security=security, **content, **LOGIN).output
    [(recipients, message)] = box.mail
    assert recipients == ["a@example.com", "c@example.com"]
    assert (message["Subject"], message["Message-ID"]) == ("Café", output["message_id"])
    assert message.get_body("plain").get_content().splitlines() == ["é", ".", "end"]
    assert message.get_body("html").get_content().strip() == "<b>x</b>"
    assert "535" in box.send(security=security, username="bot", password="wrong").error


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_an_untrusted_certificate_gets_no_password(smtp, monkeypatch, security):
    box = smtp(security)
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "certificate verify failed" in box.send(security=security, **LOGIN).error
    assert not box.logins


def test_nothing_goes_in_the_clear_unless_asked_and_a_password_never(smtp):
    box = smtp("none")
    assert "STARTTLS" in box.send(**LOGIN).error
    assert "never sent in the clear" in box.send(security="none", **LOGIN).error
    assert not box.logins + box.mail
    assert box.send(security="none").output["message_id"]


def test_data_cannot_add_headers_or_recipients(smtp):
    box = smtp("starttls")
    for to in ("a@example.com\r\nBcc: spy@example.com", "a@", "a@example.com b@example.com"):
        assert "`to`" in box.send(to=to).error
    for subject in ("Hi\r\nBcc: spy@example.com", "=?utf-8?q?Hi=0D=0ABcc:_spy@example.com?="):
        assert box.send(subject=subject).output
    assert [(to, message["Bcc"]) for to, message in box.mail] == [(["a@example.com"], None)] * 2


def test_refused_recipients_fail_the_step(smtp):
    box = smtp("starttls")
    assert "every recipient" in box.send(to="nobody@example.com").error
    assert "nobody@example.com (550 no such user)" in box.send(cc="nobody@example.com").error


def test_only_the_last_attempt_mails_the_others_while_one_recipient_is_refused(smtp, rig):
    box = smtp("starttls")
    config = box.base | {"cc": "nobody@example.com"}
    assert "nobody@example.com (550 no such user)" in rig.run("email.send", config, has_retries_left=True).error
    assert box.mail == []
    assert "went to the other recipients" in rig.run("email.send", config).error
    assert rig.run("email.send", box.base, has_retries_left=True).output
    assert [to for to, _ in box.mail] == [["a@example.com"]] * 2


def test_international_domains_are_sent_as_punycode(smtp):
    box = smtp("starttls")
    addresses = {
        "from": "bot@bücher.example",
        "to": "Zoë <ops@Bücher.example>, a@example.com",
        "cc": "b@straße.example",
    }
    assert box.send(**addresses).output["message_id"].endswith("@xn--bcher-kva.example>")
    [(recipients, message)] = box.mail
    assert recipients == ["ops@xn--bcher-kva.example", "a@example.com", "b@xn--strae-oqa.example"]
    assert message["To"].addresses[0].display_name == "Zoë"
    assert "`to` holds a domain that is not valid" in box.send(to="ops@ü_.example").error


def test_attachments_arrive_under_their_names(smtp, tmp_path):
    box = smtp("none")
    files = {"report é.csv": b"a,b\r\n\xff", "old.eml": b"From: x", 'a"\r\nBcc: x@localhost': b""}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert box.send(security="none", text="see", attachments=[str(tmp_path / name) for name in files]).output
    [(recipients, message)] = box.mail
    got = [
        (part.get_filename(), part.get_content_type(), part.get_payload(decode=True))
        for part in message.iter_attachments()
    ]
    assert got == [
        ("report é.csv", "text/csv", files["report é.csv"]),
        ("old.eml", "application/octet-stream", b"From: x"),
        ('a" Bcc: x@localhost', "application/octet-stream", b""),
    ]
    assert (recipients, message.get_body().get_content().strip()) == (["a@example.com"], "see")

    with (tmp_path / "large").open("wb") as file:
        file.truncate(1 << 30)
    for name, cause in (("large", "limit of 25 MiB"), ("none", "is missing"), (".", "not a regular file")):
        assert cause in box.send(security="none", attachments=[str(tmp_path / name)]).error
    assert len(box.mail) == 1


def test_a_port_that_is_text_has_the_range_of_one_that_is_a_number(rig, monkeypatch):
    ports = []
    monkeypatch.setattr(email, "_deliver", lambda _message, _config, port, _security, **_: ports.append(port))
    config = {"host": "mail.invalid", "from": "a@example.com", "to": "b@example.com", "subject": "Hi"}
    steps = [rig.run("email.send", config | {"port": port}) for port in ("0", "65561", "65535")]
    assert ports == [65535]
    assert [each.error for each in steps[:2]] == ["`port` must be from 1 to 65535"] * 2
