import operator
from dataclasses import replace
from functools import reduce
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from random_models import compute_central_differences
from sklearn.metrics import adjusted_rand_score

import irl_agents as irl
from irl_agents.learners.mixture import em, split_merge
from irl_agents.likelihood import hmm
from irl_agents.likelihood.soft_optimal import SoftOptimalLikelihood
from irl_envs import TabularMDP

WEIGHTS = np.array([[2.0, 0, -1], [-2, 1, 0], [0, -2, 2]])
SWITCHING_MATRIX = np.array([[0.95, 0.05], [0.1, 0.9]])


def create_model(seed=0):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(8, 0.3), (8, 3))
    features = rng.normal(size=(8, 3, 3))
    return TabularMDP(transitions, discount=0.8, features=features, feature_names=["a", "b", "c"])


MDP = create_model()


def simulate_population(weights, episodes=10, steps=30, model=MDP, seed=0):
    policies = [irl.soft_solve(model, model.reward(row)).policy for row in weights]
    rng = np.random.default_rng(seed)
    parts = [irl.rollout(model, policy, episodes=episodes, steps=steps, seed=rng) for policy in policies]
    return reduce(operator.add, parts)


@pytest.fixture(scope="module")
def switching_data():
    """Return episodes with switching rewards, the true labels, and the true parameters' Viterbi path."""
    rng = np.random.default_rng(0)
    policies = [irl.soft_solve(MDP, MDP.reward(w)).policy for w in WEIGHTS[:2]]
    transitions = MDP.transitions.toarray()
    states, actions, labels = np.zeros((3, 20, 101), int)
    for episode, step in np.ndindex(20, 100):
        state = states[episode, step]
        label = labels[episode, step]
        action = actions[episode, step] = rng.choice(3, p=policies[label][state])
        states[episode, step + 1] = rng.choice(8, p=transitions[3 * state + action])
        labels[episode, step + 1] = rng.choice(2, p=SWITCHING_MATRIX[label])
    demos = irl.Demonstrations.from_arrays(list(states), list(actions[:, :-1]))
    emissions = np.column_stack([policy[states[:, :-1], actions[:, :-1]].ravel() for policy in policies])
    matrix_indices = np.where(np.arange(2000) % 100, 0, -1)
    return (
        demos,
        labels[:, :-1].ravel(),
        hmm.find_viterbi_path(emissions, matrix_indices, np.eye(2)[0], SWITCHING_MATRIX[None]),
    )


@pytest.fixture(scope="module")
def fits(switching_data):
    return {
        "mixture": irl.reward_mixture(MDP, simulate_population(WEIGHTS[:2])),
        "switching": irl.switching_rewards(MDP, switching_data[0], restarts=2),
    }


@pytest.fixture(params=["mixture", "switching"])
def fit(request, fits):
    return fits[request.param]


@pytest.fixture(params=[irl.reward_mixture, irl.switching_rewards], ids=["mixture", "switching"])
def learner(request):
    return request.param


def sort_component_weights(fit):
    return np.array(sorted((component.weights.tolist() for component in fit.components), reverse=True))


def test_hmm_matches_sum_over_all_paths():
    rng = np.random.default_rng(0)
    states = np.array([0, 1, 1, 0, 1, 0])
    indices = hmm.compute_matrix_indices(states, np.array([0, 0, 0, 0, 1, 1]))
    emissions = rng.random((6, 3))
    initial = rng.dirichlet(np.ones(3))
    matrices = rng.dirichlet(np.ones(3), (2, 3))
    paths = np.array(list(product(range(3), repeat=6)))
    transition_probabilities = np.where(
        indices < 0, initial[paths], matrices[states, np.roll(paths, 1, axis=1), paths]
    )
    joint = (transition_probabilities * emissions[np.arange(6), paths]).prod(axis=1)
    marginals = np.tensordot(joint / joint.sum(), np.eye(3)[paths], 1)

    predicted, posteriors, log_likelihood = hmm.filter_forward(emissions, indices, initial, matrices)
    sampled_paths = [hmm.sample_path(posteriors, indices, matrices, rng.random(6)) for _ in range(3000)]
    hmm.smooth_backward(indices, matrices, predicted, posteriors)
    assert log_likelihood == pytest.approx(np.log(joint.sum()))
    assert posteriors == pytest.approx(marginals)
    assert np.eye(3)[sampled_paths].mean(axis=0) == pytest.approx(marginals, abs=0.03)
    assert (
        hmm.find_viterbi_path(emissions, indices, initial, matrices).tolist()
        == paths[joint.argmax()].tolist()
    )


