"""Commands score an estimated model's policies in the real environment."""

import pytest
from scipy import stats

import irl_agents as irl
from irl_agents.cli.environments import create_environment

pytestmark = pytest.mark.usefixtures("plotted_panels")
OPTIONS = {"bins": 2, "samples": 300, "max_episode_steps": 15}
CART_POLE = "CartPole-v1 --discount 0.9 " + " ".join(
    f"--env-arg {name}={value}" for name, value in OPTIONS.items()
)


@pytest.mark.filterwarnings("ignore:.*bins")
def test_train_and_evaluate_report_the_real_return(command, plotted_panels):
    report = command.get_json(f"train {CART_POLE} -l bc -o fit.npz")
    env = create_environment("CartPole-v1", OPTIONS, 0.9)
    returns = irl.real_returns(env, irl.Fit.load("fit.npz"), episodes=100, seed=0)
    (row,) = report["results"]
    assert row["real_return"] == returns.mean()
    assert row["real_return_ci95"] == pytest.approx(stats.t.ppf(0.975, 99) * stats.sem(returns))
    assert (report["real_step_limit"], report["reward_threshold"]) == (15, 475)
    assert 8 < report["random_real_return"] < 15
    assert (
        f"real return {returns.mean():.4g}" in plotted_panels[0][0].title
        and "%" not in plotted_panels[0][0].title
    )
    text = command.get_output("evaluate fit.npz --env-arg max_episode_steps=15")
    assert (
        f"{returns.mean():.4g} ±" in text
        and "Normalized return in model" in text
        and "True value" not in text
    )


def test_compare_averages_real_returns_over_seeds(command):
    line = f"compare {CART_POLE} -l bc --seeds 2 --workers 1 --transfer max_episode_steps=2 -o all.png"
    report = command.get_json(line)
    (row,) = report["results"]
    means = [run["real_return"] for run in report["runs"]]
    assert row["real_return"] == pytest.approx(sum(means) / 2)
    assert row["real_return_ci95"] == pytest.approx(stats.t.ppf(0.975, 1) * stats.sem(means))
    assert row["real_return in max_episode_steps=2"] == 2 and "real_return_ci95_ci95" not in row
    assert "Real return in" in command.get_output(line)


def test_exact_model_has_no_real_return(command):
    assert "real_return" not in command.get_output("train FrozenLake-v1 --discount 0.9 -l bc --json")
