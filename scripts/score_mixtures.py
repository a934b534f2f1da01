"""Measure how well mixture components and switching rewards are recovered from simulated episodes."""

import operator
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from study import Study, print_means

import irl_agents as irl
from irl_agents.data.demonstrations import NO_ACTION
from irl_agents.likelihood.hmm import find_viterbi_path
from irl_envs import TabularMDP

EPISODES_PER_COMPONENT = 20
EPISODES_PER_DEMONSTRATOR = 4
STEPS = 100
PERSISTENCE = 0.95  # the probability that a step does not resample the active reward
LARGE_SEEDS = (10_000, 10_001)  # only two, because each run takes minutes
ENVIRONMENTS = {
    "kinds": ["random", "two goals", "gridworld, one goal", "gridworld, named"],
    "unnamed": ["gridworld", "gridworld, soft"],
}
TWO_GOALS_WEIGHTS = (
    {"goal A": 1, "river": -0.5},
    {"goal B": 1, "river": -0.5},
    {"goal A": 1, "bridge": -2},
    {"start": 1},
    {"river": 1},
)


def create_random_problem(rng: np.random.Generator, components: int) -> tuple[TabularMDP, list[np.ndarray]]:
    """Return a random model, and a soft-optimal policy for each component."""
    transitions = rng.dirichlet(np.full(30, 0.1), (30, 3))
    features = rng.normal(size=(30, 3, 5))
    mdp = TabularMDP(transitions, discount=0.9, features=features)
    return mdp, [
        irl.soft_solve(mdp, mdp.reward(weights)).policy for weights in rng.normal(size=(components, 5))
    ]


def create_two_goals_problem(components: int) -> tuple[TabularMDP, list[np.ndarray]]:
    """Return the model with one feature per macrocell, and an optimal policy for each component."""
    mdp, terrain_mdp = (
        irl.as_mdp(gym.make("irl_envs:TwoGoals-v0", size=32, features=features))
        for features in ("macrocells", "terrain")
    )
    weights = [
        [named_weights.get(feature, 0) for feature in terrain_mdp.feature_names]
        for named_weights in TWO_GOALS_WEIGHTS[:components]
    ]
    return mdp, [irl.solve(terrain_mdp, terrain_mdp.reward(row)).policy for row in weights]


def create_gridworld_problem(
    setting: str, rng: np.random.Generator, components: int
) -> tuple[TabularMDP, list[np.ndarray]]:
    """Return the model and each component's policy, for a single goal or a random reward with several."""
    envs: list[Any] = [
        gym.make("irl_envs:Gridworld-v0", size=32, cell_size=4, world_seed=int(seed)).unwrapped
        for seed in rng.integers(2**31, size=components)
    ]
    mdp = envs[0].mdp
    rewards = [env.true_reward for env in envs]
    if "one goal" in setting:
        rewards = [mdp.reward(weights) for weights in rng.permutation(np.eye(mdp.n_features))[:components]]
    if "soft" in setting:
        return mdp, [irl.soft_solve(mdp, reward / reward.max()).policy for reward in rewards]
    return mdp, [irl.solve(mdp, reward).policy for reward in rewards]


def score_mixture(seed: int, environment: str, components: int) -> dict[str, Any]:
    rng = np.random.default_rng([seed, components])
    if environment == "random":
        mdp, policies = create_random_problem(rng, components)
    elif environment == "two goals":
        mdp, policies = create_two_goals_problem(components)
    else:
        mdp, policies = create_gridworld_problem(environment, rng, components)
    parts = [
        irl.rollout(mdp, policy, episodes=EPISODES_PER_COMPONENT, steps=STEPS, seed=rng)
        for policy in policies
    ]
    demos = reduce(operator.add, parts)
    if "named" in environment:
        names = [f"performer {index // EPISODES_PER_DEMONSTRATOR}" for index in range(len(demos))]
        demos = replace(demos, performers=np.array(names, object))
    fit = irl.reward_mixture(mdp, demos, workers=1)
    true_labels = np.arange(components).repeat(EPISODES_PER_COMPONENT)
    return {
        "found": len(fit.components),
        "correct n": float(len(fit.components) == components),
        "Rand index": adjusted_rand_score(true_labels, fit.memberships.argmax(axis=1)),
        "true policies": adjusted_rand_score(true_labels, classify_episodes(demos, policies)),
    }


def classify_episodes(demos: irl.Demonstrations, policies: list[np.ndarray]) -> np.ndarray:
    """Return the index of each episode's most likely policy, an oracle baseline for the clustering."""
    action_mask = demos.actions != NO_ACTION
    states = demos.states[action_mask]
    actions = demos.actions[action_mask]
    probabilities = [
        policy[states, actions] if policy.ndim == 2 else policy[states] == actions for policy in policies
    ]
    return np.argmax(
        [
            np.bincount(demos.episode_indices[action_mask], np.log(step_probabilities + 1e-12))
            for step_probabilities in probabilities
        ],
        axis=0,
    )


