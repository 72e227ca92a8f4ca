"""The CPU limit that applies to a process, and how often it was hit. Only ever reads."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROC = Path("/proc")

_ESCAPE = re.compile(r"\\([0-7]{3})")


class Throttling(NamedTuple):
    """A cgroup's counters of CFS periods, from `cpu.stat`."""

    periods: int
    throttled_periods: int
    throttled_seconds: float


class Cgroup(NamedTuple):
    """The cgroup whose CPU limit applies to a process."""

    version: int
    #: The cgroup with the tightest limit, or the process's own where there is none.
    folder: Path
    limit_cores: float | None

    def throttling(self) -> Throttling | None:
        """The counters so far, which all processes in the cgroup share."""
        words = _words(self.folder / "cpu.stat")
        counters = dict(zip(words[::2], words[1::2], strict=False))
        key, per_second = ("throttled_time", 1e9) if self.version == 1 else ("throttled_usec", 1e6)
        try:
            periods, throttled = int(counters["nr_periods"]), int(counters["nr_throttled"])
            return Throttling(periods, throttled, int(counters[key]) / per_second)
        except (KeyError, ValueError):
            return None


def find_cgroup(pid: int, proc: Path = PROC) -> Cgroup | None:
    """None where there are no cgroups, or the process's own cannot be seen from here."""
    paths = _memberships(proc / str(pid) / "cgroup")
    # Where both are mounted, the CPU controller belongs to version 1 if that lists it.
    version = min(paths, default=0)
    for root, mount_point in _mounts(proc / "self" / "mountinfo", version):
        path = paths[version]
        if not path.is_relative_to(root) or ".." in path.parts:
            continue
        below = path.relative_to(root)
        # ECS puts a task's limit on the parent of the container's cgroup.
        folders = [mount_point / each for each in (below, *below.parents)]
        if folders[0].is_dir():
            limits = {each: limit for each in folders if (limit := _limit_cores(each, version))}
            tightest = min(limits, key=limits.__getitem__, default=folders[0])
            return Cgroup(version, tightest, limits.get(tightest))
    return None


def _memberships(file: Path) -> dict[int, PurePosixPath]:
    paths = {}
    for line in _text(file).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if "cpu" in controllers.split(","):
            paths[1] = PurePosixPath(path)
        elif line.startswith("0::"):
            paths[2] = PurePosixPath(path)
    return paths


def _mounts(file: Path, version: int) -> Iterator[tuple[PurePosixPath, Path]]:
    """The part of the hierarchy that each mount shows, and where."""
    for line in _text(file).splitlines():
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or len(filesystem) < 3:
            continue
        has_cpu = filesystem[0] == "cgroup" and "cpu" in filesystem[2].split(",")
        if (version == 1 and has_cpu) or (version == 2 and filesystem[0] == "cgroup2"):
            root, point = (_ESCAPE.sub(lambda m: chr(int(m[1], 8)), each) for each in mount[3:5])
            yield PurePosixPath(root), Path(point)


def _limit_cores(folder: Path, version: int) -> float | None:
    files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if version == 1 else ("cpu.max",)
    try:
        quota, period = (int(word) for name in files for word in _words(folder / name))
    except ValueError:  # "max", or the controller is not enabled here
        return None
    return quota / period if quota > 0 and period > 0 else None


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
