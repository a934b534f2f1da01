"""``from_gymnasium`` extracts the masks, observation ranges, termination and rewards of an environment."""

import threading

import gymnasium as gym
import numpy as np
import pytest
from gym_ids import CLIFF_WALKING_ID

import irl_agents as irl
from irl_envs import from_gymnasium


class MaskedCorridor(gym.Env):
    """Action 0 moves left and is masked in position 0. The observation is ``position // bin_size``."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, bin_size=1):
        self.bin_size = bin_size
        self.observation_space = gym.spaces.Discrete(4 // bin_size)

    def get_info(self):
        return {"action_mask": np.array([0 < self.position < 3, self.position < 3], np.int8)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, self.get_info()

    def step(self, action):
        assert self.get_info()["action_mask"][action]
        self.position += 2 * action - 1
        return self.position // self.bin_size, -1.0, self.position == 3, False, self.get_info()


class UniformNoise(gym.Env):
    """An environment with uniform observations in [-1, 1], regardless of the declared ``bound``."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, bound):
        self.observation_space = gym.spaces.Box(-bound, bound, (1,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.uniform(-1, 1, 1), 0.0, False, False, {}


def compute_optimal_policy(tabular_env):
    return irl.solve(tabular_env, tabular_env.true_reward).policy


@pytest.mark.parametrize("options", [{"samples": 300}, {"explore": True}])
def test_action_mask_restricts_model(options):
    tabular_env = from_gymnasium(MaskedCorridor(), discount=0.9, **options)
    assert np.argwhere(~tabular_env.mdp.allowed).tolist() == [[0, 0]]
    assert irl.real_returns(
        tabular_env, compute_optimal_policy(tabular_env), episodes=1, seed=0
    ).tolist() == [-3]


def test_policy_obeys_action_mask_that_varies_within_bin():
    tabular_env = from_gymnasium(MaskedCorridor(bin_size=2), discount=0.9, samples=300)
    assert tabular_env.mdp.allowed.all()
    demos = irl.collect(tabular_env, np.zeros(3, int), episodes=1, seed=0, steps=4)
    assert demos.actions[:-1].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("mask", [[0, 0], [1, 1, 1]])
def test_invalid_action_mask_is_rejected(mask):
    env = MaskedCorridor()
    env.get_info = lambda: {"action_mask": mask}
    with pytest.raises(ValueError, match=r"info\['action_mask'\] of MaskedCorridor .* expected 2 flags"):
        from_gymnasium(env, discount=0.9, samples=10)


def test_advisory_action_mask_of_taxi_is_ignored():
    taxi = gym.make(max(name for name in gym.registry if name.startswith("Taxi-v")))
    assert from_gymnasium(taxi, discount=0.9, samples=100).mdp.allowed.all()


@pytest.mark.parametrize(("bound", "expected"), [(1000, 1), (0.01, 1), (2, 2)])
def test_bins_cover_observed_range_if_declared_range_is_inaccurate(bound, expected):
    env = from_gymnasium(UniformNoise(bound), discount=0.9, bins=10, samples=600)
    discretization = env.source.discretization
    assert [*discretization.low, *discretization.high] == pytest.approx([-expected, expected], abs=0.05)


@pytest.mark.parametrize("render_mode", ["rgb_array_list", None])
def test_sampling_does_not_render(render_mode, monkeypatch):
    env = gym.make("CartPole-v1", render_mode=render_mode, disable_env_checker=True)
    monkeypatch.setattr(type(env.unwrapped), "render", lambda _: pytest.fail("render() was called"))
    tabular_env = from_gymnasium(env, discount=0.9, bins=2, samples=100)
    irl.collect(tabular_env, lambda _: 0, episodes=1, seed=0)
    assert tabular_env.source.create_env().render_mode is None


def test_exploring_ignores_autoreset():
    env = gym.wrappers.Autoreset(gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=2))
    assert from_gymnasium(env, discount=0.9, explore=True).mdp.n_states == 16


def test_render_preserves_changed_attributes_and_wrappers():
    env = gym.make("MountainCar-v0", render_mode="rgb_array")
    env.unwrapped.force = 0.005
    env.reset(seed=0)
    env.render()
    env = gym.wrappers.TransformReward(env, lambda reward: 2 * reward)
    copy = from_gymnasium(env, discount=0.9, bins=2, samples=50).source.create_env(render=True)
    copy.reset(seed=0)
    assert (copy.unwrapped.force, copy.step(0)[1], copy.render().shape) == (0.005, -2, (400, 600, 3))


def test_unpicklable_environment_without_spec_is_rejected():
    env = MaskedCorridor()
    env.lock = threading.Lock()
    with pytest.raises(ValueError, match=r"cannot be copied .*lock"):
        from_gymnasium(env, discount=0.9, samples=10)


def create_seals_cycle(**methods):
    """Return a cycle of three states, each with reward 1, whose class overrides ``methods``."""
    base = pytest.importorskip("seals.base_envs").TabularModelMDP
    transitions = np.eye(3)[[[1], [2], [0]]]
    return type("Cycle", (base,), methods)(transition_matrix=transitions, reward_matrix=np.ones(3))


@pytest.mark.parametrize(
    ("terminal", "expected_return", "step_limit"),
    [
        (lambda self, state, step: state > 0, 1, None),
        (lambda self, state, step: state == 0, 3, None),
        (lambda self, state, step: state == 2 or step >= 5, 2, 5),
    ],
)
def test_seals_terminal_method_defines_termination(terminal, expected_return, step_limit):
    tabular_env = from_gymnasium(create_seals_cycle(terminal=terminal), discount=1)
    values = irl.solve(tabular_env, tabular_env.mdp.reward(tabular_env.true_weights)).values
    assert values[0] == pytest.approx(expected_return)
    assert irl.real_returns(tabular_env, lambda _: 0, episodes=1, seed=0).tolist() == [expected_return]
    assert tabular_env.step_limit == step_limit


def test_seals_time_dependent_termination_is_rejected():
    env = create_seals_cycle(terminal=lambda self, state, step: state == 1 and step > 3)
    with pytest.raises(ValueError, match="changes for state 1 at step 4"):
        from_gymnasium(env, discount=0.9)


def test_seals_initial_state_method_defines_initial_distribution():
    env = create_seals_cycle(initial_state=lambda self: 1 + self.np_random.integers(2))
    assert from_gymnasium(env, discount=0.9).mdp.initial == pytest.approx([0, 0.5, 0.5], abs=0.02)


def test_seals_reward_method_takes_precedence_over_matrix(monkeypatch):
    monkeypatch.setattr("irl_envs.adapters.estimation.DEFAULT_SAMPLES", 50)
    tabular_env = from_gymnasium(create_seals_cycle(reward=lambda self, *_: 7.0), discount=0.9)
    assert tabular_env.true_reward.ravel().tolist() == [7, 7, 7]


def test_stochastic_minigrid_is_estimated():
    pytest.importorskip("minigrid")
    tabular_env = from_gymnasium(gym.make("MiniGrid-Dynamic-Obstacles-5x5-v0"), discount=0.95, samples=1500)
    assert dict(zip(tabular_env.mdp.feature_names, tabular_env.true_weights, strict=True)) == {
        "step": 0,
        "success": 1,
        "failure": -1,
    }
    assert irl.real_returns(tabular_env, compute_optimal_policy(tabular_env), episodes=5, seed=0).mean() > 0.5


@pytest.mark.parametrize("is_slippery", [True, False])
def test_arrival_features_follow_replaced_transitions(is_slippery):
    before, after = (
        from_gymnasium(gym.make("FrozenLake-v1", is_slippery=value), discount=0.9).mdp
        for value in (is_slippery, not is_slippery)
    )
    # The rows of terminal states are optional, so their presence must not affect the features.
    for transitions in (after.transitions, after.transitions.multiply(after.valid_pair_mask.reshape(-1, 1))):
        changed = before.replace(discount=0.8).replace(transitions=transitions)
        assert changed.feature_map.matrix.toarray() == pytest.approx(after.feature_map.matrix.toarray())


@pytest.mark.parametrize("is_slippery", [True, False])
def test_event_features_follow_replaced_transitions(is_slippery):
    before, after = (
        from_gymnasium(gym.make(CLIFF_WALKING_ID, is_slippery=value), discount=0.9).mdp
        for value in (is_slippery, not is_slippery)
    )
    rows = slice(25 * 4, 35 * 4)  # the states above the cliff, from which only a fall leads to the start
    changed = before.replace(transitions=after.transitions)
    assert changed.features[rows].toarray() == pytest.approx(after.features[rows].toarray())
    restored = changed.replace(transitions=before.transitions)
    assert restored.features.toarray() == pytest.approx(before.features.toarray())


def test_user_features_do_not_follow_replaced_transitions():
    mdp = from_gymnasium(gym.make(CLIFF_WALKING_ID), discount=0.9).mdp.replace(features=np.ones((48, 1)))
    assert mdp.replace(transitions=mdp.transitions).features.tolist() == [[1]] * 48
