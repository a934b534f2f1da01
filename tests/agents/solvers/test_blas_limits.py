from concurrent.futures import ThreadPoolExecutor
from threading import Event

from threadpoolctl import threadpool_info

from irl_agents.solvers.blas_limits import limit_blas_threads


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_limit_applies_until_last_overlapping_call_returns():
    second_started = Event()
    first_returned = Event()

    @limit_blas_threads
    def run_second():
        second_started.set()
        first_returned.wait(10)
        return get_blas_thread_counts()

    @limit_blas_threads
    def run_first(executor):
        future = executor.submit(run_second)
        second_started.wait(10)
        return future

    limit_blas_threads(int)()  # loads the BLAS libraries
    with ThreadPoolExecutor(1) as executor:
        original_counts = get_blas_thread_counts()
        future = run_first(executor)
        first_returned.set()
        assert future.result() == {1}
        assert get_blas_thread_counts() == original_counts
