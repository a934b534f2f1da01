"""Limit BLAS to one thread while a fit runs.

The learners' matrices are too small to benefit from more threads. NumPy and SciPy each load a thread pool
that busy-waits, which makes a fit ten times slower on a loaded machine.
"""

import os
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from threading import Lock
from typing import ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _SharedLimit:
    """A reference-counted limit on the process-wide thread pools, such as those of the OpenBLAS wheels.

    The first concurrent caller sets the limit and the last one restores the original thread counts.
    """

    def __init__(self) -> None:
        self._caller_count = 0
        self._original_counts: list[int] = []
        self.reset_lock()

    def reset_lock(self) -> None:
        """Replace the lock, which another thread may have held when the process forked."""
        self._lock = Lock()

    def __enter__(self) -> None:
        with self._lock:
            if self._caller_count == 0:
                self._original_counts = [pool.num_threads for pool in _get_shared_pools().lib_controllers]
                _set_thread_counts([1] * len(self._original_counts))
            self._caller_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._caller_count -= 1
            if self._caller_count == 0:
                _set_thread_counts(self._original_counts)


_LIMIT = _SharedLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LIMIT.reset_lock)


def limit_blas_threads(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate ``function`` so that BLAS uses one thread during each call."""

    @wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        # The second limit covers libraries with a thread-local setting, such as MKL.
        with _LIMIT, _get_controller().limit(limits=1, user_api="blas"):
            return function(*args, **kwargs)

    return wrapper


def _set_thread_counts(counts: list[int]) -> None:
    pools = _get_shared_pools()
    for pool, count in zip(pools.lib_controllers, counts, strict=True):
        pool.set_num_threads(count)
    # threadpoolctl ignores every other thread until the one that set a limit exits a limit context.
    with pools.limit():
        pass


@cache
def _get_shared_pools() -> ThreadpoolController:
    return _get_controller().select(threading_layer="pthreads")


@cache
def _get_controller() -> ThreadpoolController:
    import_module("scipy.linalg")  # the controller only finds libraries that are already loaded
    return ThreadpoolController()
