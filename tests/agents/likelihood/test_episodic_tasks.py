"""Given demonstrations of an episodic task, the fitted policy and reward also complete the task."""

import numpy as np
import pandas as pd
import pytest
from families import draw_problem

import irl_agents as irl
from irl_envs import TabularMDP


def compute_normalized_returns(env, demos):
    """Return the normalized returns of the fit's policy and of its reward's optimal policy."""
    fit = irl.max_causal_entropy(env, demos)
    scorer = irl.Yardstick(env, env.true_reward)
    return [scorer.share(scorer.value(policy)) for policy in (fit.policy, irl.solve(env, fit.reward).policy)]


@pytest.mark.parametrize(
    ("family", "seed_count", "min_return"),
    [
        ("deterministic lakes", 5, 0.99),
        ("lakes, 0.8 success", 5, 0.95),
        ("lava mazes", 5, 0.95),
        ("slippery cliff", 1, 0.99),
    ],
)
def test_policy_and_reward_both_complete_task(family, seed_count, min_return):
    problems = (draw_problem(family, "optimal", 10, seed) for seed in range(seed_count))
    normalized_returns = [compute_normalized_returns(env, demos) for env, demos in problems]
    assert np.mean(normalized_returns, axis=0).min() >= min_return


def test_unreached_goal_is_inferred_from_paths():
    env, demos = draw_problem("slippery lakes", "optimal", 10, seed=71)
    assert 63 not in demos.states
    assert min(compute_normalized_returns(env, demos)) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_successful_epsilon_greedy_episodes_do_not_make_hazards_attractive(seed):
    env, demos = draw_problem("deterministic lakes", "epsilon-greedy", 100, seed)
    success_mask = demos.states[demos.last_rows] == 63
    assert min(compute_normalized_returns(env, demos[success_mask][:5])) > 0.5


@pytest.mark.parametrize("discount", [0.95, 1])
def test_policy_imitates_demonstrators_that_delay_termination_for_entropy_bonus(discount):
    """The model has four fully connected states, and a fifth that leads to the terminal state."""
    transitions = np.eye(6)[[[0, 1, 2, 3, 4]] * 4 + [[5] * 5] * 2]
    allowed = np.ones((6, 5))
    allowed[4, 1:] = 0
    mdp = TabularMDP(transitions, discount=discount, terminal=np.arange(6) == 5, allowed=allowed)
    soft_policy = irl.soft_solve(mdp, [-1.2, -1.4, -1.5, -1.7, -2, 0]).policy
    fit = irl.max_causal_entropy(
        mdp, irl.rollout(mdp, soft_policy, episodes=200, steps=300, initial=0, seed=0)
    )
    assert irl.solve(mdp, fit.reward).policy[0] == 4
    assert fit.policy[:4].tolist() == [0] * 4


@pytest.mark.parametrize("family", ["deterministic lakes", "lakes, 0.8 success", "slippery lakes"])
@pytest.mark.parametrize("seed", range(3))
def test_one_weight_per_state_converges_at_discount_1(family, seed):
    env, demos = draw_problem(family, "optimal", 10, seed)
    mdp = env.mdp
    undiscounted = TabularMDP(mdp.transitions, discount=1, terminal=mdp.terminal, initial=mdp.initial)
    assert irl.max_causal_entropy(undiscounted, demos).converged


@pytest.mark.parametrize("start", [None, np.full(5, -5.0)])
def test_undiscounted_fit_converges_despite_unreachable_states(start):
    transitions = np.eye(5)[[[0, 1, 0], [0, 4, 1], [2, 3, 2], [2, 4, 3], [4, 4, 4]]]
    mdp = TabularMDP(transitions, discount=1, terminal=np.arange(5) == 4, initial=np.eye(5)[0])
    demos = irl.Demonstrations.from_arrays([[0, 1, 4], [0, 0, 1, 4]], [[1, 1], [0, 1, 1]], terminated=True)
    assert irl.max_causal_entropy(mdp, demos, start=start).converged


def test_dead_end_is_named_in_error_at_discount_1():
    mdp = TabularMDP(np.eye(3)[[[1, 2], [1, 1], [2, 2]]], discount=1, terminal=[0, 0, 1])
    with pytest.raises(ValueError, match="state 1: no policy can end the episode"):
        irl.max_causal_entropy(mdp, irl.Demonstrations.from_arrays([[0, 2]], [[1]], terminated=True))
    table = pd.DataFrame({"task": "a", "episode": 0, "step": [0, 1], "state": [0, 2], "action": ["1", None]})
    with pytest.raises(ValueError, match="1: no policy can end the episode"):
        irl.max_causal_entropy(irl.Tasks({"a": mdp}), irl.Demonstrations.from_dataframe(table))


def test_epsilon_greedy_episodes_on_slippery_lake_do_not_cause_early_termination():
    normalized_returns = []
    for seed in (3, 10, 12, 14, 18):  # maps on which some episode reaches the goal
        env, demos = draw_problem("slippery lakes", "epsilon-greedy", 10, seed)
        scorer = irl.Yardstick(env, env.true_reward)
        normalized_returns.append(scorer.share(scorer.value(irl.max_causal_entropy(env, demos).policy)))
    assert np.mean(normalized_returns) > 0.5
