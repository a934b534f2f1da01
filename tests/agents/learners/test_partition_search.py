from functools import reduce
from operator import add

import gymnasium as gym
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp
from sklearn.metrics import adjusted_rand_score

import irl_agents as irl
from irl_agents.learners.mixture.initialization import grow_clusters
from irl_agents.learners.mixture.partition import ClusterScorer, sum_scores
from irl_agents.learners.mixture.split_merge import merge_clusters, refine_partition
from irl_agents.models.tabular import get_choice_model
from irl_envs import TabularMDP


def create_model(rng, feature_count=5, discount=0.8):
    transitions = rng.dirichlet(np.full(20, 0.2), (20, 3))
    return TabularMDP(transitions, discount=discount, features=rng.normal(size=(20, 3, feature_count)))


def create_scorer(mdp, demos):
    likelihood = get_choice_model(mdp).create_likelihood(demos)
    return ClusterScorer(
        likelihood, np.ones(demos.states.size), demos.episode_indices, np.zeros(len(demos), bool), 1.0
    )


def simulate_population(component_count, episodes=8, **model_options):
    """Return the scorer for soft-optimal episodes of each component, on a random model."""
    rng = np.random.default_rng(component_count)
    mdp = create_model(rng, **model_options)
    weights = 1.5 * rng.normal(size=(component_count, mdp.n_features))
    policies = [irl.soft_solve(mdp, mdp.reward(component_weights)).policy for component_weights in weights]
    demos = reduce(
        add, (irl.rollout(mdp, policy, episodes=episodes, steps=40, seed=rng) for policy in policies)
    )
    return create_scorer(mdp, demos)


def list_members(clusters):
    return sorted(np.flatnonzero(cluster.member_mask).tolist() for cluster in clusters)


def create_gridworld(seed):
    return gym.make("irl_envs:Gridworld-v0", size=32, cell_size=4, world_seed=int(seed)).unwrapped


@pytest.mark.parametrize("component_count", [1, 2, 4])
@pytest.mark.parametrize("initialization", ["greedy", "one cluster", "singletons"])
def test_refine_partition_recovers_components_from_any_initialization(component_count, initialization):
    scorer = simulate_population(component_count)
    units = np.arange(8 * component_count)
    if initialization == "greedy":
        clusters = list(grow_clusters(scorer))
    else:
        masks = [units >= 0] if initialization == "one cluster" else [units == unit for unit in units]
        clusters = [scorer.fit_cluster(mask, scorer.initial) for mask in masks]
    refined = refine_partition(scorer, clusters)
    assert list_members(refined) == units.reshape(component_count, 8).tolist()
    assert sum_scores(refined) >= sum_scores(clusters)


def test_cluster_score_is_the_evidence_plus_the_partition_prior():
    scorer = simulate_population(1, episodes=4, feature_count=1, discount=0)
    likelihood = scorer.initial.solution.likelihood
    z_scores = np.linspace(-6, 6, 801)
    counts = likelihood.choice_sets.count_choices()
    values = [
        counts @ likelihood.solve(z / scorer.initial.prior.precisions**0.5).log_probabilities
        for z in z_scores
    ]
    expected = logsumexp(values + log_softmax(-(z_scores**2) / 2)) + np.log(6)
    assert scorer.fit_cluster(np.ones(4, bool), scorer.initial).score == pytest.approx(expected, abs=0.3)


def test_cluster_score_with_more_features_than_options_matches_the_dense_formula():
    scorer = simulate_population(1, feature_count=70, discount=0)
    cluster = scorer.fit_cluster(np.ones(8, bool), scorer.initial)
    estimate = cluster.estimate
    scales = estimate.prior.precisions**-0.5
    hessian = estimate.evaluation.compute_curvature().exact * np.outer(scales, scales)
    expected = estimate.point.value - np.linalg.slogdet(np.eye(70) + hessian)[1] / 2
    assert cluster.score - scorer.compute_log_prior(cluster.member_mask) == pytest.approx(expected)


def test_grow_clusters_skips_uniformly_random_units():
    mdp = create_model(np.random.default_rng(1))
    policies = irl.uniform_policy(mdp), irl.soft_solve(mdp, mdp.reward(np.full(5, 2))).policy
    random_demos, expert_demos = (
        irl.rollout(mdp, policy, episodes=6, steps=300, seed=0) for policy in policies
    )
    demos = random_demos + expert_demos
    assert list_members(grow_clusters(create_scorer(mdp, demos))) == [list(range(6, 12))]


def test_merge_clusters_joins_the_parts_of_each_component():
    scorer = simulate_population(2)
    units = np.arange(16)
    parts = [scorer.fit_cluster(units // 4 == part, scorer.initial) for part in range(4)]
    assert list_members(merge_clusters(scorer, parts)) == units.reshape(2, 8).tolist()


def test_reward_mixture_finds_soft_optimal_components_with_several_goals():
    rng = np.random.default_rng([0, 3])
    environments = [create_gridworld(seed) for seed in rng.integers(2**31, size=3)]
    mdp = environments[0].mdp
    policies = [irl.soft_solve(mdp, env.true_reward / env.true_reward.max()).policy for env in environments]
    demos = reduce(add, (irl.rollout(mdp, policy, episodes=20, steps=100, seed=rng) for policy in policies))
    memberships = irl.reward_mixture(mdp, demos).memberships
    assert memberships.shape[1] == 3
    assert adjusted_rand_score(np.arange(3).repeat(20), memberships.argmax(axis=1)) > 0.8


def test_expert_with_several_goals_forms_one_cluster_among_random_walks():
    env = create_gridworld(14)
    expert_demos = irl.rollout(env, irl.solve(env, env.true_reward).policy, episodes=41, steps=200, seed=1)
    population = expert_demos[1:] + irl.rollout(env, irl.uniform_policy(env), episodes=60, steps=200, seed=1)
    assert irl.reward_mixture(env, population).memberships.argmax(axis=1).tolist() == [1] * 40 + [0] * 60
    pooled = irl.max_causal_entropy(env, expert_demos[:1], population).unlabeled_weights
    assert pooled[:40].sum() >= 36
    assert not pooled[40:].any()
