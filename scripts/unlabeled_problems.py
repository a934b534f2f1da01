"""Problems with one labeled episode and many unlabeled ones: the SSIRL paper's, and harder settings."""

import operator
from functools import reduce
from typing import Any

import gymnasium as gym
import numpy as np
from families import create_expert_policy, draw_problem

import irl_agents as irl
from irl_envs import TabularEnv
from irl_envs.worlds.two_goals import RIVER_MAP

STEPS = 500
GRIDWORLD_SETTINGS = ("gridworld", "many rewards", "random walks")
PAPER_ITERATIONS = {"gridworld": 10, "to B": 5, "reverse": 5}


class UnlabeledProblem:
    """An environment, one labeled episode of its expert, and the other demonstrators of a ``setting``."""

    def __init__(self, setting: str, seed: int) -> None:
        self.setting = setting
        self.seed = seed
        is_gridworld = setting in GRIDWORLD_SETTINGS
        self.env = _create_env("Gridworld", world_seed=seed) if is_gridworld else _create_env("TwoGoals")
        self.scorer = irl.Yardstick(self.env, self.env.true_reward)
        self.labeled = self._simulate_episodes(self.env, 1, stream=0)

    def sample_unlabeled(self, expert_count: int, other_count: int) -> irl.Demonstrations:
        """Return episodes of the expert, followed by episodes of the other demonstrators."""
        parts = [self._simulate_episodes(self.env, expert_count, stream=1)] if expert_count else []
        if self.setting == "random walks":
            parts.append(
                self._simulate_episodes(
                    self.env, other_count, stream=2, policy=irl.uniform_policy(self.env.mdp)
                )
            )
        elif self.setting == "many rewards":
            parts += [
                self._simulate_episodes(self._create_other_env(index), 1, stream=2 + index)
                for index in range(other_count)
            ]
        else:
            parts.append(self._simulate_episodes(self._create_other_env(0), other_count, stream=2))
        return reduce(operator.add, parts)

    def score_fit(self, fit: irl.Fit) -> float:
        """Return the value of the fit's policy as a fraction of the optimal value."""
        return self.scorer.value(fit.policy) / self.scorer.optimal

    def _create_other_env(self, index: int) -> Any:
        if self.setting in GRIDWORLD_SETTINGS:
            return _create_env("Gridworld", world_seed=1000 * (self.seed + 1) + index)
        if self.setting == "through the river":
            # Swap the terrain, so that this demonstrator avoids the bridge and crosses the river.
            return _create_env("TwoGoals", text_map=RIVER_MAP.replace("~", ".").replace("=", "~"))
        return _create_env("TwoGoals", performer=self.setting)

    def _simulate_episodes(
        self, env: Any, count: int, stream: int, policy: np.ndarray | None = None
    ) -> irl.Demonstrations:
        policy = irl.solve(env, env.true_reward).policy if policy is None else policy
        return irl.rollout(env, policy, episodes=count, steps=STEPS, seed=[self.seed, stream])


def create_small_problem(
    family: str, expert: str, seed: int
) -> tuple[TabularEnv, irl.Demonstrations, irl.Demonstrations]:
    """Return a benchmark environment, 26 expert episodes, and 50 episodes under permuted weights."""
    env, expert_demos = draw_problem(family, expert, 26, seed)
    weights = np.random.default_rng(seed).permutation(env.true_weights)
    other_env = TabularEnv(env.mdp, env.mdp.reward(weights))
    other_env.terrain = env.terrain
    steps = 100 if env.mdp.terminal.any() else 20
    return (
        env,
        expert_demos,
        irl.rollout(
            other_env, create_expert_policy(other_env, expert), episodes=50, steps=steps, seed=[seed, 1]
        ),
    )


def _create_env(name: str, **options: Any) -> Any:
    return gym.make(f"irl_envs:{name}-v0", **options).unwrapped
