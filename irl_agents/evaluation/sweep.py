"""Run a function over a parameter grid, in parallel and with checkpoints."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import product
from os import PathLike
from typing import Any

import joblib

from irl_agents.evaluation.cluster import map_on_cluster
from irl_agents.io.writing import check_writable, expand_home
from irl_agents.solvers.blas_limits import limit_blas_threads

Row = dict[str, Any]


def sweep(
    run: Callable[..., Row],
    grid: Mapping[str, Sequence[object]],
    *,
    workers: int = -1,
    scheduler: str | None = None,
    checkpoint: str | PathLike[str] | None = None,
    context: object = None,
    callback: Callable[[int, int], None] | None = None,
) -> list[Row]:
    """Call ``run(**settings)`` for each combination of settings in a grid.

    Args:
        run: A function that returns a dictionary of JSON values. Its settings must determine all its
            randomness.
        grid: The values of each setting, such as seeds, learners and sample sizes.
        workers: The number of processes; -1 is one per core.
        scheduler: The address of a Dask scheduler to run on instead of local processes.
        checkpoint: A file to which each finished run is appended. Runs found in it are not repeated.
        context: Any other inputs that determine the results, as JSON values. Runs that were saved with a
            different context are ignored.
        callback: Called with the number of finished runs and the total.

    Returns:
        A dictionary for each run, with its settings and its result. They are in the order of the grid,
        regardless of the number of workers.

    Raises:
        TypeError: If a setting, a result or ``context`` cannot be serialized as JSON.
        ValueError: If ``checkpoint`` is an existing file in another format.
        TimeoutError: If the Dask scheduler has no workers.

    Example:
        >>> import irl_agents as irl
        >>> irl.sweep(lambda size: {"area": size**2}, {"size": [2, 3]}, workers=1)
        [{'size': 2, 'area': 4}, {'size': 3, 'area': 9}]
    """
    tasks = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    keys = [_to_json([context, task]) for task in tasks]
    store = _Checkpoint(checkpoint)
    pending_tasks = {key: task for key, task in zip(keys, tasks, strict=True) if key not in store.results}
    report_progress = callback or (lambda finished, total: None)
    total = len(set(keys))
    report_progress(total - len(pending_tasks), total)
    if pending_tasks:
        run_task = partial(_run_task, run)
        items = list(pending_tasks.items())
        if scheduler is None:
            parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
            results = parallel(map(joblib.delayed(run_task), items))
        else:
            results = map_on_cluster(run_task, items, scheduler)
        with closing(results):  # cancels the remaining runs after an error or an interrupt
            for finished_count, (key, result) in enumerate(results, start=total - len(pending_tasks) + 1):
                store.add_result(key, result)
                report_progress(finished_count, total)
    return [task | store.results[key] for key, task in zip(keys, tasks, strict=True)]


@limit_blas_threads  # the rounding of threaded sums would depend on the number of workers
def _run_task(run: Callable[..., Row], item: tuple[str, Row]) -> tuple[str, Row]:
    key, settings = item
    return key, json.loads(_to_json(run(**settings)))


class _Checkpoint:
    """Results by key, optionally saved in a JSON Lines file: a header, and then a line for each run."""

    HEADER = b'{"format": "irl-suite sweep", "version": 1}'

    def __init__(self, path: str | PathLike[str] | None) -> None:
        self.path = None if path is None else expand_home(path)
        self.results: dict[str, Row] = {}
        if self.path is None:
            return
        check_writable(self.path)
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        if not lines:
            self.path.write_bytes(self.HEADER)
        elif lines[0] != self.HEADER:
            raise ValueError(f"{path} is not a checkpoint in this release's format; choose another path.")
        for line in lines[1:]:
            try:
                key, result = json.loads(line)
            except (ValueError, TypeError):  # a killed process truncated the line, so the run is repeated
                continue
            self.results[key] = result

    def add_result(self, key: str, result: Row) -> None:
        self.results[key] = result
        if self.path is not None:
            with self.path.open("ab") as file:
                file.write(b"\n" + _to_json([key, result]).encode())


def _to_json(value: object) -> str:
    return json.dumps(value, default=_from_numpy)


def _from_numpy(value: object) -> object:
    if not hasattr(value, "tolist"):
        raise TypeError(f"A sweep's settings, context and results must be JSON values, not {value!r}.")
    return value.tolist()
