"""Tests of ``irl.sweep``, with local processes and on a Dask cluster."""

import importlib
import json
import os
import sys

import numpy as np
import pytest

import irl_agents as irl
from irl_agents.cli import main
from irl_envs import from_gymnasium

GRID = {"size": [3, 200], "seed": range(4)}


def create_experiment():
    """Return a closure, which is pickled by value because workers cannot import this file."""

    def run(size, seed):
        matrix = np.random.default_rng(seed).normal(size=(size, size))
        return {"solution": np.linalg.solve(matrix, np.ones(size))[:3], "process": os.getpid()}

    return run


def mask_process_ids(rows):
    return [row | {"process": None} for row in rows]


class RecordingRun:
    def __init__(self, stop_after=None):
        self.calls = []
        self.stop_after = stop_after

    def __call__(self, size, seed):
        if len(self.calls) == self.stop_after:
            raise KeyboardInterrupt
        self.calls.append((size, seed))
        return {"product": size * seed}


def test_rows_follow_grid_order_for_any_worker_count():
    serial, parallel = (irl.sweep(create_experiment(), GRID, workers=workers) for workers in (1, 2))
    assert [(row["size"], row["seed"]) for row in serial] == [
        (size, seed) for size in (3, 200) for seed in range(4)
    ]
    assert mask_process_ids(serial) == mask_process_ids(parallel)
    assert os.getpid() not in {row["process"] for row in parallel}


def test_interrupted_sweep_resumes_without_repeating_runs(tmp_path):
    path = tmp_path / "runs.jsonl"
    first = RecordingRun(stop_after=3)
    second = RecordingRun()
    progress = []
    with pytest.raises(KeyboardInterrupt):
        irl.sweep(first, GRID, workers=1, checkpoint=path)
    rows = irl.sweep(
        second, GRID, workers=1, checkpoint=path, callback=lambda *counts: progress.append(counts)
    )
    assert rows == irl.sweep(RecordingRun(), GRID, workers=1)
    assert len(second.calls) == 5 and not set(first.calls) & set(second.calls)
    assert progress == [(finished, 8) for finished in range(3, 9)]


def test_only_truncated_checkpoint_line_is_rerun(tmp_path):
    path = tmp_path / "runs.jsonl"
    rerun = RecordingRun()
    rows = irl.sweep(RecordingRun(), GRID, workers=1, checkpoint=path)
    path.write_bytes(path.read_bytes()[:-3])
    for _ in range(2):
        assert irl.sweep(rerun, GRID, workers=1, checkpoint=path) == rows
    assert rerun.calls == [(200, 3)]


def test_checkpointed_runs_are_keyed_by_context(tmp_path):
    run = RecordingRun()
    for noise, total in [(0.1, 8), (0.2, 16), (0.1, 16)]:
        irl.sweep(run, GRID, workers=1, checkpoint=tmp_path / "runs.jsonl", context={"noise": noise})
        assert len(run.calls) == total


def test_invalid_checkpoint_or_context_raises_before_any_run(tmp_path):
    run = RecordingRun()
    path = tmp_path / "notes.jsonl"
    path.write_text("user data")
    with pytest.raises(ValueError, match="is not a checkpoint"):
        irl.sweep(run, GRID, workers=1, checkpoint=path)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        irl.sweep(run, GRID, workers=1, checkpoint=tmp_path / "missing" / "runs.jsonl")
    with pytest.raises(TypeError, match="must be JSON values"):
        irl.sweep(run, GRID, workers=1, context=path)
    assert not run.calls and path.read_text() == "user data"


def test_missing_dask_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[dask\]"):
        irl.sweep(RecordingRun(), GRID, scheduler="unused")


