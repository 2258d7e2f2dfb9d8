"""The cgroup limits that a container or a job scheduler sets for this process."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def read_cgroup_settings(*files: str, controller: str = "") -> Iterator[str]:
    """Yield the contents of `files` for this process's cgroup and its ancestors. v1 needs `controller`."""
    lines = CGROUP_MEMBERSHIP_PATH.read_text().splitlines() if CGROUP_MEMBERSHIP_PATH.exists() else []
    for _, controllers, cgroup_path in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            group = Path(cgroup_path.lstrip("/"))
            for directory in (group, *group.parents):
                paths = [CGROUP_ROOT / controllers / directory / file for file in files]
                if all(path.is_file() for path in paths):
                    yield " ".join(path.read_text().strip() for path in paths)


def list_usable_cores() -> list[int]:
    """Return the cores in this process's affinity mask, truncated to its cgroup's CPU quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = sorted(os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1))
    cgroup_v1_limits = read_cgroup_settings("cpu.cfs_quota_us", "cpu.cfs_period_us", controller="cpu")
    for quota, period in map(str.split, [*read_cgroup_settings("cpu.max"), *cgroup_v1_limits]):
        if quota.isdecimal():
            cores = cores[: max(math.floor(int(quota) / int(period)), 1)]
    return cores
