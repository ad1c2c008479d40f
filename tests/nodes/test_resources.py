"""Reading what a cgroup leaves to this process."""

import pytest

from onbeat.nodes.resources import measure_spare

MB = 1 << 20
VERSION_2 = {
    "proc/self/cgroup": "0::/slice/onbeat\n",
    "sys/fs/cgroup/slice/onbeat/memory.max": "max\n",
    "sys/fs/cgroup/slice/onbeat/cpu.max": "max 100000\n",
    "sys/fs/cgroup/slice/cpu.max": "50000 100000\n",
    "sys/fs/cgroup/slice/memory.max": f"{100 * MB}\n",
    "sys/fs/cgroup/slice/memory.current": f"{90 * MB}\n",
    "sys/fs/cgroup/slice/memory.stat": f"anon {60 * MB}\nactive_file {10 * MB}\ninactive_file {20 * MB}\n",
}
VERSION_1_IN_A_CONTAINER = {
    "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{100 * MB}\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": f"{90 * MB}\n",
    "sys/fs/cgroup/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {30 * MB}\n",
}


@pytest.mark.parametrize("files", [VERSION_2, VERSION_1_IN_A_CONTAINER])
def test_the_tightest_limit_counts_and_page_cache_is_spare(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    spare = measure_spare(tmp_path)
    assert (spare.cores, spare.total_memory, spare.memory) == (0.5, 100 * MB, 40 * MB)
