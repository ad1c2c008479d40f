"""200 schedules of mixed bodies and policies. Every step tells a witness outside onbeat that it began."""

import random
from contextlib import contextmanager

from tests.support.loopback import loopback_server

SCHEDULES = 200
WITNESS = "witness.txt"
SHELL_TESTIFIES = f'echo "$ONBEAT_RUN_ID $ONBEAT_STEP_ID" >> {WITNESS}'
CODE_TESTIFIES = f'with open("{WITNESS}", "a") as file: file.write(run["id"] + " %s\\n")'


def bodies(target_url):
    """Only the step called `retried` may begin twice."""
    return [
        f"steps:\n- id: quick\n  code: |\n    {CODE_TESTIFIES % 'quick'}\n",
        f"steps:\n- id: quick\n  code: |\n    {CODE_TESTIFIES % 'quick'}\n    print('done')\n",
        f"steps:\n- id: slow\n  run: |\n    {SHELL_TESTIFIES}\n    sleep 3 & wait\n",
        f"steps:\n- id: failing\n  run: |\n    {SHELL_TESTIFIES}\n    exit 3\n",
        f"steps:\n- id: retried\n  retries: {{max: 2, delay: 100ms}}\n  http: {target_url}/${{{{ run.id }}}}/retried\n",
        f"steps:\n- id: once\n  http: {target_url}/${{{{ run.id }}}}/once\n",
        "concurrency: {group: shared, limit: 4}\nsteps:\n"
        f"- id: before\n  code: |\n    {CODE_TESTIFIES % 'before'}\n- sleep: 200ms\n"
        f"- id: after\n  if: always()\n  code: |\n    {CODE_TESTIFIES % 'after'}\n",
    ]


def schedule_requests(folder, target_url, seed):
    choose = random.Random(seed).choice
    requests = []
    for _ in range(SCHEDULES):
        body = choose(bodies(target_url))
        # A backlog of bodies that take longer than their interval would never drain.
        misfires = ["skip", "fire-once"] if "sleep" in body else ["skip", "fire-once", "catch-up"]
        requests.append(
            {
                "kind": "pipeline",
                "body": body,
                "folder": str(folder),
                "tags": ["soak"],
                "overlapPolicy": choose(["skip", "allow", "buffer-one", "cancel-other"]),
                "misfirePolicy": choose(misfires),
                "misfireGraceMs": choose([500, 60_000]),
            }
            | choose([{"interval": "2s"}, {"interval": "5s"}, {"interval": "10s"}, {"cron": "*/5 * * * * *"}])
        )
    return requests


@contextmanager
def failing_target(folder):
    """A loopback server that answers, refuses or hangs up by turns. It is a witness too."""
    choose = random.Random(0).choice

    def answer(request):
        with open(folder / WITNESS, "a") as file:
            file.write(request.path.replace("/", " ").strip() + "\n")
        status = choose([200, 200, 500, 503, None])
        return (status, {}, b"") if status else None

    with loopback_server(answer) as server:
        yield server.url
