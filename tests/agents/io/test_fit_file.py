import json
import pickle
from dataclasses import fields
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy import sparse

import irl_agents as irl
from irl_envs import TabularMDP
from irl_envs.limits import LIMITS

SAMPLE_PATH = Path(__file__).parent / "samples" / "fit-v1.npz"
MDP = TabularMDP(
    [[[0.9, 0.1], [0, 1]], [[1, 0], [0.2, 0.8]]],
    discount=0.9,
    features=[[1, 0], [0, 0.5]],
    state_names=["home", "駅"],
    action_names=["walk", "ride"],
    feature_names=["rest", "fare"],
)
DEMOS = irl.Demonstrations.from_arrays([[0, 1, 1, 1, 0, 0, 1, 1]], [[1, 1, 1, 0, 0, 1, 1]])


class UnpickleProbe:
    """An object that creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def sample_editor(tmp_path):
    def edit_sample(header=None, model=None, **changes):
        with np.load(SAMPLE_PATH) as archive:
            arrays = dict(archive) | changes
        content = json.loads(arrays["header"].tobytes()) | (header or {})
        content["model"] |= model or {}
        arrays["header"] = np.frombuffer(json.dumps(content).encode(), np.uint8)
        np.savez(tmp_path / "fit.npz", **{name: array for name, array in arrays.items() if array is not None})
        return tmp_path / "fit.npz"

    return edit_sample


def get_fit_contents(fit):
    names = {field.name for field in fields(fit)} - {"mdp"} | fit.extras.keys()
    values = {name: getattr(fit, name) for name in names} | {"class": type(fit)}
    return values | ({"policy": vars(fit.policy)} if isinstance(fit.policy, irl.Mixture) else {})


def test_load_reads_all_fields_of_version_1_sample():
    fit = irl.Fit.load(SAMPLE_PATH, MDP)
    assert tuple(fit.model.state_names) == ("home", "駅")
    expected = {
        "learner": "sample",
        "weights": [-1, 4],
        "reward": [-1, 2],
        "policy": {"policies": [[1, 1], [0, 1]], "weights": [0.75, 0.25]},
        "history": [{"iteration": 1, "gap": 0.5}],
        "converged": False,
        "planner_calls": 3,
        "nearest_policy": [1, 1],
        "tail_share": 0.125,
        "soft_policy": [[0.25, 0.75], [0.5, 0.5]],
        "log_likelihood": -4.5,
        "l2": [0.5, 2],
        "standard_errors": [0.25, np.inf],
        "unidentified": [[0, 1]],
        "unlabeled_weights": [1, 0, 1],
    }
    np.testing.assert_equal({name: get_fit_contents(fit)[name] for name in expected}, expected)


@pytest.mark.parametrize(
    "create_fit",
    [
        lambda: irl.max_causal_entropy(MDP, DEMOS, DEMOS),
        lambda: irl.projection(MDP, DEMOS, max_iterations=3),
        lambda: irl.behavior_cloning(MDP, DEMOS),
        lambda: irl.scirl(MDP, DEMOS),
        lambda: irl.scirl(None, DEMOS, features=MDP.features, discount=np.float64(0.9)),
    ],
    ids=["entropy", "mixture", "cloning", "scirl", "no model"],
)
def test_each_fit_class_round_trips(create_fit, tmp_path):
    fit = create_fit()
    fit.save(tmp_path / "any name")
    np.testing.assert_equal(get_fit_contents(irl.Fit.load(tmp_path / "any name", MDP)), get_fit_contents(fit))


def test_fit_file_records_built_in_environment(tmp_path):
    env = gym.make("irl_envs:Gridworld-v0", size=np.int64(16))
    irl.random_reward(env).save(tmp_path / "fit.npz")
    record = irl.Fit.load(tmp_path / "fit.npz", env).model
    assert (record.world, record.world_options) == ("Gridworld-v0", {"size": 16})


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        ({"discount": 0.8}, r"discount \(0.9 against 0.8\)"),
        ({"transitions": np.full((2, 2, 2), 0.5)}, "transitions"),
        ({"allowed": [[1, 0], [1, 1]]}, "transitions"),
        ({"terminal": [0, 1]}, "transitions"),
        ({"features": np.eye(2)}, "features"),
        ({"action_names": ["ride", "walk"]}, "action names"),
    ],
)
def test_load_rejects_different_model(changes, difference):
    with pytest.raises(
        ValueError, match=f"fit-v1.npz belongs to another model .* differs in its {difference}"
    ):
        irl.Fit.load(SAMPLE_PATH, MDP.replace(**changes))


def test_load_ignores_initial_distribution_and_sparse_layout():
    features_with_explicit_zero = sparse.csr_array(([1, 0, 0.5], [0, 1, 1], [0, 2, 3]))
    equivalent_mdp = MDP.replace(
        initial=[1, 0], features=features_with_explicit_zero, feature_names=MDP.feature_names
    )
    assert irl.Fit.load(SAMPLE_PATH, equivalent_mdp).learner == "sample"


def test_load_rejects_truncated_corrupted_and_unrelated_files(tmp_path):
    sample_bytes = SAMPLE_PATH.read_bytes()
    path = tmp_path / "fit.npz"
    np.savez(path, weights=[1, 2])
    corrupted_bytes = sample_bytes[:80] + bytes([sample_bytes[80] ^ 1]) + sample_bytes[81:]
    for content in [
        path.read_bytes(),
        b"a,b\n",
        corrupted_bytes,
        *(sample_bytes[:length] for length in range(0, len(sample_bytes), 97)),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"fit\.npz is not a valid irl-suite fit"):
            irl.Fit.load(path)
    with pytest.raises(FileNotFoundError, match=r"The file .*absent does not exist"):
        irl.Fit.load(tmp_path / "absent")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"version": 4}}, r"has format version 4, newer than this release reads \(3\); upgrade"),
        ({"header": {"format": "other"}}, "its format is 'other'"),
        ({"reward": None}, "its arrays do not match the list in its header"),
        ({"weights": np.zeros(3)}, r"its weights, float64 of shape \(3,\), does not match its model"),
        ({"model": {"state_names": {"index": 10**15}}}, "does not match its model"),
        ({"nearest_policy": np.array([0, 2])}, "its nearest_policy, .* does not match its model"),
        ({"header": {"history": 3}}, "its history has the invalid value 3"),
        ({"model": {"parts": {}}}, "the record of its model is incomplete"),
        ({"model": {"world": "module:World-v0"}}, "it names the unknown environment 'module:World-v0'"),
    ],
)
def test_load_rejects_newer_and_inconsistent_files(sample_editor, changes, message):
    with pytest.raises(ValueError, match=message):
        irl.Fit.load(sample_editor(**changes))


def test_load_does_not_unpickle(sample_editor, tmp_path):
    probe = UnpickleProbe(tmp_path / "ran")
    (tmp_path / "pickled").write_bytes(pickle.dumps(probe))
    for path in (tmp_path / "pickled", sample_editor(weights=np.array([probe, probe]))):
        with pytest.raises(ValueError, match="is not a valid irl-suite fit"):
            irl.Fit.load(path)
    assert not probe.path.exists()


def test_load_applies_size_limit_to_decompressed_bytes(monkeypatch):
    monkeypatch.setitem(LIMITS, "bytes", 1000)
    with pytest.raises(
        ValueError, match=r"^After decompression, .*fit-v1.npz would have .* bytes; the limit is 1,000"
    ):
        irl.Fit.load(SAMPLE_PATH)


def test_failed_save_keeps_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(file, **arrays):
        file.write(b"PK")
        raise OSError("No space left on device")

    irl.Fit.load(SAMPLE_PATH).save(tmp_path / "fit.npz")
    monkeypatch.setattr(np, "savez_compressed", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        irl.random_reward(MDP).save(tmp_path / "fit.npz")
    assert irl.Fit.load(tmp_path / "fit.npz").learner == "sample"
