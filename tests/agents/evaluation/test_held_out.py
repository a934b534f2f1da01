import numpy as np
import pandas as pd
import pytest
from scipy import stats

import irl_agents as irl
from irl_envs import TabularMDP

# One state with three actions, of which the last is masked.
MDP = TabularMDP(np.ones((1, 3, 1)), discount=0.5, features=[[[0], [1], [0]]], allowed=[[1, 1, 0]])


def create_episode(*actions, **options):
    return irl.Demonstrations.from_arrays([[0] * len(actions)], [actions], **options)


def test_scorer_normalizes_return_between_random_and_optimal():
    scorer = irl.Yardstick(MDP, [[0, 1, 9]])
    assert (scorer.random, scorer.optimal) == pytest.approx((1, 2))
    assert scorer.share(scorer.value([[0.25, 0.75, 0]])) == pytest.approx(0.5)
    assert irl.Yardstick(MDP, [0]).share(0) == 1


def test_demonstration_match_computes_agreement_and_feature_distance():
    match = irl.demonstration_match(MDP, irl.Mixture([[0], [1]], [0.25, 0.75]), create_episode(1, 1))
    assert match == pytest.approx({"agreement": 0.75, "feature_distance": 0.25})


def test_held_out_scores_include_both_baselines():
    train = create_episode(1, 1, 1, 0)
    test = create_episode(1, 1, 0)
    scores = irl.held_out_scores(MDP, irl.max_causal_entropy(MDP, train, l2=0), train, test)

    def compute_expected_scores(probability):
        return {"bits": np.log2([probability, probability, 1 - probability]).mean(), "accuracy": 2 / 3}

    assert scores["max_causal_entropy"] == pytest.approx(compute_expected_scores(3 / 4), abs=1e-3)
    assert scores["action_counts"] == pytest.approx(compute_expected_scores(3.5 / 5))
    assert scores["uniform"] == {"bits": -1, "accuracy": 0.5}


def test_fit_without_probabilities_has_only_accuracy():
    scores = irl.held_out_scores(
        MDP, irl.behavior_cloning(MDP, create_episode(1)), None, create_episode(1, 0, 0, 0)
    )
    assert list(scores) == ["behavior_cloning", "uniform"]
    assert scores["behavior_cloning"] == {"bits": None, "accuracy": 0.25}


def test_held_out_scores_ignore_unlabeled_episodes():
    expert = create_episode(1, 1)
    unlabeled = create_episode(0, 0, 0, labelled=False)
    fit = irl.behavior_cloning(MDP, expert)
    expected = irl.held_out_scores(MDP, fit, expert, expert)
    assert irl.held_out_scores(MDP, fit, expert + unlabeled, expert + unlabeled) == expected
    assert irl.held_out_scores(MDP, fit, expert, unlabeled)["behavior_cloning"]["accuracy"] == 0


def test_held_out_scores_reject_mismatched_model():
    fit = irl.behavior_cloning(MDP.replace(discount=0.9), create_episode(1))
    with pytest.raises(ValueError, match=r"differs in its discount.*Fit\.transfer"):
        irl.held_out_scores(MDP, fit, None, create_episode(1))


@pytest.mark.parametrize(("fraction", "count"), [(0.2, 2), (0.01, 1), (1, 9)])
def test_random_split_holds_out_only_expert_episodes(fraction, count):
    demos = irl.Demonstrations.from_arrays(np.arange(40)[:, None], labelled=np.arange(40) < 10)
    train, test = irl.train_test_split(demos, fraction, seed=1)
    assert len(test) == count and test.labelled.all()
    assert sorted([*train.states, *test.states]) == list(range(40))
    assert irl.train_test_split(demos, fraction, seed=1)[1] == test


