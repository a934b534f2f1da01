"""On the benchmark suite, learners outperform the uniform policy and are invariant to reparametrization."""

from dataclasses import replace

import numpy as np
import pytest
from families import EXPERTS, FAMILIES, draw_problem
from hypothesis import given, settings, strategies

import irl_agents as irl
from irl_agents.evaluation.registry import LEARNERS
from irl_envs import TabularMDP

parametrize_learner = pytest.mark.parametrize("learner", LEARNERS)
FAST_FAMILIES = [family for family in FAMILIES if family != "Taxi"]
# No two actions tie in these families, so the optimal policy is unique.
TIE_FREE_FAMILIES = [
    family for family in FAMILIES if family.startswith(("dense", "skewed", "per action", "costs"))
]


def create_problem_strategy(families, experts=EXPERTS):
    return strategies.tuples(
        strategies.sampled_from(families),
        strategies.sampled_from(experts),
        strategies.sampled_from([2, 20]),
        strategies.integers(0, 999),
    )


def compute_normalized_return(learner, env, mdp, demos, states=slice(None), actions=slice(None)):
    """Fit ``learner`` on ``mdp``, whose states and actions are those of ``env`` at the given indices."""
    true_reward = np.reshape(env.true_reward, (mdp.n_states, -1))[states][:, actions]
    scorer = irl.Yardstick(mdp, np.broadcast_to(true_reward, mdp.allowed.shape).copy())
    unlabeled = {"unlabeled": demos} if learner == "ssirl" else {}
    fit = getattr(irl, learner)(mdp, demos, **unlabeled)
    return scorer.share(scorer.value(fit.policy))


@parametrize_learner
@pytest.mark.parametrize("family", FAST_FAMILIES)
def test_learner_outperforms_uniform_policy_given_optimal_expert(learner, family):
    env, demos = draw_problem(family, "optimal", 10, seed=3)
    min_return = 0.85 if learner == "max_causal_entropy" else 0
    assert compute_normalized_return(learner, env, env.mdp, demos) > min_return


@parametrize_learner
@settings(max_examples=4)
@given(problem=create_problem_strategy(TIE_FREE_FAMILIES))
def test_return_is_invariant_to_feature_scales_offsets_and_masked_entries(learner, problem):
    env, demos = draw_problem(*problem)
    rng = np.random.default_rng(problem[-1])
    mdp = env.mdp
    feature_count = env.mdp.n_features
    features = mdp.features * rng.choice([-1, 1], feature_count) * 10 ** rng.uniform(-4, 4, feature_count)
    if not mdp.terminal.any():  # otherwise an offset is a step cost
        features += 100 * rng.normal(size=feature_count) * features.std(axis=tuple(range(features.ndim - 1)))
    if features.ndim == 3:
        features[~mdp.valid_pair_mask] = 999
    expected = compute_normalized_return(learner, env, mdp, demos)
    assert compute_normalized_return(learner, env, mdp.replace(features=features), demos) == pytest.approx(
        expected, abs=0.01
    )


@parametrize_learner
@settings(max_examples=4)
@given(problem=create_problem_strategy(TIE_FREE_FAMILIES))
def test_return_is_invariant_to_state_and_action_order(learner, problem):
    env, demos = draw_problem(*problem)
    rng = np.random.default_rng(problem[-1])
    mdp = env.mdp
    states = rng.permutation(mdp.n_states)
    actions = rng.permutation(4)
    if learner == "behavior_cloning":  # it breaks ties between counts by action index
        actions.sort()
    permuted_mdp = TabularMDP(
        mdp.transitions[(states[:, None] * 4 + actions).ravel()][:, states],
        discount=mdp.discount,
        features=mdp.features[states][:, actions] if mdp.features.ndim == 3 else mdp.features[states],
        initial=mdp.initial[states],
        terminal=mdp.terminal[states],
        allowed=mdp.allowed[states][:, actions],
    )
    permuted_demos = replace(
        demos, states=states.argsort()[demos.states], actions=np.append(actions.argsort(), -1)[demos.actions]
    )
    reward_columns = actions if env.true_reward.ndim == 2 else slice(None)
    expected = compute_normalized_return(learner, env, mdp, demos)
    assert compute_normalized_return(
        learner, env, permuted_mdp, permuted_demos, states, reward_columns
    ) == pytest.approx(expected, abs=0.01)


def test_scirl_learns_from_expert_too_noisy_for_positive_margin():
    env, demos = draw_problem("dense, episodic", "soft", 2, 439)
    assert np.abs(irl.scirl(env, demos).weights).max() > 1e-3
    assert compute_normalized_return("scirl", env, env.mdp, demos) > 0.9
