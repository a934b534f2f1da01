"""Score switching rewards on the mouse data set's published split, or time them on ten times the data."""

import argparse
import operator
import time
import tracemalloc
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

import irl_agents as irl
from irl_agents.data.validation import encode_demonstrations
from irl_agents.evaluation.held_out import score_splits

LANDMARK_NODES = {"home": 0, "the water": 116}
EM_ITERATIONS = 20


def print_scores(
    model: Any, train: irl.Demonstrations, test: irl.Demonstrations, reward_count: int, **options: Any
) -> None:
    start_time = time.perf_counter()
    fit = irl.switching_rewards(model, train, reward_count, **options)
    print(f"{len(fit.history)} iterations in {time.perf_counter() - start_time:.0f} s")
    split = encode_demonstrations(model, train), encode_demonstrations(model, test)
    decisions = score_splits(model, split[0] + split[1], [split], lambda *_: fit)
    differences = decisions.compute_differences()
    for name, scores in decisions.compute_means().items():
        suffix = (
            "; difference {bits:.4f} ± {bits_ci95:.4f}".format(**differences[name])
            if name in differences
            else ""
        )
        print(f"{name}: {scores['bits']:.4f} bits, {scores['accuracy']:.1%}{suffix}")
    for index, component in enumerate(fit.components):
        weights = component.weights[:127]
        ranks = ", ".join(
            f"{name} {(weights >= weights[node]).sum()}" for name, node in LANDMARK_NODES.items()
        )
        print(f"{fit.describe_component(index)}; highest at {np.argsort(-weights)[:4]}; rank of {ranks}")


def measure_scaling(model: Any, demos: irl.Demonstrations, reward_count: int) -> None:
    """Print the time and peak memory of a fit. Memory tracing is slow, so each has a separate run."""
    options: dict[str, Any] = {"restarts": 1, "max_iterations": EM_ITERATIONS}
    irl.switching_rewards(model, demos[:2], reward_count, **options)  # compiles the kernels
    for data in (demos, reduce(operator.add, [demos] * 10)):
        start_time = time.process_time()
        irl.switching_rewards(model, data, reward_count, **options)
        seconds = time.process_time() - start_time
        tracemalloc.start()
        irl.switching_rewards(model, data, reward_count, **options)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        resource_usage = f"{seconds:.1f} s, {peak_bytes / 1e6:.0f} MB"
        print(f"{data.n_decisions:,} decisions, {EM_ITERATIONS} iterations: {resource_usage}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains trajectories.csv and transitions.csv")
    parser.add_argument("--memory", action="store_true", help="add the previous state and its two features")
    parser.add_argument("--rewards", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=-1, help="processes; one per core by default")
    parser.add_argument("--validate", action="store_true", help="score on 20%% of the training set instead")
    parser.add_argument("--scale", action="store_true", help="measure time and memory instead")
    options = parser.parse_args()

    demos = irl.Demonstrations.read_csv(options.directory / "trajectories.csv")
    model = irl.model_from_tables(options.directory / "transitions.csv", discount=0.95, demos=demos)
    model = irl.with_memory(model) if options.memory else model
    train, test = irl.train_test_split(demos, test="test")
    if options.validate:
        train, test = irl.train_test_split(train, 0.2, seed=0)
    if options.scale:
        measure_scaling(model, demos, options.rewards)
    else:
        print_scores(model, train, test, options.rewards, seed=options.seed, workers=options.workers)


if __name__ == "__main__":
    main()