def score_segmentation(seed: int, components: int) -> dict[str, Any]:
    from scipy.optimize import linear_sum_assignment

    rng = np.random.default_rng([seed, components])
    episodes = 50
    mdp, policies = create_random_problem(rng, components)
    switching_matrix = PERSISTENCE * np.eye(components) + (1 - PERSISTENCE) / components
    transitions = mdp.transitions.toarray().reshape(*mdp.allowed.shape, -1)
    policy = np.array(policies)

    def sample_rows(probabilities: np.ndarray) -> np.ndarray:
        return (probabilities.cumsum(axis=1)[:, :-1] < rng.random((episodes, 1))).sum(axis=1)

    states, actions, true_labels = np.zeros((3, STEPS + 1, episodes), int)
    true_labels[0] = rng.integers(components, size=episodes)
    for step in range(STEPS):
        actions[step] = sample_rows(policy[true_labels[step], states[step]])
        states[step + 1] = sample_rows(transitions[states[step], actions[step]])
        true_labels[step + 1] = sample_rows(switching_matrix[true_labels[step]])
    demos = irl.Demonstrations.from_arrays(list(states.T), list(actions[:-1].T))
    states, actions, true_labels = (array[:-1].T.ravel() for array in (states, actions, true_labels))
    probabilities = policy[:, states, actions].T.copy()
    # Index -1 marks the first step of an episode, which uses the initial distribution.
    matrix_indices = np.where(np.arange(true_labels.size) % STEPS, 0, -1)
    initial = np.full(components, 1 / components)
    oracle_labels = find_viterbi_path(probabilities, matrix_indices, initial, switching_matrix[None])
    oracle_accuracy = (oracle_labels == true_labels).mean()
    fitted_labels = irl.switching_rewards(mdp, demos, components, workers=1).segmentation
    confusion_matrix = np.zeros((components, components))
    np.add.at(confusion_matrix, (true_labels, fitted_labels), 100 / true_labels.size)
    fitted_accuracy = confusion_matrix[linear_sum_assignment(confusion_matrix, maximize=True)].sum()
    return {
        "fitted": fitted_accuracy,
        "true parameters": 100 * oracle_accuracy,
        "accuracy loss": 100 * oracle_accuracy - fitted_accuracy,
    }


def score_large_population(seed: int, others: str, size: int, episodes: int) -> dict[str, Any]:
    """Time pooling and the mixture, relative to a single-reward fit, on 50% expert episodes."""
    envs: list[Any] = [
        gym.make("irl_envs:Gridworld-v0", size=size, cell_size=size // 8, world_seed=env_seed).unwrapped
        for env_seed in (2 * seed, 2 * seed + 1)
    ]
    env = envs[0]
    expert, other_policy = (irl.solve(expert_env, expert_env.true_reward).policy for expert_env in envs)
    simulate = partial(irl.rollout, env, steps=500)
    expert_count = episodes // 2
    other_policy = irl.uniform_policy(env.mdp) if others == "random walks" else other_policy
    labeled = simulate(expert, episodes=1, seed=0)
    unlabeled = simulate(expert, episodes=expert_count, seed=1) + simulate(
        other_policy, episodes=expert_count, seed=2
    )
    irl.max_causal_entropy(env, labeled, max_iterations=2)  # compiles the kernels
    _, baseline_seconds = time_fit(irl.max_causal_entropy, env, unlabeled)
    pooled, pooling_seconds = time_fit(irl.max_causal_entropy, env, labeled, unlabeled)
    mixture, mixture_seconds = time_fit(irl.reward_mixture, env, unlabeled)
    return {
        "plain fit, s": baseline_seconds,
        "pooling, s": pooling_seconds,
        "pooling, times a plain fit": pooling_seconds / baseline_seconds,
        "experts pooled": pooled.unlabeled_weights[:expert_count].sum(),
        "others pooled": pooled.unlabeled_weights[expert_count:].sum(),
        "mixture, s": mixture_seconds,
        "mixture, times a plain fit": mixture_seconds / baseline_seconds,
        "found": len(mixture.components),
        "Rand index": adjusted_rand_score(
            np.arange(episodes) < expert_count, mixture.memberships.argmax(axis=1)
        ),
    }


def time_fit(learner: Callable[..., irl.Fit], *arguments: Any) -> tuple[Any, float]:
    start_time = time.process_time()
    fit = learner(*arguments)
    return fit, time.process_time() - start_time


def main() -> None:
    study = Study("mixtures", __doc__, seeds=20, parts=["segmentation", *ENVIRONMENTS, "large"])
    if "segmentation" in study.parts:
        table = study.run_grid("segmentation", score_segmentation, components=[2] if study.quick else [2, 3])
        columns = {"fitted": 1, "true parameters": 1, "accuracy loss": 1}
        print_means("Decisions assigned to the correct reward, in percent", table, ["components"], columns)
    for part in ENVIRONMENTS:
        if part not in study.parts:
            continue
        environments = ["random"] if study.quick else ENVIRONMENTS[part]
        component_counts = [1, 3] if study.quick else [1, 2, 3, 4, 5]
        table = study.run_grid(part, score_mixture, environment=environments, components=component_counts)
        for by in (["environment", "components"], ["environment"]):
            print_means(
                "Recovery of mixture components",
                table,
                by,
                {"correct n": 2, "Rand index": 3, "true policies": 3},
            )
    if "large" in study.parts:
        size = 16 if study.quick else 256
        episodes = 20 if study.quick else 800
        rows = [
            {"seed": seed, "others": others} | score_large_population(seed, others, size, episodes)
            for seed in LARGE_SEEDS[: 1 if study.quick else None]
            for others in ("random walks", "another reward")
        ]
        print(f"\n{episodes} episodes on {size} x {size}\n")
        print(pd.DataFrame(rows).round(2).to_string(index=False))
    study.print_summary()


if __name__ == "__main__":
    main()
