"""Run tasks a few at a time, in this process or on a dask.distributed cluster."""

from __future__ import annotations

import contextlib
import logging
import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, TypeVar

from fastuq._engine.threads import resolve_threads

_T = TypeVar("_T")

# More regions at once would only queue for the disk, or for the NetCDF library's lock.
_MOST_REGIONS = 8
_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60


class Resources(NamedTuple):
    memory: int
    """Bytes of data that one process may hold."""
    threads: int | None
    scheduler: str | None
    progress: bool


class Executor(Protocol):
    slots: int
    """The most regions that one process may hold at once."""

    def kernel_threads(self, slots: int) -> int:
        """The threads for each region's kernels, with `slots` regions in hand."""

    def run(self, tasks: Iterable[Callable[[], _T]], slots: int) -> Generator[_T]:
        """The tasks' results in order. Few tasks are begun before their result is asked for."""


class Local:
    """Several regions at once, so that one's reading overlaps another's arithmetic."""

    def __init__(self, threads: int | None) -> None:
        self._threads = resolve_threads(threads)
        self.slots = min(self._threads, _MOST_REGIONS)

    def kernel_threads(self, slots: int) -> int:
        return -(-self._threads // slots)

    def run(self, tasks: Iterable[Callable[[], _T]], slots: int) -> Generator[_T]:
        if slots == 1:
            yield from (task() for task in tasks)
            return
        with ThreadPoolExecutor(slots, thread_name_prefix="fastuq-region") as pool:
            yield from _in_order((pool.submit(task) for task in tasks), slots + 1)


class Cluster:
    """Workers read and compute. Their results come back here, to the one writer."""

    def __init__(self, client: Any) -> None:
        self._client = client
        threads = client.nthreads().values()
        self.slots, self._total = max(threads), sum(threads)

    def kernel_threads(self, slots: int) -> int:
        return 1

    def run(self, tasks: Iterable[Callable[[], _T]], slots: int) -> Generator[_T]:
        submit = self._client.submit
        futures = (submit(_run_pickled, pickle.dumps(task), pure=False) for task in tasks)
        # With fewer slots than threads, only a short queue keeps a worker within its memory.
        yield from _in_order(futures, 2 * self._total if slots == self.slots else slots)


def _run_pickled(task: bytes) -> Any:
    """Tasks travel as bytes, so that the scheduler needs neither fastuq nor the files."""
    return pickle.loads(task)()


def _in_order(futures: Iterable[Any], window: int) -> Iterator[Any]:
    pending: deque[Any] = deque()
    try:
        for future in futures:
            pending.append(future)
            if len(pending) >= window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


@contextlib.contextmanager
def open_executor(resources: Resources) -> Iterator[Executor]:
    if resources.scheduler is None:
        yield Local(resources.threads)
    else:
        with connect(resources.scheduler) as client:
            yield Cluster(client)


@contextlib.contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of the scheduler at `address`, once that has a worker."""
    try:
        import distributed
    except ImportError as error:
        raise ImportError(
            "--scheduler needs the extra 'cluster': pip install distributed"
        ) from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(f"--scheduler {address}: no scheduler answers there ({error})") from error
    try:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError as error:
            raise OSError(
                f"--scheduler {address}: no worker joined in {_WORKER_SECONDS} s; "
                f"start one with `dask worker {address}`"
            ) from error
        yield client
    finally:
        client.close()
