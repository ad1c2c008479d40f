"""Under retention, a busy server's memory, descriptors and database stop growing."""

import time
from contextlib import closing

import psutil

from tests.soak.workload import failing_target, schedule_requests
from tests.support.processes import Site

ALLOWED_GROWTH = 1.15


def level_off(root, seconds):
    """The peak of each figure in each third of the time. The first third is the warm-up."""
    site, peaks = Site(root), [{}, {}, {}]
    with failing_target(site.folder) as target, closing(site):
        server = psutil.Process(site.serve("--retention", f"{seconds // 9}s").popen.pid)
        site.client().schedules.create_many(schedule_requests(site.folder, target, 0))
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            figures = {
                "memory MB": server.memory_info().rss >> 20,
                "descriptors": server.num_fds(),
                "database kB": (site.home / "onbeat.db").stat().st_size >> 10,
                "scratch folders": len(list(site.home.glob("work/*/runs/*"))),
            }
            third = peaks[int(3 * elapsed / seconds)]
            third |= {name: max(value, third.get(name, 0)) for name, value in figures.items()}
            time.sleep(0.1)
    for name in peaks[2]:
        assert peaks[2][name] <= ALLOWED_GROWTH * max(peaks[0][name], peaks[1][name]) + 10, (name, peaks)
    return {name: [third[name] for third in peaks] for name in peaks[2]}
