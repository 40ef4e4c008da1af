"""Running a job's tasks here, in local processes or on Dask, with the same results in the same order."""

import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

from roosig.basics.errors import Crash, InputError
from roosig.running.pools import Dask, Processes

MAX_JOBS = 1024
# A worker takes about two seconds to start, so it needs more work than that.
SECONDS_PER_WORKER = 4.0
# The work that is left is judged after so many seconds, when at least this share is taken to be done.
JUDGED_AFTER, LEAST_DONE = 1.0, 1e-3


class Job(Protocol):
    def run(self, task: Any) -> Any: ...

    def recover(self, task: Any, call: Callable[[Any], Any]) -> Any:
        """Make the best of a task that crashes, by calling smaller ones."""


@dataclass(frozen=True)
class _Calls:
    """A job of plain calls. One that crashes a worker is made here, as it would be without workers."""

    function: Callable[[Any], Any]

    def run(self, task: Any) -> Any:
        return self.function(task)

    def recover(self, task: Any, call: Callable[[Any], Any]) -> Any:
        return self.run(task)


class Workers:
    """With ``jobs=None``, work starts here and moves to processes once enough of it is in sight."""

    def __init__(self, jobs: int | None, scheduler: Any) -> None:
        self._may_grow = jobs is None and scheduler is None
        self._pool: Processes | Dask | None = None
        if scheduler is not None:
            self._pool = Dask(scheduler)
        elif jobs is not None and jobs > 1:
            self._pool = Processes(jobs)

    def __enter__(self) -> "Workers":
        return self

    def rehearse(self, rehearsal: Callable[[], object]) -> None:
        """Have waiting processes call something like the work to come, so that PyROOT compiles its wrappers now."""
        if isinstance(self._pool, Processes):
            self._pool.rehearse(pickle.dumps(rehearsal))

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.close()

    def results(
        self, job: Job, tasks: Iterable[Any], progress: Callable[[], float], portable: Callable[[], bool]
    ) -> Generator[Any, None, None]:
        """Yield each task's result in order. ``progress`` says what share of the work is done."""
        tasks, began = iter(tasks), time.monotonic()
        while not self._pool:
            if (task := next(tasks, None)) is None:
                return
            yield job.run(task)
            elapsed = time.monotonic() - began
            if (
                self._may_grow
                and elapsed > JUDGED_AFTER
                and (left := elapsed * (1 / max(progress(), LEAST_DONE) - 1)) > 2 * SECONDS_PER_WORKER
            ):
                from loky import cpu_count

                self._may_grow = False
                if (count := min(cpu_count(), int(left / SECONDS_PER_WORKER))) > 1 and portable():
                    self._pool = Processes(count)
        yield from self._in_parallel(self._pool, job, tasks)

    def map(self, function: Callable[[Any], Any], tasks: Sequence[Any], portable: Callable[[], bool]) -> list[Any]:
        """The function's value for each of a few tasks of about equal length."""
        values = list[Any]()
        for value in self.results(_Calls(function), tasks, lambda: len(values) / len(tasks), portable):
            values.append(value)
        return values

    def _in_parallel(self, pool: Processes | Dask, job: Job, tasks: Iterator[Any]) -> Iterator[Any]:
        import cloudpickle

        try:
            token, payload = uuid.uuid4().hex, cloudpickle.dumps(job)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"the work cannot be sent to workers: {error}. Run with one job.") from error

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
