"""A secret stays hidden when it is escaped again and again, or is part of a longer Base64 text."""

import json
import textwrap
from base64 import b64encode
from itertools import product

import pytest

from onbeat.secrets.masking import MASK, Masker
from tests.secrets.test_secrets import ENV, assert_hidden
from tests.support.loopback import loopback_server

WRAPPERS = [
    lambda text: json.dumps({"k": text}),
    lambda text: json.dumps({"k": text}, ensure_ascii=False),
    lambda text: json.dumps(text).replace("/", "\\/"),
    repr,
    lambda text: repr(text.encode()),
]


@pytest.mark.parametrize("middle", ["ü", '"', "'", "\\", "/", "\t", "'\"\\/é😀"])
def test_three_layers_of_escaping(middle):
    secret = f"opening{middle}closing"
    masker = Masker([secret])
    for first, second, third in product([str, *WRAPPERS], repeat=3):
        text = third(second(first(secret)))
        assert "opening" not in masker.mask(text)
        assert masker.occurs_in_json(json.dumps(text, ensure_ascii=False))
        safe, held = masker.mask_stream(text[: text.index("closing")])
        assert "opening" not in safe + masker.mask(held + text[text.index("closing") :])


def test_a_secret_without_letters_or_digits():
    masker = Masker(['"§!', ""])
    assert masker.mask('a "§! b') == f"a {MASK} b"
    assert masker.occurs_in_json(json.dumps('"§!', ensure_ascii=False))
    assert not masker.occurs_in_json('"§!"')


@pytest.mark.parametrize("secret", ["hunter2", "Sommerglück2027"])
def test_base64_at_every_alignment(secret):
    for before, after in product(["", "a", "ab"], repeat=2):
        masked = Masker([secret]).mask(b64encode(f"{before}{secret}{after}".encode()).decode())
        assert MASK in masked
        assert len(masked.replace(MASK, "").rstrip("=")) <= 2 * len(before + after) + 1


@pytest.mark.parametrize("width", [64, 76])
def test_base64_that_is_wrapped_into_lines(width):
    secret = "-".join(f"part{number}" for number in range(30))
    wrapped = textwrap.fill(b64encode(f"{secret}\n".encode()).decode(), width)
    assert len("".join(Masker([secret]).mask(wrapped).replace(MASK, "").split())) < 12


def test_json_that_holds_a_secret_is_passed_on_and_printed(sqlite_rig):
    sqlite_rig.client.secrets.set("TOKEN", 'opening-glück"\\-closing')
    run = sqlite_rig.run(f"""
        {ENV}
        steps:
          - id: made
            code: |
              import json, os
              return dict(creds=json.dumps(dict(pw=os.environ["TOKEN"])))
          - code: print(steps["made"]["output"])
          - id: shown
            run: printf %s "$MADE"
            env: {{MADE: "${{{{ steps.made.output }}}}"}}
          - run: printf %s "$SHOWN"
            env: {{SHOWN: "${{{{ steps.shown.output }}}}"}}
    """)
    assert run["status"] == "succeeded"
    assert_hidden(sqlite_rig)


@pytest.mark.parametrize("user", ["u", "us", "use"])
def test_a_password_in_a_url_is_masked_when_its_header_is_echoed(sqlite_rig, user):
    sqlite_rig.client.secrets.set("TOKEN", "Sommerglück2027")
    with loopback_server(lambda request: (200, {}, request.headers["Authorization"].encode())) as server:
        url = server.url.replace("//", "//" + user + ":${{ secrets.TOKEN }}@")
        run = sqlite_rig.run(f"steps: [http: '{url}']")
    assert run["output"]["body"].startswith("Basic ")
    assert MASK in run["output"]["body"]


@pytest.mark.parametrize(
    "secret",
    [
        "postgres://app:plum-7731-x@db/x",
        "redis://:plum%2D7731%2Dx@db",
        "https://plum-7731-x@db/x.git",
        "https://db/x?bypass=true&access_token=plum-7731-x",
        "host=db user=app password='plum-7731-x'",
        "Server=db;User Id=app;Password=plum-7731-x;",
        "USER=app\nDB_PASSWORD=plum-7731-x",
        '{"databases": [{"user": "app", "login": {"password": "plum-7731-x"}}]}',
        '{"main": {"url": "postgres://app:plum-7731-x@db/x"}}',
    ],
)
def test_a_password_inside_a_secret_is_masked_by_itself(secret):
    assert Masker([secret]).mask("app at db, true: plum-7731-x") == f"app at db, true: {MASK}"


def test_an_address_is_shown_unless_it_is_the_secret_one(sqlite_rig):
    with loopback_server((401, {}, b"")) as server:
        sqlite_rig.client.secrets.set("HOOK", server.url + "/slack?team=1")
        other = sqlite_rig.run(f"steps: [http: '{server.url}/orders']")
        hook = sqlite_rig.run("steps: [http: '${{ secrets.HOOK }}']")
    assert other["error"] == f"GET {server.url}/orders answered 401 Unauthorized"
    assert hook["error"] == f"GET {MASK} answered 401 Unauthorized"


def test_the_path_of_a_secret_address_is_masked_on_another_host_and_when_shortened():
    path = "/services/T0123/B0456/abcdefghijklmnop"
    masker = Masker([f"https://hooks.example.com{path}"])
    assert masker.mask_error(f"moved to https://new.example.com{path}") == f"moved to https://new.example.com{MASK}"
    assert masker.mask_error(f"'https://hooks.example.com{path[:-3]}...'") == f"'https://hooks.example.com{MASK}'"
