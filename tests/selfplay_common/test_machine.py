"""A container's limits, on folders laid out as the kernel does, and on a real control group."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from selfplay_common import machine

GIB, HOST_CORES = 2**30, 64
HOST = HOST_CORES, psutil.virtual_memory().total
V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def limits(tmp_path, monkeypatch):
    """Gives the cores and memory of a process with these groups, mounts and files."""
    monkeypatch.setattr(machine, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(HOST_CORES), raising=False)

    def measure(groups, mounts, files):
        lines = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
        for root, folder, kind, options in mounts:
            place = f"{tmp_path}/{folder}".replace(" ", r"\040")
            lines.append(f"36 22 0:32 {root} {place} rw shared:9 - {kind} cgroup {options}")
        for name, text in (files | {"cgroup": groups, "mountinfo": "\n".join(lines)}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return machine.cores(), machine.memory_bytes()

    return measure


V2 = [("/", "fs", "cgroup2", "rw,nsdelegate")]


@pytest.mark.parametrize(
    ("quota", "cores"),
    [("200000 100000", 2), ("250000 100000", 2), ("10000 100000", 1), ("150000 50000", 3)],
)
def test_a_pod_has_the_whole_cores_of_its_quota(limits, quota, cores):
    assert limits("0::/", V2, {"fs/cpu.max": quota, "fs/memory.max": GIB}) == (cores, GIB)


@pytest.mark.parametrize(("quota", "memory"), [("max 100000", "max"), ("9900000 100000", 2**60)])
def test_no_limit_or_one_beyond_the_host_leaves_the_host(limits, quota, memory):
    assert limits("0::/", V2, {"fs/cpu.max": quota, "fs/memory.max": memory}) == HOST


def test_the_tightest_ancestor_counts_and_a_sibling_does_not(limits):
    files = {
        "fs/jobs/cpu.max": "400000 100000",
        "fs/jobs/memory.max": "max",
        "fs/jobs/a:1/cpu.max": "800000 100000",
        "fs/jobs/a:1/memory.max": GIB // 2,
        "fs/jobs/a:1/step/memory.max": GIB,
        "fs/jobs/b/cpu.max": "100000 100000",
    }
    assert limits("0::/jobs/a:1/step", V2, files) == (4, GIB // 2)


def test_a_version_1_container_sees_its_own_group_at_the_top_of_the_mount(limits):
    groups = "5:cpuset:/\n4:memory:/docker/f00\n3:cpu,cpuacct:/docker/f00/inner\n0::/"
    mounts = [
        ("/docker/f00", "the cpu", "cgroup", "rw,cpu,cpuacct"),
        ("/docker/f00", "memory", "cgroup", "rw,memory"),
        ("/", "unified", "cgroup2", "rw"),
    ]
    files = {
        "the cpu/cpu.cfs_quota_us": 300000,
        "the cpu/cpu.cfs_period_us": 100000,
        "the cpu/inner/cpu.cfs_quota_us": -1,
        "the cpu/inner/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": V1_UNLIMITED,
        "memory/memory.stat": f"cache 0\nhierarchical_memory_limit {GIB}\ntotal_cache 0",
    }
    assert limits(groups, mounts, files) == (3, GIB)


def test_the_limits_of_a_group_that_the_process_has_left_do_not_count(limits):
    assert limits("0::/../other", V2, {"fs/cpu.max": "100000 100000"}) == HOST


def test_a_system_without_control_groups_has_the_host(limits):
    assert (machine.cores(), machine.memory_bytes()) == HOST


def cores_after(preparation):
    script = f"import os; from selfplay_common.machine import cores; {preparation}; print(cores())"
    return int(subprocess.check_output([sys.executable, "-c", script]))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity")
def test_affinity_limits_the_cores():
    assert cores_after("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])") == 1


@pytest.mark.skipif(machine.cores() < 2, reason="a limit of one core would change nothing")
def test_the_quota_of_a_real_parent_group_limits_the_cores():
    own = next((group for group, version in machine._groups("cpu") if version == 1), None)
    if own is None or not os.access(own, os.W_OK):
        pytest.skip("needs a version 1 control group in which this user may make others")
    inner = Path(own, f"selfplay-{uuid.uuid4().hex}", "inner")
    inner.mkdir(parents=True)
    try:
        (inner.parent / "cpu.cfs_quota_us").write_text("150000")
        assert cores_after(f"open('{inner}/cgroup.procs', 'w').write('0')") == 1
    finally:
        inner.rmdir()
        inner.parent.rmdir()
