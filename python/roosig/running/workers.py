"""Running a job's tasks here, in local processes or on Dask, with the same results in the same order."""

import os
import pickle
import queue
import signal
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

import numpy as np
from threadpoolctl import ThreadpoolController

from roosig.errors import InputError
from roosig.workspace.session import quiet, root

MAX_JOBS = 1024
# A worker takes about two seconds to start, so it needs more work than that.
SECONDS_PER_WORKER = 4.0
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Crash(Exception):
    """A task has killed its worker twice."""


class Job(Protocol):
    def run(self, task: Any) -> Any: ...

    def recover(self, task: Any, call: Callable[[Any], Any]) -> Any:
        """Make the best of a task that crashes, by calling smaller ones."""


# Finding the BLAS among ROOT's many libraries is too slow to repeat for each task.
_thread_pools = cache(ThreadpoolController)


@contextmanager
def computing() -> Iterator[None]:
    """The conditions of every calculation. One BLAS thread keeps the last digits the same everywhere."""
    with quiet(), np.errstate(all="ignore"), _thread_pools().limit(limits=1, user_api="blas"):
        yield


_ROOT_LOCK = threading.Lock()
_JOBS: dict[str, Job] = {}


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


class _Processes:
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

        self._all.append(executor := ProcessPoolExecutor(1, initializer=_start_worker, env=ONE_THREAD))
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


class _Dask:
    def __init__(self, scheduler: Any) -> None:
        try:
            from distributed import Client, KilledWorker
        except ImportError as error:
            raise InputError("--scheduler needs Dask: install roosig with its extra, pip install '.[dask]'.") from error
        self.death, self._is_own = KilledWorker, isinstance(scheduler, str)
        try:
            self._client = Client(scheduler, set_as_default=False, timeout=15) if self._is_own else scheduler
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from error
        self._running: set[Any] = set()
        self._closed = False

    @property
    def size(self) -> int:
        return max(len(self._client.nthreads()), 1)

    def call(self, *arguments: Any) -> Any:
        if self._closed:
            raise RuntimeError("the run has ended")
        self._running.add(future := self._client.submit(_work, *arguments, pure=False))
        try:
            return future.result()
        finally:
            self._running.discard(future)

    def close(self) -> None:
        self._closed = True
        self._client.cancel(list(self._running))
        if self._is_own:
            self._client.close()


class Workers:
    """With ``jobs=None``, work starts here and moves to processes once enough of it is in sight."""

    def __init__(self, jobs: int | None, scheduler: Any) -> None:
        self._may_grow = jobs is None and scheduler is None
        self._pool: _Processes | _Dask | None = None
        if scheduler is not None:
            self._pool = _Dask(scheduler)
        elif jobs is not None and jobs > 1:
            self._pool = _Processes(jobs)

    def __enter__(self) -> "Workers":
        return self

    def rehearse(self, rehearsal: Callable[[], object]) -> None:
        """Have waiting processes call something like the work to come, so that PyROOT compiles its wrappers now."""
        if isinstance(self._pool, _Processes):
            self._pool.rehearse(pickle.dumps(rehearsal))

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.close()

    def results(
        self, job: Job, tasks: Iterable[Any], progress: Callable[[], float], portable: Callable[[], bool]
    ) -> Iterator[Any]:
        """Yield each task's result in order. ``progress`` says what share of the work is done."""
        tasks, began = iter(tasks), time.monotonic()
        while not self._pool:
            if (task := next(tasks, None)) is None:
                return
            yield job.run(task)
            elapsed = time.monotonic() - began
            if (
                self._may_grow
                and elapsed > 1
                and (left := elapsed * (1 / max(progress(), 1e-3) - 1)) > 2 * SECONDS_PER_WORKER
            ):
                from loky import cpu_count

                self._may_grow = False
                if (count := min(cpu_count(), int(left / SECONDS_PER_WORKER))) > 1 and portable():
                    self._pool = _Processes(count)
        yield from self._in_parallel(self._pool, job, tasks)

    def _in_parallel(self, pool: _Processes | _Dask, job: Job, tasks: Iterator[Any]) -> Iterator[Any]:
        import cloudpickle

        token, payload = uuid.uuid4().hex, cloudpickle.dumps(job)

        def call(task: Any) -> Any:
            for _ in range(2):
                try:
                    return (pool.call(token, None, task) or pool.call(token, payload, task))[0]
                except pool.death:
                    continue
            raise Crash

        def complete(task: Any) -> Any:
            try:
                return call(task)
            except Crash:
                return job.recover(task, call)

        threads = ThreadPoolExecutor(2 * MAX_JOBS)
        waiting: deque[Future[Any]] = deque()
        try:
            while True:
                window = 2 * pool.size
                while len(waiting) < window and (task := next(tasks, None)) is not None:
                    waiting.append(threads.submit(complete, task))
                if not waiting:
                    return
                yield waiting.popleft().result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
