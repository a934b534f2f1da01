"""Run a sweep's tasks on a Dask cluster."""

# Dask's client has no type annotations.
# mypy: allow-untyped-calls

import pickle
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from irl_agents.evaluation.serialization import dump_by_value

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
Result = TypeVar("Result")
WORKER_TIMEOUT_SECONDS = 10.0


def map_on_cluster(
    function: Callable[[Item], Result], items: Sequence[Item], scheduler: str
) -> Generator[Result, None, None]:
    """Yield ``function(item)`` for each item in order of completion. Closing cancels the remaining tasks."""
    try:
        from distributed import Client, as_completed
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            'A Dask scheduler requires the dask extra: pip install ".[dask]".'
        ) from None
    with Client(scheduler, set_as_default=False) as client, _monitor_workers(client, scheduler):
        # The function is uploaded once. Unlike scattered data, a task's result survives the loss of a worker.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            payload = client.submit(bytes, dump_by_value(function), pure=False)
        futures = client.map(_call_pickled, [payload] * len(items), items, pure=False)
        for future in as_completed(futures, loop=client.loop):
            yield future.result()


def _call_pickled(payload: bytes, item: object) -> object:
    """Unpickle inside the task, so that a missing module raises in the client and the worker survives."""
    return pickle.loads(payload)(item)


@contextmanager
def _monitor_workers(client: "Client", scheduler: str) -> Iterator[None]:
    """Raise if no worker joins in time, and warn while there is none. Dask itself would block silently."""
    message = f"The Dask scheduler at {scheduler} has no workers; start some with: dask worker {scheduler}"
    try:
        client.submit(int, pure=False).result(timeout=WORKER_TIMEOUT_SECONDS)  # scales an adaptive cluster up
    except TimeoutError:
        if not client.nthreads():
            raise TimeoutError(message) from None
    finished = threading.Event()

    def poll_workers() -> None:
        while not finished.wait(WORKER_TIMEOUT_SECONDS):
            if not client.nthreads():
                warnings.warn(f"The runs are waiting. {message}", stacklevel=1)

    threading.Thread(target=poll_workers, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
