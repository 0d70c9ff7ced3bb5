"""Linux control groups. A limit may be set on this process's own group or on any ancestor."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

CGROUP_ROOT, MEMBERSHIP_FILE = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def read_cgroup_files(controller: str, *names: str) -> Iterator[list[str]]:
    """Yield the texts of the files `names`, for each enclosing group that has all of them."""
    groups = {PurePosixPath()}
    with suppress(OSError):
        for line in MEMBERSHIP_FILE.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                groups |= {group, *group.parents}
    for root in (CGROUP_ROOT, CGROUP_ROOT / controller):  # versions 2 and 1
        for group in groups:
            with suppress(OSError):
                yield [(root / group / name).read_text() for name in names]
