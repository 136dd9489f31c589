"""Parallel maps: over one shared thread pool, and over a user's executor.

Every task runs with a core count of 1, so a map nested in a task runs inline. No thread of the
pool ever waits for the pool, which rules out deadlock. Callers choose the split into tasks and
their seeds, so results do not depend on the number of workers.
"""

import os
import secrets
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import cache, lru_cache, partial
from itertools import chain, islice
from typing import Any

import cloudpickle
from threadpoolctl import ThreadpoolController

from posterity._utils.allocation import retain_freed_memory
from posterity._utils.progress import Progress
from posterity.exceptions import PosterityError, PosterityWarning

CORE_COUNT = os.process_cpu_count() or 1
# Pending tasks per worker. A stream has few, since each holds rows in memory. A list has many, so
# that one slow task leaves no worker idle.
_STREAM_PREFETCH = 2
_LIST_PREFETCH = 64
# With the process ID, distinguishes the caller's process from workers on any machine.
_PROCESS_TOKEN = secrets.token_hex(8)

_core_count = ContextVar("core_count", default=CORE_COUNT)
_blas_limiters: list[Any] = []
_blas_lock = threading.Lock()

type _ScheduledTasks[T, R] = Generator[tuple[T, Callable[[], R]]]
"""Each task, with a callable that returns its result or raises its error."""


def get_core_count() -> int:
    """Return the number of cores that the current context may use."""
    return _core_count.get()


@contextmanager
def limit_to_one_core() -> Iterator[None]:
    """Run thread maps inline within the block."""
    token = _core_count.set(1)
    try:
        yield
    finally:
        _core_count.reset(token)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the block, so that it does not oversubscribe the cores."""
    with _blas_lock:
        _blas_limiters.append(
            _blas_limiters[0]
            if _blas_limiters
            else _get_blas_controller().limit(limits=1, user_api="blas")
        )
    try:
        yield
    finally:
        # The limit is process-wide, so the last thread to exit restores it.
        with _blas_lock:
            limiter = _blas_limiters.pop()
            if not _blas_limiters:
                limiter.restore_original_limits()


@cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that it can be limited)

    return ThreadpoolController()


def map_in_threads[T, R](function: Callable[[T], R], items: list[T]) -> list[R]:
    """Return `function(item)` for each item, computed on the shared thread pool."""
    return list(iterate_in_threads(function, items))


def iterate_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` in order, each computed in a copy of the caller's context.

    A stream of `items` is read in the caller's thread, at most one per core ahead of the result
    being awaited. A single item runs inline, and may use every core itself.
    """
    buffer_size = None if isinstance(items, Sized) else get_core_count()
    calls = ((copy_context(), item) for item in items)
    first_calls = list(islice(calls, min(get_core_count(), 2)))
    is_inline = len(first_calls) < 2
    # An exhausted list iterator releases its items, which may be large.
    all_calls = chain(iter(first_calls), calls)
    del first_calls
    if is_inline:
        yield from (context.run(function, item) for context, item in all_calls)
    else:
        run_call = partial(_run_in_context, function)
        yield from _get_thread_pool(os.getpid()).map(run_call, all_calls, buffersize=buffer_size)


def _run_in_context[T, R](function: Callable[[T], R], call: tuple[Context, T]) -> R:
    context, item = call
    context.run(_core_count.set, 1)
    return context.run(function, item)


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return one pool per process: starting threads is slow, and they do not survive a fork."""
    return ThreadPoolExecutor(CORE_COUNT, "posterity")


class _DaskExecutor(Executor):
    """A Dask client's executor, with the client, which reports the cluster's size and status."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._executor = client.get_executor(pure=False)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._executor.submit(function, *args, **kwargs)


def resolve_executor(executor: Any) -> Executor | None:
    """Validate a user's `executor=`, and adapt a Dask client to the `Executor` interface."""
    if executor is None or isinstance(executor, Executor):
        return executor
    if hasattr(executor, "get_executor"):
        return _DaskExecutor(executor)
    raise PosterityError(
        "executor must be a concurrent.futures.Executor, such as ProcessPoolExecutor(4), or a "
        f"Dask client, not {executor!r}."
    )


def map_tasks[T, R](
    function: Callable[[T], R],
    tasks: Iterable[T],
    executor: Executor | None = None,
    *,
    stage: str = "Working",
    progress: bool | None = None,
    rescue: Callable[[T, Exception], R] | None = None,
    in_order: bool = True,
) -> Generator[R]:
    """Yield `function(task)` for each task, computed on `executor`, or inline if that is None.

    Results come in task order, or in completion order if `in_order` is false. Closing the generator
    cancels the pending tasks. `function` may be a closure. Warnings from other processes are
    reissued in this one. If a task raises or its worker dies, `rescue(task, error)` supplies the
    result; without `rescue`, the error propagates.
    """
    executor = resolve_executor(executor)
    task_count = len(tasks) if isinstance(tasks, Sized) else None
    scheduled: _ScheduledTasks[T, R] = (
        ((task, partial(function, task)) for task in tasks)
        if executor is None
        else _schedule_tasks(function, tasks, executor, in_order)
    )

    def iterate_results() -> Generator[R]:
        # Set here, because tasks in threads would race to restore BLAS and the warning filters.
        with limit_blas_threads(), warnings.catch_warnings(), Progress(progress) as bar:
            try:
                for completed_count, (task, get_result) in enumerate(scheduled):
                    bar.update(stage, completed_count / task_count if task_count else None)
                    try:
                        result = get_result()
                    except Exception as error:
                        if rescue is None:
                            raise
                        result = rescue(task, error)
                    yield result
            finally:
                scheduled.close()

    return iterate_results()


