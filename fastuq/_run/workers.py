"""Run tasks a few at a time, in this process or on a dask.distributed cluster."""

from __future__ import annotations

import contextlib
import logging
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, TypeVar, cast

from fastuq._base.files import uninterrupted
from fastuq._base.messages import warn
from fastuq._engine.threads import resolve_threads
from fastuq._run.job import Resources

if TYPE_CHECKING:
    import distributed

_T = TypeVar("_T")
_F = TypeVar("_F", bound="Future | distributed.Future")

# Each region takes a few milliseconds of Python, so more of them at once would only queue for
# the interpreter. Further threads decode and compute within a region.
_MOST_REGIONS = 16
_POLL_SECONDS = 0.25
_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60


class Local:
    """Several regions at once, so that one's reading overlaps another's arithmetic."""

    def __init__(self, threads: int | None) -> None:
        self._threads = resolve_threads(threads)
        self.slots = min(self._threads, _MOST_REGIONS)
        """The most regions that one process may hold at once."""

    def kernel_threads(self, slots: int) -> int:
        """The threads for each region's kernels, with `slots` regions in hand."""
        return -(-self._threads // slots)

    def run(self, tasks: Iterable[Callable[[], _T]], slots: int) -> Generator[_T]:
        """The tasks' results in order. Few tasks are begun before their result is asked for."""
        if slots == 1:
            yield from (task() for task in tasks)
            return
        with ThreadPoolExecutor(slots, thread_name_prefix="fastuq-region") as pool:

            def submit(task: Callable[[], _T]) -> Future[_T]:
                with uninterrupted():
                    return pool.submit(task)

            yield from _in_order(map(submit, tasks), _local_result, slots + 1)


def _local_result(future: Future[_T]) -> _T:
    """Signals are heard between waits only, where this thread holds no lock of the pool's."""
    while True:
        with uninterrupted():
            if wait([future], _POLL_SECONDS).done:
                return future.result()


class Cluster:
    """As `Local`, but workers read and compute. Their results come back to the one writer."""

    def __init__(self, client: distributed.Client) -> None:
        self._client = client
        threads = client.nthreads().values()
        self.slots, self._total = max(threads), sum(threads)

    def kernel_threads(self, slots: int) -> int:
        return 1

    def run(self, tasks: Iterable[Callable[[], _T]], slots: int) -> Generator[_T]:
        submit = self._client.submit
        futures = (submit(_run_pickled, pickle.dumps(task), pure=False) for task in tasks)
        # With fewer slots than threads, only a short queue keeps a worker within its memory.
        window = 2 * self._total if slots == self.slots else slots
        yield from _in_order(futures, lambda future: cast("_T", future.result()), window)


Executor = Local | Cluster
"""Where the tasks of a job run, each of which reads and computes one region."""


def _run_pickled(task: bytes) -> object:
    """Tasks travel as bytes, so that the scheduler needs neither fastuq nor the files."""
    return pickle.loads(task)()


def _in_order(futures: Iterable[_F], result: Callable[[_F], _T], window: int) -> Iterator[_T]:
    """The results in order, with at most `window` futures taken from `futures` ahead of them."""
    pending: deque[_F] = deque()
    try:
        for future in futures:
            pending.append(future)
            if len(pending) >= window:
                yield result(pending.popleft())
        while pending:
            yield result(pending.popleft())
    finally:
        with uninterrupted():
            for future in pending:
                future.cancel()


@contextlib.contextmanager
def open_executor(resources: Resources) -> Iterator[Executor]:
    """This process, or the cluster at `resources.scheduler`, once it has a worker."""
    if (address := resources.scheduler) is None:
        yield Local(resources.threads)
        return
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
        with _watching_workers(client, address):
            yield Cluster(client)
    except distributed.KilledWorker as error:
        raise OSError(
            f"--scheduler {address}: every worker that was given one of the regions died; "
            "if they ran out of memory, lower --memory"
        ) from error
    except (CancelledError, distributed.comm.CommClosedError) as error:
        raise OSError(f"--scheduler {address}: the scheduler went away") from error
    finally:
        client.close()


@contextlib.contextmanager
def _watching_workers(client: distributed.Client, address: str) -> Iterator[None]:
    """End the block with an error if the cluster stays without workers. Dask would wait on."""
    over, deserted = threading.Event(), threading.Event()

    def watch() -> None:
        deadline = None
        with contextlib.suppress(Exception):  # A lost scheduler fails the waiting thread too.
            while not (deserted.is_set() or over.wait(4 * _POLL_SECONDS)):
                if client.nthreads():
                    deadline = None
                elif deadline is None:
                    deadline = time.monotonic() + _WORKER_SECONDS
                    warn(f"--scheduler {address} has no worker left; waiting {_WORKER_SECONDS} s")
                elif time.monotonic() > deadline:
                    deserted.set()
                    client.close()  # Whatever waits for a result then raises.

    threading.Thread(target=watch, name="fastuq-workers", daemon=True).start()
    try:
        yield
    except Exception as error:
        if not deserted.is_set():
            raise
        raise OSError(
            f"--scheduler {address}: the last worker died, and no other joined in "
            f"{_WORKER_SECONDS} s; start one with `dask worker {address}`"
        ) from error
    finally:
        over.set()
