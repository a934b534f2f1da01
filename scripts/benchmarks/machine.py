"""CPU limits, memory measurement and a description of the hardware and library versions."""

import multiprocessing
import os
import platform
import re
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.timing import TimedResult

TIMEOUT_SECONDS = 3600
THREAD_VARIABLE_PREFIXES = ("OMP", "OPENBLAS", "MKL")
CPU_AFFINITY = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
LIBRARIES = ("irl-suite", "numpy", "scipy", "numba", "gymnasium", "scikit-learn", "pandas")


def use_one_core() -> None:
    """Restrict this process and its future child processes to one core."""
    os.environ.update({f"{prefix}_NUM_THREADS": "1" for prefix in THREAD_VARIABLE_PREFIXES})
    threadpool_limits(1)  # loaded libraries have already read the environment variables
    if hasattr(os, "sched_setaffinity"):  # JAX ignores the other limits
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


@contextmanager
def use_all_cores() -> Iterator[None]:
    """Remove the one-core limit temporarily. Running peer processes keep their limit."""
    del os.environ["OMP_NUM_THREADS"]
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, CPU_AFFINITY)
    try:
        yield
    finally:
        use_one_core()


def measure_peak_memory(job: Callable[[], TimedResult]) -> tuple[TimedResult, int]:
    """Run ``job`` in a new process, and return its result and the peak resident memory in bytes."""
    # A spawned process would inherit the peak of this one, whereas the fork server's peak is small.
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply_async(_run_and_measure, (job,)).get(TIMEOUT_SECONDS)


def _run_and_measure(job: Callable[[], TimedResult]) -> tuple[TimedResult, int]:
    return job(), get_peak_memory()


def get_peak_memory() -> int:
    """Return the peak resident memory of this process in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def describe_hardware() -> str:
    cpu_info = Path("/proc/cpuinfo")
    model_match = re.search(r"model name\s*: (.+)", cpu_info.read_text()) if cpu_info.exists() else None
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    processor = model_match[1] if model_match else platform.processor()
    return (
        f"{processor}, {len(CPU_AFFINITY) or os.cpu_count()} cores, "
        f"{memory / 1e9:.0f} GB of memory, {platform.system()} on {platform.machine()}"
    )


def describe_versions() -> str:
    libraries = (f"{name} {version(name)}" for name in LIBRARIES)
    return ", ".join([f"Python {platform.python_version()}", *libraries])