def test_segmentation_is_nearly_as_accurate_as_with_true_parameters(fits, switching_data):
    fit = fits["switching"]
    _, labels, oracle_labels = switching_data
    assert isinstance(fit, irl.SwitchingFit) and fit.memberships.shape == (2000, 2)
    assert (fit.segmentation == labels).mean() > (oracle_labels == labels).mean() - 0.03
    assert fit.durations == pytest.approx([18, 9], rel=0.25)
    assert sort_component_weights(fit) == pytest.approx(WEIGHTS[:2], abs=0.4)


def test_log_likelihood_matches_held_out_scores(fits, switching_data):
    for fit, demos in zip(fits.values(), (simulate_population(WEIGHTS[:2]), switching_data[0]), strict=True):
        scores = irl.held_out_scores(MDP, fit, demos, demos)
        assert scores[fit.learner]["bits"] * demos.n_decisions * np.log(2) == pytest.approx(
            fit.log_likelihood
        )
        assert scores[fit.learner]["bits"] > scores["action_counts"]["bits"] + 0.2
        assert "history_counts" in scores


@pytest.mark.parametrize("component_count", [1, 2, 3])
def test_reward_mixture_selects_true_component_count(component_count):
    demos = simulate_population(WEIGHTS[:component_count])
    fit = irl.reward_mixture(MDP, demos)
    assert fit.converged and fit.shares == pytest.approx([1 / component_count] * component_count, abs=0.01)
    assert adjusted_rand_score(np.arange(component_count).repeat(10), fit.memberships.argmax(axis=1)) == 1
    for first in range(0, len(demos), 10):
        separate_fit = irl.max_causal_entropy(MDP, demos[first : first + 10])
        assert fit.components[fit.memberships[first].argmax()].weights == pytest.approx(
            separate_fit.weights, abs=0.05
        )


def test_reward_mixture_separates_components_that_differ_only_in_path():
    mdp, terrain = (
        irl.as_mdp(gym.make("irl_envs:TwoGoals-v0", size=32, features=features))
        for features in ("macrocells", "terrain")
    )
    rng = np.random.default_rng([0, 3])
    parts = []
    for named_weights in (
        {"goal A": 1, "river": -0.5},
        {"goal B": 1, "river": -0.5},
        {"goal A": 1, "bridge": -2},
    ):
        policy = irl.solve(
            terrain, terrain.reward([named_weights.get(name, 0) for name in terrain.feature_names])
        )
        parts.append(irl.rollout(mdp, policy.policy, episodes=10, steps=100, seed=rng))
    labels = irl.reward_mixture(mdp, reduce(operator.add, parts)).memberships.argmax(axis=1)
    assert adjusted_rand_score(np.arange(3).repeat(10), labels) == 1


def test_reward_mixture_with_too_few_rewards_keeps_each_group_together():
    labels = irl.reward_mixture(MDP, simulate_population(WEIGHTS), 2, restarts=1).memberships.argmax(axis=1)
    assert np.bincount(labels).tolist() == [20, 10] and not np.ptp(labels.reshape(3, 10), axis=1).any()


def test_uniformly_random_population_is_one_component():
    demos = simulate_population(np.zeros_like(WEIGHTS[:1]), episodes=8, steps=200)
    assert len(irl.reward_mixture(MDP, demos).components) == 1


def test_expert_among_random_walks_gets_separate_component():
    random_walks = simulate_population(np.zeros_like(WEIGHTS[:1]), episodes=3, steps=300)
    fit = irl.reward_mixture(MDP, simulate_population(WEIGHTS[:1], episodes=1), unlabeled=random_walks)
    assert fit.memberships.argmax(axis=1).tolist() == [0, 1, 1, 1]


def test_labeled_episodes_are_assigned_to_first_component():
    unlabeled_demos = simulate_population(WEIGHTS[[0, 0, 1]], episodes=5)
    fit = irl.reward_mixture(
        MDP, simulate_population(WEIGHTS[1:2], episodes=2, seed=1), unlabeled=unlabeled_demos
    )
    assert fit.memberships.argmax(axis=1).tolist() == [0] * 2 + [1] * 10 + [0] * 5
    assert fit.shares == pytest.approx([1 / 3, 2 / 3], abs=0.01)
    assert fit.weights == pytest.approx(WEIGHTS[1], abs=0.6)


