import os

import pytest

from tensormill.base import host
from tensormill.base.cpu_quota import quota_in_cores

V2 = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "34 30 0:29 {0} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "35 30 0:30 {0} /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
    "36 30 0:31 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
)


def v1(folder, quota):
    names = (f"cpu,cpuacct/{folder}/cpu.cfs_{name}_us" for name in ("quota", "period"))
    return dict(zip(names, (f"{quota}\n", "100000\n")))


@pytest.mark.parametrize(
    ("mounts", "membership", "files", "cores"),
    [
        (V2, "0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        (V2, "0::/\n", {"cpu.max": "1000 100000\n"}, 1),
        (V2, "0::/\n", {"cpu.max": "max 100000\n"}, None),
        (V2, "0::/a/b\n", {"a/b/cpu.max": "300000 100000", "a/cpu.max": "max 100000"}, 3),
        (V2, "0::/a/b\n", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "200000 50000"}, 4),
        (V2, "0::/a\n", {"b/cpu.max": "100000 100000"}, None),
        (V2, "0::/../b\n", {"cpu.max": "200000 100000", "../b/cpu.max": "1 1"}, 2),
        (V2.replace("cgroup rw", r"cgroup/a\040b rw"), "0::/\n", {"a b/cpu.max": "2 1"}, 2),
        *((V2, "0::/\n", {"cpu.max": text}, None) for text in ("", "5 0", "5", "a b")),
        (V1.format("/"), "3:cpuset:/b\n2:cpu,cpuacct:/a\n0::/\n", v1("a", 300000), 3),
        (V1.format("/"), "2:cpu,cpuacct:/a/b\n", v1("a/b", -1) | v1("a", 250000), 3),
        (V1.format("/"), "2:cpu,cpuacct:/\n", v1("", -1), None),
        (V1.format("/docker/x"), "2:cpu,cpuacct:/docker/x\n", v1("", 200000), 2),
        (V1.format("/docker/x"), "2:cpu,cpuacct:/docker/x/y\n", v1("", -1) | v1("y", 50000), 1),
        ("", "", {}, None),
    ],
)
def test_the_tightest_quota_above_the_process_counts(tmp_path, mounts, membership, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/mountinfo": mounts, "proc/self/cgroup": membership}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert quota_in_cores(tmp_path) == cores


@pytest.mark.parametrize(("allowed", "quota", "threads"), [(8, None, 8), (8, 3, 3), (2, 3, 2)])
def test_the_default_threads_fit_both_mask_and_quota(monkeypatch, allowed, quota, threads):
    monkeypatch.delenv("TENSORMILL_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    monkeypatch.setattr(host, "quota_in_cores", lambda: quota)
    assert host.thread_count(None) == threads
