"""A learner's fingerprint is stable across processes and changes with its code or data."""

import importlib
import os
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest

import irl_agents as irl
from irl_agents.evaluation.fingerprint import compute_fingerprint
from irl_agents.evaluation.registry import Learner

SOURCES = {
    "user_learner": """
import enum, functools, logging
from dataclasses import dataclass
from typing import Generic, TypeVar
import numba, numpy as np
import user_helper

T = TypeVar("T")
LOGGER = logging.getLogger(__name__)
NAMES = {"alpha", "beta", "gamma", "delta"}
PRIOR = np.array([101.0])
UNUSED = 100

class Mode(enum.Enum):
    FAST = 102

@dataclass
class Settings(Generic[T]):
    rate: float = 103

    @functools.cached_property
    def scale(self):
        return 104

@functools.cache
def count_down(count):
    return count_down(count - 1) if count else 105

@numba.njit
def run_kernel():
    return 106

def learn(model, demos, penalty=107):
    from user_lazy import OFFSET
    LOGGER.debug([name in {"one", "two", "three"} for name in NAMES])
    return Settings().scale, Mode.FAST, PRIOR, count_down(1), run_kernel(), user_helper.get_step(), OFFSET
""",
    "user_helper": "def get_step():\n    return 108\n",
    "user_lazy": "OFFSET = 109\n",
}


@pytest.fixture
def compute_edited_fingerprint(tmp_path, monkeypatch):
    """Return a function that imports ``SOURCES`` with one replacement and fingerprints the learner."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def edit_and_fingerprint(old="", new=""):
        for name, source in SOURCES.items():
            (tmp_path / f"{name}.py").write_text(source.replace(old, new))
        importlib.invalidate_caches()
        try:
            return compute_fingerprint(importlib.import_module("user_learner").learn)
        finally:
            for name in SOURCES:
                sys.modules.pop(name, None)

    return edit_and_fingerprint


def test_fingerprint_is_equal_in_another_process(compute_edited_fingerprint, tmp_path):
    expected = compute_edited_fingerprint()
    script = (
        "from irl_agents.evaluation.registry import Learner; "
        "print(Learner.from_specification('user_learner:learn').version)"
    )
    environ = os.environ | {"PYTHONHASHSEED": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environ, text=True)
    assert output.strip() == expected


@pytest.mark.parametrize("constant", range(101, 110))
def test_fingerprint_changes_with_each_referenced_constant(compute_edited_fingerprint, constant):
    assert compute_edited_fingerprint(str(constant), "999") != compute_edited_fingerprint()


@pytest.mark.parametrize(("old", "new"), [("100", "999"), ("def learn", "# comment\n\ndef learn")])
def test_fingerprint_ignores_edits_without_effect(compute_edited_fingerprint, old, new):
    assert compute_edited_fingerprint(old, new) == compute_edited_fingerprint()


def test_fingerprint_includes_bound_arguments_and_closures():
    def create_closure(weights):
        return lambda model, demos: weights

    def create_learners():
        partials = [partial(irl.max_causal_entropy, l2=l2) for l2 in (1, 2)]
        closures = [create_closure(np.full(3, value)) for value in (1, 2)]
        return [*partials, partial(irl.scirl, l2=1), *closures]

    first, second = (list(map(compute_fingerprint, create_learners())) for _ in range(2))
    assert first == second and len(set(first)) == 5


def test_learner_with_unpicklable_state_never_matches_a_checkpoint():
    lock = threading.Lock()
    learner = Learner.from_specification(lambda model, demos: lock)
    with pytest.warns(UserWarning, match="are not reused.*lock"):
        assert learner.version != learner.version
