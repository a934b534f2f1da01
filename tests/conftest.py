import os
from pathlib import Path

import gymnasium as gym
import pytest
from hypothesis import settings

import irl_agents as irl

os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

# No deadline: the first example includes the compilation time.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

REAL_DATA_DIRECTORY = Path(
    os.environ.get("IRL_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data"
).resolve()


@pytest.fixture(scope="session")
def real_data():
    """Return the directory of third-party data sets, which are not part of the repository."""
    if not REAL_DATA_DIRECTORY.is_dir():
        pytest.skip("needs the real data; see docs/architecture.md#real-data")
    return REAL_DATA_DIRECTORY


def _create_scorer(name, **options):
    env = gym.make(f"irl_envs:{name}-v0", **options).unwrapped
    return irl.Yardstick(env, env.true_reward)


@pytest.fixture(scope="session")
def scorers():
    """Return the policy scorer of each built-in environment's true reward, by environment name."""
    return {name: _create_scorer(name) for name in ("Gridworld", "TwoGoals", "Highway")}


@pytest.fixture(scope="session")
def two_goals_scorer():
    """Return the policy scorer of a 16 x 16 TwoGoals environment."""
    return _create_scorer("TwoGoals", size=16, cell_size=2, discount=0.95)
