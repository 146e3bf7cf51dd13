"""A fork-safe pool that runs serial, GIL-free kernels over ranges of points."""

from __future__ import annotations

import functools
import math
import operator
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import TypeVar

_T = TypeVar("_T")

# Waking a worker costs about 50 µs, so shorter work stays on the calling thread.
_SHARED_FROM_NS = 4e5
# Python sees Ctrl-C only between kernel calls, so a range should not last much longer than this.
_RANGE_NS = 2e7
_MOST_WORKERS = 1024

_pool: ThreadPoolExecutor | None = None
_pool_lock = threading.Lock()


def resolve_threads(threads: int | None = None) -> int:
    """The thread count: the argument, else FASTUQ_NUM_THREADS, else the CPUs that we may use."""
    if threads is not None:
        if isinstance(threads, bool) or not hasattr(threads, "__index__"):
            raise TypeError(f"threads must be a whole number or None, not {threads!r}")
        if operator.index(threads) < 1:
            raise ValueError(f"threads must be at least 1 (None takes every CPU), not {threads}")
        return operator.index(threads)
    setting = os.environ.get("FASTUQ_NUM_THREADS", "").strip()
    if not setting:
        return usable_cpus()
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"FASTUQ_NUM_THREADS must be a whole number from 1 up, not {setting!r}")
    return int(setting)


def usable_cpus() -> int:
    """The least of the CPU affinity, the cgroup quota and the Slurm allocation."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    limits.append(cgroup_quota())
    slurm = os.environ.get("SLURM_CPUS_PER_TASK", "")
    limits.append(int(slurm) if slurm.isdecimal() else None)
    return min((limit for limit in limits if limit), default=1)


@functools.cache
def cgroup_quota(root: str = "/") -> int | None:
    """The tightest CPU quota on this process's cgroup or its ancestors, rounded up."""
    quotas = []
    for folder in _cgroup_folders(Path(root)):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            try:
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                if int(quota) > 0:
                    quotas.append(math.ceil(int(quota) / int(period)))
            except (OSError, ValueError):  # No such controller, or the quota is "max".
                continue
    return min(quotas, default=None)


def _cgroup_folders(root: Path) -> Iterator[Path]:
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / level


def run_ranges(
    work: Callable[[int, int], _T],
    total: int,
    *,
    item_ns: float,
    threads: int | None = None,
    multiple: int = 1,
    cancel: Callable[[], None] | None = None,
) -> list[_T]:
    """Call `work(start, stop)` on ranges that cover `total` items, and list the results in order.

    `item_ns` is a rough cost of one item. The ranges start at multiples of `multiple`, and no
    result may depend on them beyond that. After Ctrl-C or an error no new range starts, and
    `cancel` is called to end the running ones early. No worker is still running when this returns
    or raises.
    """
    whole_ns = total * item_ns
    if whole_ns < _SHARED_FROM_NS:
        if threads is not None:
            resolve_threads(threads)
        return [work(0, total)] if total else []
    workers = resolve_threads(threads)
    ranges = list(_ranges(total, item_ns, workers, multiple))
    workers = min(workers, len(ranges), _MOST_WORKERS)
    blocks_signals = ranges[0][1] * item_ns > 5 * _RANGE_NS and (workers > 1 or cancel is not None)
    if workers == 1 and not blocks_signals:
        return [work(*bounds) for bounds in ranges]
    return _run_on_pool(work, ranges, workers, cancel, caller_works=not blocks_signals)


def _ranges(total: int, item_ns: float, workers: int, multiple: int) -> Iterator[tuple[int, int]]:
    """Long ranges first, as each costs a wait for the GIL; short ones last, to end together."""
    shares, start = 1 if workers == 1 else 2 * workers, 0
    while start < total:
        range_ns = min(max((total - start) * item_ns / shares, _SHARED_FROM_NS / 2), _RANGE_NS)
        stop = min(start + multiple * math.ceil(range_ns / (item_ns * multiple)), total)
        yield start, stop
        start = stop


def _run_on_pool(
    work: Callable[[int, int], _T],
    ranges: list[tuple[int, int]],
    workers: int,
    cancel: Callable[[], None] | None,
    *,
    caller_works: bool,
) -> list[_T]:
    """The caller is one of the workers if it can be. Were it to sleep, the system would at times
    wake two workers on one core, and leave them there for all of a short call."""
    pending = list(reversed(ranges))
    results: dict[tuple[int, int], _T] = {}

    def drain() -> None:
        while True:
            try:
                bounds = pending.pop()
            except IndexError:
                return
            try:
                results[bounds] = work(*bounds)
            except BaseException:
                pending.clear()
                raise

    futures = []
    try:
        for _ in range(workers - caller_works):
            futures.append(_shared_pool().submit(drain))
        if caller_works:
            drain()
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
    except BaseException:
        pending.clear()
        if cancel is not None:
            cancel()
        wait(futures)
        raise
    return [results[bounds] for bounds in ranges]


def _shared_pool() -> ThreadPoolExecutor:
    global _pool
    with _pool_lock:
        if _pool is None:  # It starts a thread only when none is idle.
            _pool = ThreadPoolExecutor(_MOST_WORKERS, thread_name_prefix="fastuq")
        return _pool


def _forget_pool() -> None:
    global _pool, _pool_lock
    _pool, _pool_lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pool)
