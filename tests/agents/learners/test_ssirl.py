from dataclasses import replace

import numpy as np
import pytest

import irl_agents as irl
from irl_agents.learners.convex_projection import ConvexHullProjection
from irl_agents.learners.transductive_svm import fit_transductive_svm


def simulate_episodes(scorer, count, seed, policy=None):
    policy = scorer.expert if policy is None else policy
    return irl.rollout(scorer.mdp, policy, episodes=count, steps=100, seed=seed)


def simulate_random_walks(scorer, count, seed):
    return simulate_episodes(scorer, count, seed, irl.uniform_policy(scorer.mdp))


def test_ssirl_without_unlabeled_episodes_equals_max_margin(two_goals_scorer):
    mdp = two_goals_scorer.mdp
    demos = simulate_episodes(two_goals_scorer, 1, 0)
    assert irl.ssirl(mdp, demos, None).history == irl.max_margin(mdp, demos).history


@pytest.mark.parametrize("cost", [None, 0.01, 100])
def test_supervised_svm_normal_matches_max_margin_direction(cost):
    target, *points = np.random.default_rng(1).normal(size=(6, 8))
    hull = ConvexHullProjection(target)
    for point in points:
        hull.add_point(point)
    labeled = np.array([target, *points])
    labels = np.array([1, -1, -1, -1, -1, -1])
    normal, _ = fit_transductive_svm(
        labeled, labels, np.empty((0, 8)), cost=cost, unlabeled_cost=0, positive_fraction=None
    )
    assert normal / np.linalg.norm(normal) == pytest.approx(hull.residual / hull.margin, abs=0.01)


def test_label_swapping_moves_hyperplane_between_clusters():
    rng = np.random.default_rng(0)
    x_values = np.tile(np.linspace(-2, 2, 20), 2)
    unlabeled = np.column_stack([x_values, np.repeat([1, -1], 20) + rng.normal(0, 0.03, 40)])
    labeled = np.array([[0.6, 1], [-0.6, -1]])
    labels = np.array([1, -1])
    assert (np.sign(unlabeled @ labeled[0]) != np.repeat([1, -1], 20)).any(), (
        "the initial labels must need a swap"
    )
    normal, pseudo_labels = fit_transductive_svm(
        labeled, labels, unlabeled, cost=10, unlabeled_cost=1, positive_fraction=0.5
    )
    assert pseudo_labels.tolist() == [1] * 20 + [-1] * 20
    assert abs(normal[0]) < 0.1 * normal[1]


def test_ssirl_accepts_states_only_and_episodes_flagged_as_unlabeled(two_goals_scorer):
    mdp = two_goals_scorer.mdp
    demos = simulate_episodes(two_goals_scorer, 1, 0)
    unlabeled = simulate_episodes(two_goals_scorer, 5, 1) + simulate_random_walks(two_goals_scorer, 5, 2)
    expected = irl.ssirl(mdp, demos, unlabeled)
    assert expected.history != irl.max_margin(mdp, demos).history
    states_only = [
        irl.Demonstrations.from_arrays(np.split(episodes.states, episodes.offsets[1:-1]))
        for episodes in (demos, unlabeled)
    ]
    assert irl.ssirl(mdp, *states_only).history == expected.history
    combined = demos + replace(unlabeled, labelled=np.zeros(len(unlabeled), bool))
    assert irl.ssirl(mdp, combined).history == expected.history


def test_by_performer_averages_episodes_into_one_point(two_goals_scorer):
    mdp = two_goals_scorer.mdp
    demos = simulate_episodes(two_goals_scorer, 1, 0)
    unlabeled = simulate_episodes(two_goals_scorer, 3, 1) + simulate_random_walks(two_goals_scorer, 3, 2)
    named_demos = replace(unlabeled, performers=np.array(list("abcdef"), object))
    original_fit = irl.ssirl(mdp, demos, named_demos, max_iterations=3)
    duplicated_fit = irl.ssirl(mdp, demos, named_demos + named_demos, by_performer=True, max_iterations=3)
    assert duplicated_fit.weights == pytest.approx(original_fit.weights, abs=1e-6)


def test_non_expert_unlabeled_episodes_do_not_reduce_converged_value(scorers):
    scorer = scorers["TwoGoals"]
    demos = irl.rollout(scorer.mdp, scorer.expert, episodes=1, steps=500, seed=0)
    fit = irl.ssirl(scorer.mdp, demos, simulate_random_walks(scorer, 50, 1))
    loss = scorer.value(irl.max_margin(scorer.mdp, demos).policy) - scorer.value(fit.policy)
    assert fit.converged
    assert len(fit.history) > 10
    assert abs(loss) <= 0.02 * scorer.optimal


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": 0}, "cost"),
        ({"positive_share": 1}, "positive_share"),
        ({"steered_iterations": None}, "max_it"),
    ],
)
def test_invalid_option_is_named_in_error(two_goals_scorer, options, message):
    with pytest.raises(ValueError, match=message):
        irl.ssirl(two_goals_scorer.mdp, simulate_episodes(two_goals_scorer, 1, 0), **options)
