import numpy as np
import pandas as pd
import pytest

import irl_agents as irl


def create_corridor_table(length, step=1):
    rows = [
        (state, action, np.clip(state + step * direction, 0, length - 1))
        for state in range(length)
        for action, direction in (("l", -1), ("r", 1))
    ]
    return pd.DataFrame(rows, columns=["state", "action", "next_state"])


def concatenate_tasks(**tables):
    return pd.concat([table.assign(task=name) for name, table in tables.items()], ignore_index=True)


def create_feature_table(*values):
    return pd.DataFrame({"state": range(len(values)), "food": values})


def simulate_uniform_policy(model):
    return irl.rollout(model, irl.uniform_policy(model), episodes=40, steps=10, seed=0)


def test_task_column_is_read_from_transitions_or_features():
    transitions = concatenate_tasks(short=create_corridor_table(2), long=create_corridor_table(3))
    features = concatenate_tasks(short=create_feature_table(1, 2), long=create_feature_table(3, 4, 5))
    assert irl.model_from_tables(transitions, discount=0.9, features=features).reward([1]).tolist() == [
        3,
        4,
        5,
        1,
        2,
    ]
    assert irl.model_from_tables(transitions, discount=0.9, features=create_feature_table(7, 8, 9)).reward(
        [1]
    ).tolist() == [
        7,
        8,
        9,
        7,
        8,
    ]
    shared_dynamics = irl.model_from_tables(
        create_corridor_table(2),
        discount=0.9,
        features=concatenate_tasks(a=create_feature_table(1, 2), b=create_feature_table(0, 0)),
    )
    assert list(shared_dynamics) == ["a", "b"]
    assert shared_dynamics["b"].reward([1]).tolist() == [0, 0]
    restored = irl.model_from_tables(
        irl.transitions_table(irl.model_from_tables(transitions, discount=0.9)), discount=0.9
    )
    assert restored["long"].n_states == restored.n_features == 3
    with pytest.raises(ValueError, match=r"no row for state 2 .*Its task is long"):
        irl.model_from_tables(transitions, discount=0.9, features=features[:-1])
    with pytest.raises(ValueError, match="no row for task long"):
        irl.model_from_tables(transitions, discount=0.9, features=features[:2])


def test_task_column_is_a_feature_if_rows_are_unique():
    mdp = irl.model_from_tables(
        create_corridor_table(2), discount=0.9, features=create_feature_table(1, 2).assign(task=[0, 1])
    )
    assert mdp.feature_names == ("food", "task")


def test_demonstrations_determine_terminal_states_by_task():
    demos = irl.Demonstrations.from_arrays(
        [[0, 1], [0, 1, 2]], [["r"], ["r", "r"]], tasks=["a", "b"], terminated=True
    )
    tasks = irl.model_from_tables(create_corridor_table(3), discount=0.9, demos=demos)
    assert [mdp.terminal.tolist() for mdp in tasks.values()] == [[0, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize("step", [1, -1])
def test_estimate_model_splits_tasks_only_if_transitions_differ(step):
    demos = simulate_uniform_policy(
        irl.model_from_tables(
            concatenate_tasks(a=create_corridor_table(3), b=create_corridor_table(3, step)), discount=0.9
        )
    )
    model = irl.estimate_model(demos, discount=0.9, features=create_feature_table(0, 0, 1))
    assert isinstance(model, irl.Tasks) == (step < 0)
    assert "estimated dynamics" in irl.max_causal_entropy(model, demos).error_method
    for by in (None, "task"):
        assert irl.cross_validate(model, demos, folds=2, by=by)["bits"].iloc[0] == pytest.approx(-1, abs=0.05)


def test_counterfactual_affects_only_modified_task():
    transitions = concatenate_tasks(a=create_corridor_table(3), b=create_corridor_table(3))
    tasks = irl.model_from_tables(transitions, discount=0.9, features=create_feature_table(0, 0, 1))
    demos = irl.rollout(tasks, irl.soft_solve(tasks, tasks.reward([1])).policy, episodes=40, steps=10, seed=0)
    changed = irl.with_features(
        tasks, concatenate_tasks(a=create_feature_table(0, 0, 1), b=create_feature_table(1, 0, 0))
    )
    visits = irl.counterfactual(irl.max_causal_entropy(tasks, demos), changed, draws=4).visits["change"]
    assert visits["a: 2"] == pytest.approx(0, abs=1e-5)
    assert visits["b: 0"] == pytest.approx(-visits["b: 2"], abs=1e-5)
    assert irl.with_transitions(tasks, concatenate_tasks(b=create_corridor_table(3, -1)))["a"] is tasks["a"]


def test_state_specific_action_labels_become_local_actions(tmp_path):
    rng = np.random.default_rng(0)
    node_count = 300
    rows = [
        (f"n{state}", f"n{(state + offset) % node_count}", slot)
        for state in range(node_count)
        for slot, offset in enumerate((1, 7, 40))
    ]
    links = pd.DataFrame(rows, columns=["state", "next_state", "slot"]).assign(km=rng.random(len(rows)))
    models = []
    for actions in (links["next_state"], links["slot"]):
        table = links.assign(action=actions)
        models.append(irl.model_from_tables(table, discount=0.9, features=table[["state", "action", "km"]]))
    named, numbered = models
    assert named.n_actions == 3
    assert irl.transitions_table(named).eval("action == next_state").all()
    demos = irl.rollout(
        named, irl.soft_solve(named, named.reward([-2])).policy, episodes=50, steps=20, seed=0
    )
    frame = demos.to_dataframe().astype({"state": object, "action": object})
    slots = frame.merge(links.rename(columns={"next_state": "action"}), how="left").assign(
        action=lambda rows: rows["slot"]
    )
    fit = irl.max_causal_entropy(named, irl.Demonstrations.from_dataframe(frame))
    assert fit.weights == pytest.approx(
        irl.max_causal_entropy(numbered, irl.Demonstrations.from_dataframe(slots)).weights, rel=1e-4
    )
    fit.save(tmp_path / "fit.npz")
    row = irl.Fit.load(tmp_path / "fit.npz", named).by_state().loc["n0"]
    assert row[["option 1", "option 2", "option 3"]].tolist() == ["n1", "n7", "n40"]
    assert row["action"] in (
        "n1",
        "n7",
        "n40",
    )
    assert irl.with_memory(named).n_actions == 3
    with pytest.warns(UserWarning, match="never shows"):
        assert irl.estimate_model(demos, discount=0.9, unseen="forbid").n_actions == 3
    with pytest.raises(ValueError, match="step 0: the model does not allow state n0, action n2"):
        irl.max_causal_entropy(named, irl.Demonstrations.from_arrays([["n0"]], [["n2"]]))
