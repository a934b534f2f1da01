"""Timing utilities. The peer processes import this module too, so it uses only the standard library."""

import signal
from collections.abc import Callable, Iterable
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

MIN_TOTAL_SECONDS = 0.05
MAX_TOTAL_SECONDS = 5


class TimedResult(NamedTuple):
    seconds: float
    output: Any


Job = Callable[[], Any]
Timer = Callable[[], TimedResult]  # performs one measurement


def select_fastest(results: Iterable[TimedResult]) -> TimedResult:
    return min(results, key=lambda result: result.seconds)


def time_call(job: Job, timeout: float | None = None) -> TimedResult:
    """Time one ``job`` call. After ``timeout`` seconds SIGALRM kills the process, even in a kernel."""
    if timeout:
        signal.setitimer(signal.ITIMER_REAL, timeout)
    start_time = perf_counter()
    output = job()
    seconds = perf_counter() - start_time
    if timeout:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return TimedResult(seconds, output)


def time_repeatedly(prepare: Callable[[], Job], timeout: float | None = None) -> TimedResult:
    """Return the fastest of several calls of a short job, because the first has cold CPU caches."""
    fastest_result = time_call(prepare(), timeout)
    total_seconds = fastest_result.seconds
    for _ in range(20):
        if total_seconds > MIN_TOTAL_SECONDS:
            break
        result = time_call(prepare(), timeout)
        fastest_result = select_fastest([fastest_result, result])
        total_seconds += result.seconds
    return fastest_result


def create_local_timer(job: Callable[..., Any], *arguments: Any, **keywords: Any) -> Timer:
    """Return a timer for a call of ``job`` in this process."""
    return partial(time_repeatedly, lambda: partial(job, *arguments, **keywords))


def time_interleaved(*timers: Timer, round_count: int) -> list[TimedResult]:
    """Return the fastest result of each timer. Calls are interleaved, so that load affects all equally.

    A slow timer stops early, but runs at least twice because its first call may include compilation.
    """
    results: list[list[TimedResult]] = [[] for _ in timers]
    for round_index in range(round_count):
        for timer, timer_results in zip(timers, results, strict=True):
            if round_index < 2 or round_index * select_fastest(timer_results).seconds < MAX_TOTAL_SECONDS:
                timer_results.append(timer())
    return [select_fastest(timer_results) for timer_results in results]
