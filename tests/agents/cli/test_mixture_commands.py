import pandas as pd
import pytest

import irl_agents as irl


@pytest.mark.parametrize("learner", ["mixture", "switching"])
def test_train_prints_weight_table_for_each_component(command, table_options, plotted_panels, learner):
    options = "--learner-arg n=3 --learner-arg restarts=1 --max-iterations 15"
    printed = command.get_output(f"train {table_options} -l {learner} {options} -o fit.npz")
    assert all(f"Weights of reward {index}:" in printed for index in range(3)) and "history_counts" in printed
    assert pd.read_csv("fit-weights.csv")["component"].tolist() == [0, 0, 1, 1, 2, 2]
    assert len(pd.read_csv("fit-memberships.csv")) == {"mixture": 40, "switching": 2000}[learner]


def test_mixture_assigns_unlabeled_episodes_to_components(command, demo_files, plotted_panels):
    command.get_output(
        "train TwoGoals-v0 --env-arg size=8 --demos expert.csv --unlabeled unlabeled.csv -l mixture -o f.npz"
    )
    assert irl.Fit.load("f.npz").memberships.argmax(axis=1).tolist() == [0] * 5 + [1] * 3


def test_compare_accepts_mixture_and_switching_learners(command, table_options, plotted_panels):
    results = command.get_json(f"compare {table_options} -l mixture -l switching --max-iterations 15")[
        "results"
    ]
    bits = {row["learner"]: row["held_out_bits"] for row in results}
    assert min(bits["reward_mixture"], bits["switching_rewards"]) > bits["history_counts"] > bits["uniform"]
