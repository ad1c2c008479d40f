"""A server whose peak memory is among the figures."""

from contextlib import contextmanager

from benchmarks.harness.processes import peak_memory


@contextmanager
def watched(bench, env=None, **history):
    figures = {}
    with bench.site(**history) as site, site.serve(**env or {}) as server, peak_memory(figures):
        yield server, figures
