"""Submits fast fits in batches, to amortise the executor's overhead per task."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial

from posterity._utils.parallel import map_tasks
from posterity.workflows.batch.task import FitSpec, FitTask, TaskResult, build_failure_result

_SECONDS_PER_BATCH = 0.5
_MAX_BATCH_SIZE = 16
# Batches shrink towards the end, so that the workers finish together.
_MIN_REMAINING_BATCHES = 16


def run_tasks(
    spec: FitSpec, build_task: Callable[[int], FitTask], task_count: int, executor: Executor | None
) -> Generator[TaskResult]:
    """Yield each task's result in completion order. `build_task(index)` is called lazily."""
    seconds_per_task = _SECONDS_PER_BATCH
    retry_indices: list[int] = []

    def iterate_batches(indices: Sequence[int], max_size: int) -> Iterator[list[FitTask]]:
        start = 0
        while remaining_count := len(indices) - start:
            target_size = int(_SECONDS_PER_BATCH / max(seconds_per_task, 1e-6))
            size = max(1, min(max_size, target_size, remaining_count // _MIN_REMAINING_BATCHES))
            yield [build_task(index) for index in indices[start : start + size]]
            start += size

    def handle_batch_error(
        batch: list[FitTask], error: Exception
    ) -> tuple[list[TaskResult], float]:
        if len(batch) == 1:
            return [build_failure_result(batch[0], error)], seconds_per_task
        # Retry one at a time, so that a task that kills its worker fails alone.
        retry_indices.extend(task.index for task in batch)
        return [], seconds_per_task

    run_batch = partial(_run_batch, spec)
    for indices, max_size in (
        (range(task_count), _MAX_BATCH_SIZE if executor else 1),
        (retry_indices, 1),
    ):
        stream = iterate_batches(indices, max_size)
        results = map_tasks(
            run_batch, stream, executor, progress=False, rescue=handle_batch_error, in_order=False
        )
        with closing(results):
            for outcomes, seconds in results:
                seconds_per_task = seconds
                yield from outcomes


def _run_batch(spec: FitSpec, batch: list[FitTask]) -> tuple[list[TaskResult], float]:
    start_time, outcomes = time.perf_counter(), []
    for task in batch:
        try:
            outcomes.append(spec.run_task(task))
        except Exception as error:
            outcomes.append(build_failure_result(task, error))
    return outcomes, (time.perf_counter() - start_time) / len(batch)