def _schedule_tasks[T, R](
    function: Callable[[T], R], tasks: Iterable[T], executor: Executor, in_order: bool
) -> _ScheduledTasks[T, R]:
    """Submit `tasks` through a bounded buffer, and yield each one once it has completed.

    `Executor.map(buffersize=)` stops at the first error and yields only in order, and Dask's
    executor rejects `buffersize`.
    """
    prefetch = _LIST_PREFETCH if isinstance(tasks, Sized) else _STREAM_PREFETCH
    buffer_size = next_resize_index = 0
    pickled_function = cloudpickle.dumps(function)
    pending: dict[Future[bytes], T] = {}

    def drain_pending(max_pending: int) -> _ScheduledTasks[T, R]:
        while len(pending) > max_pending:
            candidates = [next(iter(pending))] if in_order else list(pending)
            future = _wait_for_first(candidates, executor)
            yield pending.pop(future), partial(_unpack_result, future)

    try:
        for index, task in enumerate(tasks):
            if index == next_resize_index:  # a cluster may gain workers during the map
                buffer_size = prefetch * _count_workers(executor)
                next_resize_index += buffer_size
            pending[_submit_task(executor, pickled_function, cloudpickle.dumps(task))] = task
            yield from drain_pending(buffer_size - 1)
        yield from drain_pending(0)
    finally:
        for future in () if _is_disconnected(executor) else pending:
            future.cancel()


def _wait_for_first(futures: list[Future[bytes]], executor: Executor) -> Future[bytes]:
    """Return a completed future, or a pending one if Dask has lost its scheduler."""
    # Polls, because Dask never completes the futures of a disconnected client.
    while not (completed := [future for future in futures if future.done()]):
        if _is_disconnected(executor):
            return futures[0]
        wait(futures, timeout=1, return_when=FIRST_COMPLETED)
    return completed[0]


def _is_disconnected(executor: Executor) -> bool:
    return isinstance(executor, _DaskExecutor) and executor.client.status in ("closing", "closed")


def _count_workers(executor: Executor) -> int:
    if isinstance(executor, _DaskExecutor) and executor.client.status == "running":
        with suppress(OSError):  # a lost scheduler is reported by the tasks
            return max(CORE_COUNT, sum(executor.client.nthreads().values()))
    # The standard library's pools have no public attribute for their size.
    return getattr(executor, "_max_workers", CORE_COUNT)


def _submit_task(executor: Executor, pickled_function: bytes, pickled_task: bytes) -> Future[bytes]:
    """Submit bytes, because Dask rewrites containers and a process pool rejects closures."""
    try:
        return executor.submit(
            _run_task, pickled_function, pickled_task, _PROCESS_TOKEN, os.getpid()
        )
    except Exception as error:
        if isinstance(error, BrokenExecutor):
            (failed := Future[bytes]()).set_exception(error)
            return failed
        if _is_disconnected(executor):
            return Future()
        raise PosterityError(f"The executor rejected a task: {error}. Start a new one.") from error


def _run_task(pickled_function: bytes, pickled_task: bytes, *caller_id: object) -> bytes:
    """Run on a worker. Return the pickled result, with the warnings to reissue in the caller."""
    function, task = _unpickle_function(pickled_function), cloudpickle.loads(pickled_task)
    with limit_to_one_core(), limit_blas_threads():
        if caller_id == (_PROCESS_TOKEN, os.getpid()):
            return cloudpickle.dumps((function(task), []))
        with warnings.catch_warnings(record=True) as records, retain_freed_memory():
            warnings.simplefilter("always", PosterityWarning)
            result = function(task)
    return cloudpickle.dumps((result, [record.message for record in records]))


@lru_cache(maxsize=1)
def _unpickle_function(pickled_function: bytes) -> Callable[[Any], Any]:
    return cloudpickle.loads(pickled_function)


def _unpack_result(future: Future[bytes]) -> Any:
    if future.cancelled() or not future.done():
        raise PosterityError(
            "The task was cancelled, as its executor shut down or lost its scheduler. Run again."
        )
    try:
        result, messages = cloudpickle.loads(future.result())
    except BrokenExecutor:
        raise PosterityError(
            "A worker process died, possibly out of memory, and its pool accepts no more tasks. "
            "Run again on a new pool, with fewer workers. A script that starts processes must do "
            "so under `if __name__ == '__main__':`."
        ) from None
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return result
