"""Train tabular Q-learning on a learned reward, with and without shaping, for docs/results.md."""

import random

import gymnasium as gym
import numpy as np
from study import Study, print_means

import irl_agents as irl
from irl_envs import LearnedReward, from_gymnasium

DISCOUNT = 0.99
MAX_EPISODE_STEPS = 200
# The numbers of demonstrations and of training episodes.
EPISODE_COUNTS = {"CliffWalking": (10, 300), "Taxi": (100, 500), "FrozenLake": (50, 1000)}


def run_q_learning(env: gym.Env, discount: float, seed: int, episodes: int) -> np.ndarray:
    """Return the greedy policy of epsilon-greedy Q-learning, with step size 0.5 and epsilon 0.1."""
    rng = random.Random(seed)
    action_values = np.zeros(
        (gym.spaces.flatdim(env.observation_space), gym.spaces.flatdim(env.action_space))
    )
    for _ in range(episodes):
        state, _ = env.reset(seed=rng.randrange(2**31))
        is_over = False
        while not is_over:
            row = action_values[state]
            candidates = np.arange(row.size) if rng.random() < 0.1 else np.flatnonzero(row == row.max())
            action = rng.choice(candidates.tolist())
            state, reward, terminated, truncated, _ = env.step(action)
            next_value = 0 if terminated else action_values[state].max()
            row[action] += 0.5 * (float(reward) + discount * next_value - row[action])
            is_over = terminated or truncated
    return action_values.argmax(axis=1)


def score_shaping(seed: int, environment: str) -> dict[str, float]:
    """Return the mean true returns of the two trained policies and of the optimal one."""
    demonstration_count, training_count = EPISODE_COUNTS[environment]
    env = gym.make(environment, max_episode_steps=MAX_EPISODE_STEPS)
    model = from_gymnasium(env, discount=DISCOUNT)
    policies = {"optimal": irl.solve(model, model.true_reward).policy}
    demos = irl.collect(model, policies["optimal"], episodes=demonstration_count, seed=seed)
    fit = irl.max_causal_entropy(model, demos)
    for name, shaping in [("unshaped", False), ("default", None)]:
        learned = LearnedReward(env, model, fit, shaping=shaping)
        policies[name] = run_q_learning(learned, DISCOUNT, seed, training_count)
    return {
        name: irl.real_returns(model, policy, episodes=50, seed=seed + 1).mean()
        for name, policy in policies.items()
    }


def main() -> None:
    study = Study("shaping", __doc__, seeds=5)
    environments = list(EPISODE_COUNTS)[: 1 if study.quick else None]
    table = study.run_grid("returns", score_shaping, environment=environments)
    print_means("True return", table, ["environment"], dict.fromkeys(["unshaped", "default", "optimal"], 2))
    study.print_summary()


if __name__ == "__main__":
    main()
