"""The fits in ``0.2.0/`` were written by that release. They fix the stored class names and keys."""

import json
from pathlib import Path

import numpy as np
import pytest
from released.sample_models import MODEL_FACTORIES

import irl_agents as irl

SAMPLE_DIRECTORY = Path(__file__).parent / "0.2.0"


def read_contents(path):
    with np.load(path) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("header").tobytes()), arrays


def assert_contains(actual, expected):
    """Assert that a JSON value has every key and value of ``expected``. A later release may add keys."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"version", "arrays"}:
            assert_contains(actual[key], expected[key])
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_stored_fit_loads_with_its_model_and_saves_without_loss(name, tmp_path):
    model = MODEL_FACTORIES[name]()
    header, arrays = read_contents(SAMPLE_DIRECTORY / f"{name}.npz")
    fit = irl.Fit.load(SAMPLE_DIRECTORY / f"{name}.npz", model)
    assert type(fit).__name__ == header["kind"]
    assert set(fit.extras) == ({"samples", "rate"} if name == "extras" else set())
    assert fit.tables()

    fit.save(tmp_path / "copy.npz")
    copied_header, copied_arrays = read_contents(tmp_path / "copy.npz")
    assert_contains(copied_header, header)
    np.testing.assert_equal(copied_arrays, arrays)


@pytest.mark.parametrize("name", ["max_causal_entropy", "clock", "memory", "tasks", "routes"])
def test_stored_fit_supports_transfer_and_draws(name):
    fit = irl.Fit.load(SAMPLE_DIRECTORY / f"{name}.npz")
    transferred = fit.transfer(MODEL_FACTORIES[name]())
    assert transferred.weights.tolist() == fit.weights.tolist()
    assert transferred.draws(4000).std(axis=0) == pytest.approx(np.diag(fit.covariance) ** 0.5, rel=0.1)