def test_episodes_of_one_demonstrator_share_one_reward():
    demos = simulate_population(WEIGHTS[:2], episodes=45, steps=1)
    names = np.array(["ann", "ben", "cy", "di", "ed", "flo"], object).repeat(15)
    fit = irl.reward_mixture(MDP, replace(demos, performers=names), 2)
    assert len(np.unique(fit.memberships, axis=0)) <= 6
    assert {note.partition(": ")[2] for note in fit.notes()} == {
        "45 of 90 episodes (ann, ben, cy).",
        "45 of 90 episodes (di, ed, flo).",
    }


def test_predictions_depend_only_on_earlier_rows(fit):
    demos = simulate_population(WEIGHTS[:2], episodes=1, steps=10)
    actions = demos.actions.copy()
    actions[1:10] = (actions[1:10] + 1) % 3
    original, modified = (
        fit.predict_rows(MDP, episodes)[0] for episodes in (demos, replace(demos, actions=actions))
    )
    assert original[:2] == pytest.approx(modified[:2]) and original[11:] == pytest.approx(modified[11:])
    assert np.abs(original - modified).max() > 0.1


def test_planner_calls_match_solve_count(learner, monkeypatch):
    demos = simulate_population(WEIGHTS[:2], episodes=3)
    calls = []
    original_solve = SoftOptimalLikelihood.solve

    def record_call(*arguments):
        calls.append(1)
        return original_solve(*arguments)

    monkeypatch.setattr(SoftOptimalLikelihood, "solve", record_call)
    assert learner(MDP, demos, 2, restarts=2).planner_calls == pytest.approx(len(calls), rel=0.1)


