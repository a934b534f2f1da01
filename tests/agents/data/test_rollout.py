import numpy as np
import pytest

import irl_agents as irl
from irl_agents.data.validation import encode_demonstrations
from irl_envs import TabularMDP


@pytest.fixture(scope="module")
def mdp():
    rng = np.random.default_rng(0)
    transitions = rng.random((5, 3, 5)) * (rng.random((5, 3, 5)) < 0.5) + 0.1 * np.eye(5)[:, None]
    return TabularMDP(
        transitions / transitions.sum(axis=2, keepdims=True),
        discount=0.7,
        initial=[0.5, 0.2, 0.3, 0, 0],
        terminal=[0, 0, 0, 0, 1],
        allowed=[[1, 1, 1], [1, 0, 1], [1, 1, 0], [1, 1, 1], [0, 0, 0]],
    )


def test_rollout_is_deterministic_given_seed(mdp):
    def sample_demos(seed):
        return irl.rollout(mdp, irl.uniform_policy(mdp), episodes=20, steps=10, seed=seed)

    assert sample_demos(1) == sample_demos(1) == sample_demos(np.random.default_rng(1))
    assert sample_demos(1) != sample_demos(2)


@pytest.mark.parametrize("policy_type", ["actions", "probabilities", "mixture"])
def test_rollout_visit_counts_match_exact_occupancy(mdp, policy_type):
    actions = np.array([1, 2, 0, 2, 0])
    uniform = irl.uniform_policy(mdp)
    mixture = irl.Mixture([actions, uniform], [0.3, 0.7])
    policy = {"actions": actions, "probabilities": uniform, "mixture": mixture}[policy_type]
    demos = encode_demonstrations(mdp, irl.rollout(mdp, policy, episodes=20_000, steps=25, seed=0))
    action_mask = demos.actions >= 0
    visits = np.zeros((5, 3))
    np.add.at(
        visits, (demos.states[action_mask], demos.actions[action_mask]), 0.7 ** demos.steps[action_mask]
    )
    np.testing.assert_allclose(visits[:4] / len(demos), irl.occupancy(mdp, policy)[:4], atol=0.025)
    assert not visits[~mdp.allowed].any()


def test_rollout_ends_early_only_in_terminal_states(mdp):
    demos = irl.rollout(mdp, irl.uniform_policy(mdp), episodes=200, steps=4, seed=0)
    assert 0 < demos.terminated.sum() < 200
    assert (demos.lengths[~demos.terminated] == 5).all()
    assert np.array_equal(np.flatnonzero(demos.states == 4), demos.last_rows[demos.terminated])
    assert np.array_equal(np.flatnonzero(demos.actions < 0), demos.last_rows)


def test_rollout_samples_one_mixture_member_per_episode():
    mdp = TabularMDP(np.ones((1, 2, 1)), discount=0.5)
    demos = irl.rollout(mdp, irl.Mixture([[0], [1]], [0.25, 0.75]), episodes=2000, steps=5, seed=0)
    actions = demos.actions.reshape(2000, 6)[:, :5]
    assert (actions == actions[:, :1]).all()
    assert actions.mean() == pytest.approx(0.75, abs=0.03)


def test_rollout_accepts_initial_state_or_distribution(mdp):
    def sample_initial_states(initial):
        demos = irl.rollout(mdp, [0] * 5, episodes=50, steps=1, seed=0, initial=initial)
        return set(demos.states[demos.offsets[:-1]])

    assert sample_initial_states(None) == {0, 1, 2}
    assert sample_initial_states(3) == {3}
    assert sample_initial_states([0, 0.5, 0, 0, 0.5]) == {1, 4}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"episodes": 0}, "episodes must be an integer of at least 1"),
        ({"steps": 2.5}, "steps must be an integer"),
        ({"initial": 5}, "initial state 5 is out of range"),
        ({"policy": [0, 1, 0, 0, 0]}, "takes state 1, action 1, which the model does not allow"),
        ({"episodes": 10**6, "steps": 10**6}, "1,000,000,000,000 steps; the limit is 268,435,456"),
    ],
)
def test_rollout_rejects_invalid_arguments(mdp, overrides, message):
    with pytest.raises(ValueError, match=message):
        irl.rollout(mdp, **{"policy": [0] * 5, "episodes": 1, "steps": 1, "seed": 0} | overrides)


@pytest.mark.parametrize("states", [None, list("edcba"), list("43210"), ["4.0", "3.0", "2.0", "1.0", "0.0"]])
def test_saved_rollout_encodes_to_same_indices_in_named_model(mdp, states, tmp_path):
    named_mdp = mdp.replace(state_names=states, action_names=["1", "0", "-1"])
    demos = irl.rollout(named_mdp, irl.uniform_policy(named_mdp), episodes=20, steps=5, seed=0)
    demos.to_csv(tmp_path / "demos.csv")
    combined = encode_demonstrations(named_mdp, demos + irl.Demonstrations.read_csv(tmp_path / "demos.csv"))
    assert np.array_equal(combined.states, np.tile(demos.states, 2))
    assert np.array_equal(combined.actions, np.tile(demos.actions, 2))
