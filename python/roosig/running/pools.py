"""Local processes and Dask workers, as pools that run one task for each call."""

import os
import pickle
import queue
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from roosig.basics.errors import InputError, RunFailure
from roosig.roofit.session import root
from roosig.running.conditions import computing

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# These keep glibc from handing each large work array back to the system, and faulting the next one in again.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TOP_PAD_": str(2**26)}
# Loky takes a growth of 300 MB for a leak, and starts the worker anew. A large model needs more than that.
NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
# Seconds to wait for a scheduler's first answer, and for one that the run can do without.
DASK_TIMEOUT, DASK_PATIENCE = 15, 1
_ROOT_LOCK = threading.Lock()
_JOBS: dict[str, Any] = {}


def _work(token: str, payload: bytes | None, task: Any) -> tuple[Any] | None:
    """Run a task in a worker. None asks for the job, which is sent only to workers that lack it."""
    # Dask runs tasks in threads, and RooFit is not thread-safe.
    with _ROOT_LOCK, computing():
        if token not in _JOBS:
            if payload is None:
                return None
            # ROOT's own crash handler starts a debugger and may never return.
            root().gSystem.ResetSignals()
            _JOBS.clear()
            _JOBS[token] = pickle.loads(payload)
        return (_JOBS[token].run(task),)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The parent plans and hands out the work, so it must never wait for a core.
    os.nice(5)
    parent = os.getppid()

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


def _warm_up(rehearsal: bytes | None = None) -> None:
    with computing():
        if rehearsal:
            pickle.loads(rehearsal)()


class Processes:
    """One executor for each worker, since a death breaks its whole executor."""

    def __init__(self, count: int) -> None:
        from loky import BrokenProcessPool

        self.size, self.death = count, BrokenProcessPool
        self._all: list[Any] = []
        self._closed = False
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(count):
            self._idle.put(self._new())

    def _new(self) -> Any:
        from loky import ProcessPoolExecutor

        environment = ONE_THREAD | KEEP_MEMORY | NO_RESTARTS
        self._all.append(executor := ProcessPoolExecutor(1, initializer=_start_worker, env=environment))
        executor.submit(_warm_up)
        return executor

    def rehearse(self, rehearsal: bytes) -> None:
        for executor in self._all:
            executor.submit(_warm_up, rehearsal)

    def call(self, *arguments: Any) -> Any:
        executor = self._idle.get()
        try:
            return executor.submit(_work, *arguments).result()
        except self.death:
            if not self._closed:
                executor = self._new()
            raise
        finally:
            self._idle.put(executor)

    def close(self) -> None:
        self._closed = True
        for executor in self._all:
            executor.shutdown(kill_workers=True)


class Dask:
    def __init__(self, scheduler: Any) -> None:
        try:
            from distributed import Client, KilledWorker, TimeoutError
            from distributed.comm import CommClosedError
        except ImportError as error:
            raise InputError("--scheduler needs Dask: install roosig with its extra, pip install '.[dask]'.") from error
        self._closed_connection, self._timeout = CommClosedError, TimeoutError
        self.death, self._is_own = KilledWorker, not isinstance(scheduler, Client)
        try:
            self._client = Client(scheduler, set_as_default=False, timeout=DASK_TIMEOUT) if self._is_own else scheduler
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from error
        if self._client.status != "running":
            raise InputError(f"the Dask client is {self._client.status}.")
        self._running: set[Any] = set()
        self._closed, self._size = False, 1

    @contextmanager
    def _connected(self) -> Iterator[None]:
        """Dask reports a lost scheduler by errors of many types, which a task's own may share."""
        try:
            yield
        except Exception as error:
            if isinstance(error, CancelledError | self._closed_connection) or self._client.status != "running":
                raise RunFailure("the connection to the Dask scheduler is lost.") from error
            raise

    @property
    def size(self) -> int:
        # Whether a silent scheduler is busy or lost shows in the tasks.
        with self._connected(), suppress(self._timeout):
            self._size = max(len(self._client.nthreads(callback_timeout=DASK_PATIENCE)), 1)
        return self._size

    def call(self, *arguments: Any) -> Any:
        if self._closed:
            raise RuntimeError("the run has ended")
        with self._connected():
            self._running.add(future := self._client.submit(_work, *arguments, pure=False))
            try:
                return future.result()
            finally:
                self._running.discard(future)

    def close(self) -> None:
        self._closed = True
        # A scheduler that is lost has nothing to cancel.
        with suppress(RunFailure), self._connected():
            if self._client.status == "running":
                self._client.cancel(list(self._running))
        if self._is_own:
            with suppress(self._timeout):
                self._client.close(timeout=DASK_PATIENCE)
