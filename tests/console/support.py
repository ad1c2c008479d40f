import re
from itertools import count

from onbeat.server.console import sign_in_link
from onbeat.server.listeners import Listeners

FROM_CONSOLE = {"X-Onbeat-Console": "1"}
YEARLY = {"cron": "0 0 1 1 *"}
_numbers = count()


class Served:
    """An embedded onbeat that also listens on a port of this machine."""

    def __init__(self, embedded):
        self.embedded = embedded
        self.client = embedded.client
        self._listeners = Listeners()
        self.url = f"http://127.0.0.1:{self._listeners.bind_port('127.0.0.1', 0)}"
        embedded.call(self._listeners.serve(embedded.app))

    def link(self):
        return sign_in_link(self.embedded.app, self.url)

    def key(self, scope):
        return self.client.keys.create(f"{scope}-{next(_numbers)}", scope)

    def __enter__(self):
        return self

    def __exit__(self, *_details):
        self.embedded.call(self._listeners.close())


def shell(command, **fields):
    return {"kind": "node", "target": "shell", "config": {"run": command}, **fields}


def sign_in(http, key):
    return http.post("/sign-in", headers={**FROM_CONSOLE, "Authorization": f"Bearer {key['key']}"})


def press(page, name):
    button = page.get_by_role("button", name=name, exact=True)
    button.wait_for()  # it may be on a page that is yet to come
    page.wait_for_load_state("domcontentloaded")  # until then a button has no script behind it
    button.click()


def refresh(page):
    """Now. By itself a page waits for seconds, and on a slow machine for up to a minute."""
    page.wait_for_load_state("domcontentloaded")
    page.evaluate("dispatchEvent(new Event('online'))")


def hold(page, pattern):
    """Keeps back the next such request, until the function that this returns is called."""
    held = []
    page.route(pattern, lambda route: held.append(route), times=1)

    def release():
        while not held:
            page.wait_for_timeout(20)
        held[0].continue_()

    return release


def heading(page):
    return page.locator("h1")


def words_of(response):
    return " ".join(re.sub(r"<[^>]*>", " ", response.text).split())
