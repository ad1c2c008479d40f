"""The bytes that a run leaves on disk, with everything in the home counted."""

from benchmarks.harness.checks import require
from benchmarks.harness.databases import administer

# What a run prints, in bytes, and how many such runs are made.
_SIZES = {"1.2 kB": (1_200, 500), "100 kB": (100_000, 100)}
_AT_ONCE = 20  # room that only waiting runs need is no part of a run's cost


def bytes_per_run(bench, _system):
    figures = {}
    with bench.site(runs=0, schedules=0) as site:
        _print_digits(site, 2, _AT_ONCE)
        for name, (size, count) in _SIZES.items():
            before = _used(site)
            _print_digits(site, size, count)
            figures[f"bytes for {name}"] = (_used(site) - before) / count
    return figures


def _print_digits(site, size, count):
    command = f"head -c {size // 2} /dev/urandom | od -An -v -tx1 | tr -d ' \\n'"
    with site.serve() as server:
        for _ in range(count // _AT_ONCE):
            server.complete([{"kind": "node", "target": "shell", "config": {"run": command}}] * _AT_ONCE)
        [run] = server.client.runs.list(limit=1)
        logged = sum(len(chunk["text"]) for chunk in server.client.runs.logs(run["id"]))
        require(logged >= size, f"the log has {logged:,} of {size:,} digits")


def _used(site):
    administer(site.address, "PRAGMA wal_checkpoint(TRUNCATE)")
    return sum(512 * path.lstat().st_blocks for path in site.home.rglob("*"))
