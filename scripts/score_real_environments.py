"""Learn from an agent in third-party environments, and score the result in the original environment.

Requires minigrid and seals.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from study import Study, print_means

import irl_agents as irl
from irl_envs import from_gymnasium

DISCOUNT = 0.99


def choose_blackjack_action(observation: tuple[int, int, int]) -> int:
    """Return 1 to hit or 0 to stick, by the basic strategy without doubling or splitting."""
    hand, dealer, usable_ace = observation
    if usable_ace:
        return int(hand < (19 if dealer in (1, 9, 10) else 18))
    if dealer in (4, 5, 6):
        return int(hand < 12)
    return int(hand < (13 if dealer in (2, 3) else 17))


def choose_mountain_car_action(observation: np.ndarray) -> int:
    """Return the MountainCar action that accelerates in the direction of the velocity."""
    return 2 if observation[1] > 0 else 0


class Setting(NamedTuple):
    """The settings of one environment. If ``demonstrator`` is None, the model's optimal policy is used."""

    demonstrator: Callable[[Any], int] | None
    episodes: tuple[int, ...]
    test_episodes: int


SETTINGS = {
    "seals:seals/CliffWorld7x4-v0": Setting(None, (1, 3, 10), 200),
    "minigrid:MiniGrid-LavaCrossingS9N1-v0": Setting(None, (1,), 10),
    "MountainCar-v0": Setting(None, (20,), 50),
    "MountainCar-v0, rule-based": Setting(choose_mountain_car_action, (10, 30), 100),
    "Blackjack-v1, rule-based": Setting(choose_blackjack_action, (100, 300, 1000), 3000),
}


def create_problem(name: str, seed: int) -> tuple[Any, Any, float, float]:
    """Return the environment, the demonstrator, its mean return, and the uniform policy's mean return.

    ``seed`` selects Minigrid's layout, and the samples from which a model is estimated.
    """
    options: dict[str, Any] = {} if name.startswith("seals") else {"world_seed": seed}
    env = from_gymnasium(gym.make(name.partition(",")[0]), discount=DISCOUNT, **options)
    demonstrator = SETTINGS[name].demonstrator or irl.solve(env, env.true_reward).policy
    demonstrator_return = _compute_mean_return(name, seed, env, demonstrator)
    return (
        env,
        demonstrator,
        demonstrator_return,
        _compute_mean_return(name, seed, env, irl.uniform_policy(env.mdp)),
    )


def _compute_mean_return(name: str, seed: int, env: Any, agent: Any) -> float:
    return irl.real_returns(env, agent, episodes=SETTINGS[name].test_episodes, seed=2 * seed + 1).mean()


def score_environment(seed: int, environment: str) -> dict[str, Any]:
    env, demonstrator, demonstrator_return, random_return = create_problem(environment, seed)
    learned_returns = {}
    for episodes in SETTINGS[environment].episodes:
        demos = irl.collect(env, demonstrator, episodes=episodes, seed=2 * seed)
        learned_returns[episodes] = _compute_mean_return(
            environment, seed, env, irl.max_causal_entropy(env, demos)
        )
    return {"random": random_return, "demonstrator": demonstrator_return} | {
        f"from {count}": value for count, value in learned_returns.items()
    }


def main() -> None:
    study = Study("real-environments", __doc__, seeds=8)
    table = study.run_grid(
        "returns", score_environment, environment=list(SETTINGS)[: 2 if study.quick else None]
    )
    table = table.melt(
        ["seed", "environment", "random", "demonstrator"], var_name="episodes", value_name="learner"
    )
    table = table.dropna().assign(
        episodes=lambda rows: rows["episodes"].str.removeprefix("from ").astype(int)
    )
    table["normalized return"] = (table["learner"] - table["random"]) / (
        table["demonstrator"] - table["random"]
    )
    columns = dict.fromkeys(["random", "demonstrator", "learner", "normalized return"], 3)
    print_means(
        "Real returns", table.sort_values(["environment", "episodes"]), ["environment", "episodes"], columns
    )
    study.print_summary()


if __name__ == "__main__":
    main()