def test_cluster_without_workers_raises_with_instructions(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("irl_agents.evaluation.cluster.WORKER_TIMEOUT_SECONDS", 0.1)
    with (
        distributed.LocalCluster(
            n_workers=0,
            dashboard_address=None,
            host="127.0.0.1",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        pytest.raises(TimeoutError, match="has no workers; start some with: dask worker"),
    ):
        irl.sweep(RecordingRun(), GRID, scheduler=cluster.scheduler_address)


@pytest.fixture(scope="module")
def scheduler_address():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,  # with one thread in total, joblib's Dask backend would run tasks in the client
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster.scheduler_address


def test_dask_cluster_gives_same_rows_and_checkpoint(scheduler_address, tmp_path):
    rows = irl.sweep(
        create_experiment(), GRID, scheduler=scheduler_address, checkpoint=tmp_path / "runs.jsonl"
    )
    assert mask_process_ids(rows) == mask_process_ids(irl.sweep(create_experiment(), GRID, workers=1))
    assert os.getpid() not in {row["process"] for row in rows}
    assert irl.sweep(create_experiment(), GRID, workers=1, checkpoint=tmp_path / "runs.jsonl") == rows


def test_compare_runs_on_dask_cluster(scheduler_address, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command_line = "compare TwoGoals-v0 --env-arg size=8 -l max-margin --seeds 3 --json"
    runs = []
    for backend_flags in (f"--scheduler {scheduler_address}", "--workers 1"):
        with pytest.raises(SystemExit, match="0"):
            main(f"{command_line} {backend_flags}".split())
        runs.append([run | {"seconds": 0} for run in json.loads(capsys.readouterr().out)["runs"]])
    assert runs[0] == runs[1]


LOCAL_MODULE_SOURCE = """
import functools
import gymnasium as gym
from irl_envs import TabularEnv, TabularMDP

class Toggle(TabularEnv):
    def __init__(self):
        super().__init__(TabularMDP([[[1, 0], [0, 1]]] * 2, discount=0.9), self.rewards)

    @functools.cached_property
    def rewards(self):
        return [0, 1]

class Bandit(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 3.0 * action, True, False, {}

@functools.cache
def compute_factorial(count):
    return count * compute_factorial(count - 1) if count else 1

def run(seed):
    return {"factorial": compute_factorial(seed)}
"""


@pytest.fixture
def local_module(scheduler_address, tmp_path, monkeypatch):
    """Create a module in the working directory, which the running cluster cannot import."""
    (tmp_path / "client_only.py").write_text(LOCAL_MODULE_SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("client_only")
    del sys.modules["client_only"]


def test_local_function_runs_on_cluster(scheduler_address, local_module):
    assert irl.sweep(local_module.run, {"seed": [4]}, scheduler=scheduler_address) == [
        {"seed": 4, "factorial": 24}
    ]


def test_local_class_inside_tasks_runs_on_cluster(scheduler_address, local_module):
    tasks = irl.Tasks({name: local_module.Toggle() for name in "ab"})
    demos = irl.Demonstrations.from_arrays([[0, 1, 1]] * 4, [[1, 1]] * 4, tasks=list("abab"))
    assert irl.compare(tasks, demos, "bc", scheduler=scheduler_address)["agreement"][0] == 1


def test_local_real_environment_runs_on_cluster(scheduler_address, local_module):
    env = from_gymnasium(local_module.Bandit(), discount=0.9, samples=50)
    irl.real_returns(env, lambda observation: 0, episodes=1, seed=0)  # caches a pickle of the environment
    assert (
        irl.compare(env, None, "bc", unlabeled_episodes=0, scheduler=scheduler_address)["real_return"][0] == 3
    )


def test_import_error_on_worker_raises_in_client(scheduler_address, local_module, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path.parent)  # the module is no longer local, so it is pickled by name
    with pytest.raises(ModuleNotFoundError, match="client_only"):
        irl.sweep(local_module.run, {"seed": [4]}, scheduler=scheduler_address)


def test_checkpoint_path_expands_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    irl.sweep(RecordingRun(), GRID, workers=1, checkpoint="~/runs.jsonl")
    assert len((tmp_path / "runs.jsonl").read_text().splitlines()) == 9