def test_column_split_divides_episodes_and_keeps_all_decisions():
    frame = pd.DataFrame({"episode": 0, "step": range(4), "state": range(4), "action": [1, 0, 1, 1]})
    frame["fold"] = ["train", "Test", "test", "train"]
    demos = irl.Demonstrations.from_dataframe(frame, columns={"split": "fold"})
    train, test = irl.train_test_split(demos, test="test")
    assert (train.states.tolist(), len(train), train.n_decisions) == ([0, 3], 2, 2)
    assert (test.states.tolist(), len(test), test.n_decisions) == ([1, 2], 1, 2)
    with pytest.raises(ValueError, match=r"'holdout' in some rows .* \['Test', 'test', 'train'\]"):
        irl.train_test_split(demos, test="holdout")
    with pytest.raises(ValueError, match="needs at least two of them"):
        irl.train_test_split(demos)


def create_panel_demos(count=10, episodes=3):
    rng = np.random.default_rng(0)
    actions = (rng.random((count * episodes, 20)) < 0.8).astype(int)
    return irl.Demonstrations.from_arrays(
        np.zeros_like(actions), actions, performers=[f"p{i % count}" for i in range(len(actions))]
    )


def test_split_keeps_each_demonstrator_in_one_set():
    demos = create_panel_demos()
    demos += irl.Demonstrations.from_arrays(
        [[0]] * 10, [[0]] * 10, performers=demos.performers[:10], labelled=False
    )
    train, test = irl.train_test_split(demos, 0.3, seed=2)
    assert len(set(test.performers)) == 3 and not set(test.performers) & set(train.performers)
    assert len(train) + len(test) == len(demos)


def test_leave_one_demonstrator_out_matches_explicit_loop():
    demos = create_panel_demos()
    differences = []
    for performer in set(demos.performers):
        train_counts = demos[demos.performers != performer].count_pairs(1, 3)[0, :2]
        test_counts = demos[demos.performers == performer].count_pairs(1, 3)[0, :2]
        differences.append(test_counts @ np.log2(train_counts / train_counts.sum()) / test_counts.sum() + 1)
    row = irl.cross_validate(MDP, demos, folds=99, l2=0).loc["uniform"]
    assert [row["bits"], row["bits_lead"]] == pytest.approx([-1, np.mean(differences)], abs=1e-4)
    interval = stats.t.interval(0.95, 9, np.mean(differences), stats.sem(differences))
    assert [row["bits_low_95"], row["bits_high_95"]] == pytest.approx(interval, abs=1e-4)


def create_random_demos():
    """Return random episodes with so many states and actions that most pairs occur at most once."""
    rng = np.random.default_rng(0)
    return irl.Demonstrations.from_arrays(rng.integers(150, size=(100, 9)), rng.integers(10, size=(100, 8)))


@pytest.mark.filterwarnings("ignore:The log never shows")
@pytest.mark.parametrize("unseen", ["stay", "forbid"])
def test_estimated_dynamics_do_not_leak_held_out_actions(unseen):
    demos = create_random_demos()
    table = irl.cross_validate(irl.estimate_model(demos, discount=0.9, unseen=unseen), demos, folds=2)
    assert (table["accuracy"] < 0.14).all()
    assert table["bits"].max() == table.loc["uniform", "bits"] == pytest.approx(-np.log2(10))
    assert table["bits"].min() > -6


@pytest.mark.filterwarnings("ignore:The log never shows")
def test_held_out_scores_handle_states_and_actions_unseen_in_training():
    train = irl.Demonstrations.from_arrays([["a", "a", "a", "a"]], [["x", "x", "y"]])
    test = irl.Demonstrations.from_arrays([["a", "b", "a", "a"]], [["z", "x", "x"]])
    model = irl.estimate_model(train, discount=0.9, unseen="forbid")
    scores = irl.held_out_scores(model, irl.max_causal_entropy(model, train), train, test)
    assert scores["max_causal_entropy"]["bits"] == pytest.approx(np.log2([1 / 9, 1 / 3, 4 / 9]).mean())
    full_model = irl.estimate_model(train + test, discount=0.9, unseen="stay")
    with pytest.warns(UserWarning, match="from the test episodes too"):
        irl.held_out_scores(full_model, irl.max_causal_entropy(full_model, train), train, test)