def test_saved_fit_round_trips(fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    loaded = irl.Fit.load(tmp_path / "fit.npz", MDP)
    demos = simulate_population(WEIGHTS[:1], episodes=1)
    assert loaded.summary().equals(fit.summary()) and loaded.notes() == fit.notes()
    assert loaded.tables()["memberships"].equals(fit.tables()["memberships"])
    assert loaded.beliefs(MDP, demos) == pytest.approx(fit.beliefs(MDP, demos))


def test_transfer_applies_to_every_component(fit, tmp_path):
    target_mdp = create_model(1)
    fit.transfer(target_mdp).save(tmp_path / "moved.npz")
    transferred = irl.Fit.load(tmp_path / "moved.npz", target_mdp)
    for source_component, target_component in zip(fit.components, transferred.components, strict=True):
        policy = irl.soft_solve(target_mdp, target_mdp.reward(source_component.weights)).policy
        assert target_component.soft_policy == pytest.approx(policy, abs=1e-5)
    assert transferred.simulate(target_mdp, episodes=2, steps=5, seed=0).n_decisions == 10
    assert len(transferred.notes()) == 2 and "memberships" not in transferred.tables()


def test_refit_on_simulated_episodes_recovers_parameters(fit):
    refitted = getattr(irl, fit.learner)(MDP, fit.simulate(MDP, episodes=40, steps=60, seed=0), 2, restarts=1)
    assert sort_component_weights(refitted) == pytest.approx(sort_component_weights(fit), abs=0.4)
    assert refitted.shares == pytest.approx(fit.shares, abs=0.15)


@pytest.mark.parametrize("model_type", ["tasks", "memory", "clock"])
def test_learner_fits_tasks_memory_and_clock_models(learner, model_type):
    demos = simulate_population(WEIGHTS[:2], episodes=6, steps=20)
    if model_type == "tasks":
        model = irl.Tasks({"here": MDP, "there": create_model(1)})
        demos += simulate_population(WEIGHTS[:2], episodes=6, steps=20, model=create_model(1))
        demos = replace(demos, tasks=np.array(["here", "there"], object).repeat(12))
    else:
        model = irl.with_memory(MDP) if model_type == "memory" else irl.with_clock(MDP, horizon=20)
    fit = learner(model, demos, 2, restarts=1)
    assert sort_component_weights(fit)[:, :3] == pytest.approx(WEIGHTS[:2], abs=0.9)
    simulated = fit.simulate(model, episodes=6, steps=20, seed=0)
    scores = irl.held_out_scores(model, fit, demos, simulated)
    assert simulated.states.max() < 8 and scores[fit.learner]["bits"] > scores["action_counts"]["bits"]


def test_result_is_independent_of_worker_count(monkeypatch):
    import joblib

    monkeypatch.setattr(em, "MIN_PARALLEL_WORK", 0)
    demos = simulate_population(WEIGHTS[:2], episodes=3)
    serial = irl.switching_rewards(MDP, demos, restarts=2, workers=1)
    with joblib.parallel_config(backend="multiprocessing"):  # starts quickly on platforms that fork
        parallel = irl.switching_rewards(MDP, demos, restarts=2, workers=2)
    assert np.array_equal(serial.memberships, parallel.memberships)


def test_certain_membership_leaves_standard_errors_unchanged():
    parts = [
        simulate_population([weights], 20, 40, seed=seed) for seed, weights in enumerate(WEIGHTS[:2] / 2)
    ]
    fit = irl.reward_mixture(MDP, parts[0] + parts[1], 2)
    expected = [irl.max_causal_entropy(MDP, part).standard_errors for part in parts]
    assert np.mean([component.standard_errors for component in fit.components]) == pytest.approx(
        np.mean(expected), rel=0.05
    )


def test_errors_with_uncertain_membership_match_marginal_likelihood():
    """The reference inverts a numerical Hessian of the likelihood, summed over the components."""
    demos = simulate_population(WEIGHTS[:2] / 3, episodes=400, steps=3)
    fit = irl.reward_mixture(MDP, demos, 2, restarts=1, workers=1)
    decision_mask = demos.actions >= 0

    def compute_log_likelihood(offset):
        joint = []
        for component, mixing_weight, change in zip(
            fit.components, fit.shares, offset.reshape(2, 3), strict=True
        ):
            policy = irl.soft_solve(MDP, MDP.reward(component.weights + change)).policy
            log_probabilities = np.log(policy[demos.states[decision_mask], demos.actions[decision_mask]])
            joint.append(
                np.log(mixing_weight) + np.bincount(demos.episode_indices[decision_mask], log_probabilities)
            )
        return np.logaddexp(*joint).sum()

    hessian = compute_central_differences(
        lambda first: compute_central_differences(
            lambda second: compute_log_likelihood(first + second), 6, 1e-3
        ),
        6,
        1e-3,
    )
    errors = np.concatenate([component.standard_errors for component in fit.components])
    assert errors == pytest.approx(np.linalg.inv(-hessian).diagonal() ** 0.5, rel=0.1)


def test_redundant_rewards_keep_fit_finite_and_likelihood_high(learner):
    demos = simulate_population(WEIGHTS[:1], episodes=6)
    fit = learner(MDP, demos, 4, restarts=1)
    single_reward_fit = irl.max_causal_entropy(MDP, demos)
    assert np.isfinite(fit.summary()["weight"]).all() and not fit.summary()["standard_error"].isna().any()
    assert fit.memberships.sum(axis=1) == pytest.approx(1)
    assert fit.log_likelihood > single_reward_fit.log_likelihood - 2


def test_notes_report_reward_that_is_never_active():
    fit = irl.switching_rewards(MDP, simulate_population(WEIGHTS[:1], episodes=4), 6, restarts=1)
    assert fit.notes()[-1] == "Reward 5: 0% of decisions, and never on the Viterbi path."


def test_component_emptied_by_em_is_dropped(monkeypatch):
    monkeypatch.setattr(
        "irl_agents.learners.mixture.learner.search_partitions",
        lambda scorer, count: split_merge.search_partitions(scorer, 3),
    )
    fit = irl.reward_mixture(MDP, simulate_population(3 * WEIGHTS[:2], episodes=8, steps=5))
    assert len(fit.components) == len(set(fit.memberships.argmax(axis=1))) == 2


def test_notes_report_empty_component():
    fit = irl.reward_mixture(MDP, simulate_population(3 * WEIGHTS[:2], episodes=3, steps=60), 5, restarts=1)
    assert fit.notes()[-1] == "Reward 4: 0 of 6 episodes, so it is not needed."
    assert fit.components[-1].standard_errors == pytest.approx(fit.components[-1].l2 ** -0.5, rel=0.05)


@pytest.mark.parametrize(
    ("fit_function", "steps", "n", "message"),
    [
        (irl.reward_mixture, 5, 3, "n=3 exceeds the number of episodes, 2"),
        (irl.reward_mixture, 5, "many", "auto"),
        (irl.reward_mixture, 5, 0, "n must be"),
        (irl.switching_rewards, 2, 5, "n=5 exceeds the number of decisions, 4"),
        (irl.switching_rewards, 1, 2, "No episode has two decisions"),
    ],
)
def test_invalid_reward_count_or_episode_length_is_rejected(fit_function, steps, n, message):
    with pytest.raises(ValueError, match=message):
        fit_function(MDP, simulate_population(WEIGHTS[:1], episodes=2, steps=steps), n)
