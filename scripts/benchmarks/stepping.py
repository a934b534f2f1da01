"""Benchmarks of ``env.step`` and ``gym.make_vec`` against Gymnasium's FrozenLake."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from benchmarks.options import Options
from benchmarks.report import AgreementCheck, Row, create_comparison_row, format_number
from benchmarks.timing import Job, Timer, create_local_timer, time_interleaved, time_repeatedly
from irl_envs import TabularVectorEnv, from_gymnasium

LAKE_ID = "FrozenLake8x8-v1"


def benchmark_stepping(options: Options) -> Iterator[Row]:
    """Time FrozenLake, its conversion to a tabular environment, and this library's gridworld."""
    lake = from_gymnasium(gym.make(LAKE_ID), discount=0.99)
    converted_spec = EnvSpec(
        "ConvertedLake-v0",
        entry_point=lambda **_: lake,
        vector_entry_point=lambda **settings: TabularVectorEnv(lake, **settings),
        max_episode_steps=gym.spec(LAKE_ID).max_episode_steps,
    )
    env_specs: list[Any] = [LAKE_ID, converted_spec, "irl_envs:Gridworld-v0"]
    rng = np.random.default_rng(0)

    actions = rng.integers(4, size=options.select_size(50_000, quick=2000)).tolist()
    timers = [create_local_timer(_count_episodes, gym.make(env_spec), actions) for env_spec in env_specs]
    yield from _create_rows(options, "`env.step` through `gym.make`", timers, len(actions))

    steps, env_count = options.select_size((100, 1024), quick=(50, 32))
    batches = rng.integers(4, size=(steps, env_count))
    timers = [_create_batch_timer(gym.make_vec(env_spec, env_count), batches) for env_spec in env_specs]
    yield from _create_rows(options, f"`gym.make_vec`, {env_count:,} copies", timers, batches.size)


def _create_rows(options: Options, name: str, timers: list[Timer], steps: int) -> Iterator[Row]:
    peer_result, lake_result, gridworld_result = time_interleaved(*timers, round_count=options.round_count)
    label = f"{LAKE_ID}, {format_number(steps / peer_result.seconds)} steps/s"
    # The two use different random draws. The variance of the episode count is below that of a Poisson count.
    standard_deviation = np.sqrt(lake_result.output + peer_result.output)
    check = AgreementCheck(
        "episodes per step",
        abs(lake_result.output - peer_result.output) / steps,
        3 * standard_deviation / steps,
    )
    yield create_comparison_row(
        f"{name}, {steps:,} steps of the same lake", lake_result, label, peer_result, check
    )
    yield create_comparison_row(
        f"{name}, {steps:,} steps of the gridworld", gridworld_result, label, peer_result
    )


def _count_episodes(env: gym.Env, actions: list[int]) -> int:
    """Step through ``actions``, and return the number of completed episodes."""
    env.reset(seed=0)
    episode_count = 0
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
            episode_count += 1
    return episode_count


def _create_batch_timer(envs: gym.vector.VectorEnv, batches: np.ndarray) -> Timer:
    """Return a timer whose output is the number of terminated episodes."""

    def prepare_job() -> Job:
        envs.reset(seed=0)  # not timed, because seeding one generator per copy would penalize the peer
        # Element 2 of a step's result is the `terminated` mask.
        return lambda: sum(np.count_nonzero(envs.step(actions)[2]) for actions in batches)

    return partial(time_repeatedly, prepare_job)
