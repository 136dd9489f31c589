import itertools
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import posterity as po
from posterity._utils import parallel
from posterity._utils.parallel import get_core_count, iterate_in_threads, map_in_threads, map_tasks
from posterity.cli.workers import ExecutorOptions


@pytest.fixture
def executor():
    with ThreadPoolExecutor(2) as pool:
        yield pool


class SharedState:
    """Class-level state: tasks are pickled, so they can share it only by reference to the class."""

    release_event = threading.Event()
    started: list[int] = []  # noqa: RUF012


@pytest.fixture
def state():
    SharedState.release_event.clear()
    SharedState.started.clear()
    yield SharedState
    SharedState.release_event.set()


def block_first_task(number):
    SharedState.started.append(number)
    assert number or SharedState.release_event.wait(30)
    return number


def release_on_third_task(number):
    if number == 2:
        SharedState.release_event.set()
    return block_first_task(number)


def test_map_tasks_preserves_order(executor, state):
    assert list(map_tasks(release_on_third_task, range(5), executor)) == [0, 1, 2, 3, 4]


def test_map_tasks_yields_in_completion_order(executor, state):
    results = map_tasks(block_first_task, range(4), executor, in_order=False)
    assert [next(results) for _ in range(3)] == [1, 2, 3]
    state.release_event.set()
    assert list(results) == [0]


def test_map_tasks_bounds_stream_prefetch(executor):
    counter = itertools.count()
    results = map_tasks(lambda number: -number, counter, executor)
    assert list(itertools.islice(results, 10)) == [-number for number in range(10)]
    results.close()
    assert next(counter) <= 10 + 4


def test_map_tasks_cancels_pending_on_interrupt(state):
    def iterate_tasks():
        yield from range(2)
        raise KeyboardInterrupt

    with ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(state.release_event.wait, 30) for _ in range(2)]
        with pytest.raises(KeyboardInterrupt):
            list(map_tasks(block_first_task, iterate_tasks(), pool))
        state.release_event.set()
    assert all(future.result() for future in busy)
    assert state.started == []


@pytest.mark.parametrize("use_executor", [False, True])
def test_map_tasks_propagates_or_rescues_errors(executor, use_executor):
    arguments = (lambda number: 6 // number, [3, 0, 2], executor if use_executor else None)
    with pytest.raises(ZeroDivisionError):
        list(map_tasks(*arguments))
    rescued = map_tasks(*arguments, rescue=lambda task, error: (task, type(error)))
    assert list(rescued) == [2, (0, ZeroDivisionError), 3]


def test_map_tasks_limits_cores_and_restores_state(executor):
    def get_thread_counts(_):
        libraries = threadpool_info()
        return {
            get_core_count(),
            *(library["num_threads"] for library in libraries if library["user_api"] == "blas"),
        }

    before = threadpool_info(), list(warnings.filters), get_core_count()
    assert list(map_tasks(get_thread_counts, range(6), executor)) == [{1}] * 6
    assert (threadpool_info(), warnings.filters, get_core_count()) == before


def test_map_tasks_rejects_invalid_or_closed_executor(executor):
    with pytest.raises(po.PosterityError, match="ProcessPoolExecutor"):
        map_tasks(abs, [1], 4)
    executor.shutdown()
    with pytest.raises(po.PosterityError, match="rejected a task"):
        list(map_tasks(abs, [1], executor))


def test_scheduler_option_requires_dask(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with (
        pytest.raises(po.PosterityError, match=r"posterity\[dask\]"),
        ExecutorOptions(scheduler="unused").open_executor(),
    ):
        pass


def test_workers_and_scheduler_are_exclusive():
    with pytest.raises(po.PosterityError, match="not both"):
        ExecutorOptions(2, "unused")


@pytest.fixture
def four_cores(monkeypatch):
    """Use a pool of four threads, whatever the machine has."""
    with ThreadPoolExecutor(4) as pool:
        monkeypatch.setattr(parallel, "_get_thread_pool", lambda _: pool)
        monkeypatch.setattr(parallel, "_core_count", ContextVar("core_count", default=4))
        yield
        # Turns a deadlock into a failure.
        pool.shutdown(wait=False, cancel_futures=True)


@pytest.mark.usefixtures("four_cores")
def test_nested_thread_maps_run_inline():
    barrier = threading.Barrier(4, timeout=30)

    def run_nested_map(_):
        barrier.wait()  # every thread of the pool is now busy
        assert get_core_count() == 1
        thread_ids = map_in_threads(lambda _: threading.get_ident(), [0, 1, 2])
        return set(thread_ids) == {threading.get_ident()}

    assert list(iterate_in_threads(run_nested_map, iter(range(8)))) == [True] * 8
    assert get_core_count() == 4


@pytest.mark.usefixtures("four_cores")
def test_iterate_in_threads_bounds_stream_prefetch():
    counter = itertools.count()
    results = iterate_in_threads(lambda number: -number, counter)
    assert list(itertools.islice(results, 10)) == [-number for number in range(10)]
    assert next(counter) == 10 + 4


@pytest.mark.usefixtures("four_cores")
def test_iterate_in_threads_releases_processed_items():
    references = []

    def iterate_arrays():
        for _ in range(100):
            references.append(weakref.ref(array := np.zeros(1)))
            yield array

    results = iterate_in_threads(len, iterate_arrays())
    assert sum(itertools.islice(results, 50)) == 50
    assert sum(reference() is not None for reference in references) <= 2 * 4 + 1


@pytest.mark.usefixtures("four_cores")
@pytest.mark.parametrize(("item_count", "core_count"), [(0, 4), (1, 4), (6, 1)])
def test_thread_tasks_run_in_context_copy(item_count, core_count):
    variable = ContextVar("variable")
    variable.set("caller")

    def read_and_overwrite(_):
        value = variable.get()
        variable.set("task")
        return value, get_core_count()

    results = map_in_threads(read_and_overwrite, [None] * item_count)
    assert results == [("caller", core_count)] * item_count
    assert variable.get() == "caller"
