import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from released.sample_models import create_many_action_model, create_maze, create_route_network

import irl_agents as irl
from irl_agents.data import validation
from irl_agents.models import tabular
from irl_agents.models.tabular import get_choice_model
from irl_agents.models.tasks import as_model
from irl_envs import TabularMDP
from irl_envs.local_actions import get_action_set


def create_tasks():
    return irl.Tasks({"first": create_maze(), "second": create_maze("SL./~.G")})


MODEL_FACTORIES = {
    "tabular": create_maze,
    "local_actions": create_many_action_model,
    "horizon": lambda: irl.with_clock(create_maze(), horizon=8),
    "memory": lambda: irl.with_memory(create_maze()),
    "nested": lambda: irl.with_clock(irl.with_memory(create_maze()), horizon=8),
    "tasks": create_tasks,
    "tasks_with_horizon": lambda: irl.with_clock(create_tasks(), horizon=8),
    "stacked": lambda: create_tasks().mdp.replace(),
    "routes": create_route_network,
}


@pytest.fixture(params=MODEL_FACTORIES)
def model(request):
    return MODEL_FACTORIES[request.param]()


def simulate_demos(model):
    return irl.rollout(model, irl.uniform_policy(model), episodes=30, steps=8, seed=0)


def test_decode_inverts_encode(model):
    choice_model = get_choice_model(model)
    demos = simulate_demos(model)
    assert choice_model.decode(choice_model.encode(demos)) == demos


def test_encode_returns_encoded_demos_unchanged(model):
    demos = simulate_demos(model)
    encoded = get_choice_model(model).encode(demos)
    assert demos.validated_for is None
    for candidate in (encoded, encoded[:3], encoded[:3] + encoded[5:]):
        assert get_choice_model(model).encode(candidate) is candidate
    with pytest.raises(ValueError, match="empty"):
        get_choice_model(model).encode(encoded[:0])


def test_encode_validates_modified_demos_and_other_models():
    mdp = create_maze().mdp
    encoded = get_choice_model(mdp).encode(simulate_demos(mdp))
    with pytest.raises(ValueError, match="out of range"):
        get_choice_model(mdp).encode(replace(encoded, states=encoded.states + mdp.n_states))
    self_loops = np.eye(mdp.n_states)[:, None].repeat(mdp.n_actions, axis=1)
    with pytest.raises(ValueError, match="probability zero"):
        get_choice_model(mdp.replace(transitions=self_loops)).encode(encoded)
    assert pickle.loads(pickle.dumps(encoded)).validated_for is None


def test_encode_accepts_demos_encoded_by_another_model():
    maze = create_maze()
    demos = simulate_demos(maze)
    horizon_encoded = get_choice_model(irl.with_clock(maze, horizon=9)).encode(demos)
    for target in (maze, irl.with_memory(maze)):
        choice_model = get_choice_model(target)
        assert choice_model.encode(horizon_encoded) == choice_model.encode(demos)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_default_fit_validates_each_row_at_most_once(model, monkeypatch):
    row_counts = []
    validate_dynamics = validation.validate_dynamics

    def count_rows(mdp, demos):
        row_counts.append(demos.states.size)
        return validate_dynamics(mdp, demos)

    demos = simulate_demos(model)
    monkeypatch.setattr(validation, "validate_dynamics", count_rows)
    monkeypatch.setattr(tabular, "validate_dynamics", count_rows)
    irl.max_causal_entropy(model, demos).summary()
    # A route network validates trips against its links, without an MDP.
    assert sum(row_counts) == (demos.states.size if get_choice_model(model).lists_states else 0)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_predict_reproduces_log_likelihood(model):
    choice_model = get_choice_model(model)
    demos = choice_model.encode(simulate_demos(model))
    fit = irl.max_causal_entropy(model, demos)
    rows = np.flatnonzero(demos.actions >= 0)
    probabilities = choice_model.predict(demos, fit.soft_policy, fit.weights)
    assert np.log(probabilities[rows, demos.actions[rows]]).sum() == pytest.approx(fit.log_likelihood)
    assert not probabilities[rows][~choice_model.get_action_mask(demos)[rows]].any()


def test_constituent_mdps_partition_rewards_and_rows(model):
    choice_model = get_choice_model(model)
    reward = as_model(model).reward(np.ones(choice_model.n_features))
    rewards = choice_model.validate_rewards(reward)
    assert tuple(rewards) == tuple(choice_model.mdp_names)
    assert np.array_equal(choice_model.join_arrays(list(rewards.values())), reward)
    demos = choice_model.encode(simulate_demos(model))
    rows = np.concatenate([rows for _, _, rows in choice_model.split_demonstrations(demos)])
    assert sorted(rows) == list(range(demos.states.size))


@pytest.mark.parametrize("name", ["horizon", "memory", "nested", "stacked"])
def test_derived_mdp_supports_replace_and_pickle(name):
    mdp = MODEL_FACTORIES[name]()
    demos = simulate_demos(mdp)
    for copied in (mdp.replace(discount=0.5), pickle.loads(pickle.dumps(mdp))):
        assert type(copied) is type(mdp)
        assert get_choice_model(copied).encode(demos) == get_choice_model(mdp).encode(demos)
    assert type(mdp.replace(state_names=None)) is TabularMDP


def test_get_choice_model_unstacks_only_unmodified_tasks():
    tasks = create_tasks()
    assert get_choice_model(tasks.mdp) is tasks
    assert not get_choice_model(tasks.mdp.replace()).task_names


def test_get_base_model_returns_environment():
    env = gym.make("irl_envs:Maze-v0")
    assert get_choice_model(irl.with_memory(irl.with_clock(env, horizon=2))).get_base_model() is env


def test_get_label_columns_lists_only_state_specific_labels():
    assert get_action_set(("left", "right")).get_label_columns() == {}
    columns = get_action_set(create_many_action_model().action_names).get_label_columns()
    assert columns["option 2"][:2].tolist() == ["exit 1", "exit 3"]
