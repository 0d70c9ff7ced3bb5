"""The cores available to this process, and thread-parallel helpers."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

from kaggle_digits.cgroups import read_cgroup_files


@cache
def count_cores() -> int:
    """Return a worker's assigned share, or else the limit of the machine or container."""
    from joblib import cpu_count

    if assigned := os.environ.get("KDIGITS_THREADS"):
        return int(assigned)
    # joblib reads only the root cgroup, and Slurm and systemd limit a nested one.
    quotas = [text.split() for [text] in read_cgroup_files("cpu", "cpu.max")]
    quotas += read_cgroup_files("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    limits = [math.ceil(int(q) / int(period)) for q, period in quotas if q.strip().isdecimal()]
    return min([cpu_count(only_physical_cores=True), *limits])


@cache
def _get_thread_controller() -> ThreadpoolController:
    return ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, since its idle threads spin and slow other thread pools."""
    return _get_thread_controller().limit(limits=1, user_api="blas")


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Map over items on every core."""
    if count_cores() == 1:
        return [function(item) for item in items]
    with limit_blas_threads(), ThreadPoolExecutor(count_cores()) as pool:
        return list(pool.map(function, items))


def split_range(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]
