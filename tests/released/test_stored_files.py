"""The files in this directory were written by irl-suite 0.1.0. Later releases must load them fully."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import irl_agents as irl
from irl_envs import from_gymnasium

SAMPLE_DIRECTORY = Path(__file__).parent
TWO_GOALS = gym.make("irl_envs:TwoGoals-v0", size=8)
EXPERT = irl.solve(TWO_GOALS, TWO_GOALS.unwrapped.true_reward).policy
EPISODES = irl.rollout(TWO_GOALS, EXPERT, episodes=2, steps=12, seed=0, performer="script")


def create_shop_model():
    demos = irl.Demonstrations.from_arrays(
        [["shop", "paid"]] * 18 + [["shop", "gone"]] * 2, [["buy"]] * 18 + [["leave"]] * 2, terminated=True
    )
    return irl.estimate_model(demos, discount=0.9)


MODEL_FACTORIES = {
    "two-goals-max-margin": lambda: TWO_GOALS,
    "lake": lambda: from_gymnasium(gym.make("FrozenLake-v1"), discount=0.99),
    "shop": create_shop_model,
}


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_stored_fit_loads_with_its_model_and_round_trips(name, tmp_path):
    irl.Fit.load(SAMPLE_DIRECTORY / f"{name}.npz", MODEL_FACTORIES[name]()).save(tmp_path / "copy.npz")
    with np.load(SAMPLE_DIRECTORY / f"{name}.npz") as original, np.load(tmp_path / "copy.npz") as copied:
        np.testing.assert_equal(dict(copied) | {"header": 0}, dict(original) | {"header": 0})
    fit = irl.Fit.load(tmp_path / "copy.npz", MODEL_FACTORIES[name]())
    assert fit.summary()["weight"].tolist() == fit.transfer(MODEL_FACTORIES[name]()).weights.tolist()


def test_stored_fit_preserves_class_and_standard_errors():
    row = irl.Fit.load(SAMPLE_DIRECTORY / "shop.npz").summary().loc["paid"]
    assert [row["weight"], row["standard_error"]] == pytest.approx([np.log(9), 1.8**-0.5], abs=1e-3)
    mixture = irl.Fit.load(SAMPLE_DIRECTORY / "two-goals-max-margin.npz")
    assert (mixture.model.world, mixture.soft_policy) == ("TwoGoals-v0", None)
    assert mixture.single_policy.tolist() == mixture.nearest_policy.tolist()


def test_stored_recording_loads():
    assert irl.Demonstrations.read_csv(SAMPLE_DIRECTORY / "recording.csv") == EPISODES


def test_sweep_resumes_from_stored_checkpoint(tmp_path):
    checkpoint = shutil.copy(SAMPLE_DIRECTORY / "sweep.jsonl", tmp_path)
    rows = irl.sweep(
        lambda seed: {"square": -1}, {"seed": [2, 3, 4]}, workers=1, checkpoint=checkpoint, context="squares"
    )
    assert [row["square"] for row in rows] == [4, 9, -1]


def test_stored_minari_dataset_loads_with_its_environment(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari", minversion="0.6")
    monkeypatch.setenv(
        "MINARI_DATASETS_PATH", str(shutil.copytree(SAMPLE_DIRECTORY / "minari", tmp_path / "minari"))
    )
    assert irl.from_minari("two-goals/script-v0") == EPISODES
    recovered = minari.load_dataset("two-goals/script-v0").recover_environment()
    assert recovered.unwrapped.true_reward.tolist() == TWO_GOALS.unwrapped.true_reward.tolist()
    assert gym.make_vec(recovered.spec, num_envs=2).reset(seed=0)[0].shape == (2,)
