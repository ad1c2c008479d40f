import io
import json
import logging
import sys


def apprise_url(server, path):
    return server.url.replace("http://", "json://") + path


def test_a_message_reaches_the_service(rig, serve):
    server = serve()
    step = rig.run("notify.send", {"url": apprise_url(server, "/hook") + "\n", "title": "Größe", "text": "<b>a\\n & b"})
    assert step.output is None
    sent = json.loads(server.requests[0].body)
    assert (server.requests[0].path, sent["title"], sent["message"]) == ("/hook", "Größe", "<b>a\\n & b")


def test_a_failure_names_its_cause_and_never_the_url(rig, serve, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(server_log := io.StringIO())])
    url = apprise_url(serve((403, {}, b"no such hook as t0ps3cret")), "/t0ps3cret")
    refused = rig.run("notify.send", {"url": url, "text": "hi"}).error
    unknown = rig.run("notify.send", {"url": "nothing://t0ps3cret", "text": "hi"}).error
    assert "not delivered" in refused and "403" in refused and "cannot use `url`" in unknown
    assert "t0ps3cret" not in refused + unknown
    assert server_log.getvalue() == ""
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert "pip install '.[notify]'" in rig.run("notify.send", {"url": url, "text": "hi"}).error
