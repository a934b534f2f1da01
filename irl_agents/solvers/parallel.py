"""Thread-based parallelism. The compiled kernels and the LU factorizations release the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MIN_WORK_PER_THREAD = 300_000  # nanoseconds of work
# Partitions start at multiples of this state count, so vectorized loops round exactly as on one core.
ALIGNMENT = 1024


def count_cores() -> int:
    """Count the CPUs that the affinity mask, the cgroup quota and ``OMP_NUM_THREADS`` allow.

    joblib and Dask set ``OMP_NUM_THREADS`` in each of their workers.
    """
    core_count = _count_cpus(frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()))
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(min(core_count, int(limit)), 1) if limit.isdecimal() else core_count


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply ``function`` to each item in a thread pool, and return the results in order.

    The calling thread runs every item that no worker has started, so nested and concurrent calls never wait
    for a free worker.
    """
    core_count = count_cores() if len(items) > 1 else 1
    if core_count < 2:
        return list(map(function, items))
    executor = _get_executor(core_count - 1, os.getpid())
    # Workers start from the last item, and the calling thread from the first.
    futures = [executor.submit(function, item) for item in reversed(items[1:])]
    futures.reverse()
    try:
        return [function(items[0])] + [
            function(item) if future.cancel() else future.result()
            for item, future in zip(items[1:], futures, strict=True)
        ]
    except BaseException:
        # Cancel the pending items, so that Ctrl-C waits only for the running ones.
        wait([future for future in futures if not future.cancel()])
        raise


def run_partitioned(
    kernel: Callable[..., Result], n_states: int, cost: float, *arguments: object
) -> list[Result]:
    """Call ``kernel(*arguments, start, end)`` on contiguous ranges of states in parallel.

    The number of ranges is limited by the core count and by ``cost``, the estimated total in nanoseconds.
    """
    if cost < 2 * MIN_WORK_PER_THREAD:
        return [kernel(*arguments, 0, n_states)]
    thread_count = min(count_cores(), int(cost / MIN_WORK_PER_THREAD))
    partition_size = -(-n_states // (ALIGNMENT * thread_count)) * ALIGNMENT  # ceiling division
    return map_in_threads(
        lambda start: kernel(*arguments, start, min(start + partition_size, n_states)),
        range(0, n_states, partition_size),
    )


@cache
def _count_cpus(affinity: frozenset[int]) -> int:
    """Count the usable CPUs, cached by ``affinity`` because reading cgroup files is as slow as a kernel."""
    import joblib

    return joblib.cpu_count()


@cache
def _get_executor(worker_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return a thread pool, cached by ``process_id`` because a forked process inherits no threads."""
    return ThreadPoolExecutor(worker_count, thread_name_prefix="irl-worker")
