"""The adapter for Minigrid. Its observations are partial, so the state is read from the grid."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from irl_envs.adapters.descriptions import get_class_names
from irl_envs.adapters.discretization import Discretization, Observation
from irl_envs.adapters.exploration import ExploredSource, explore_environment
from irl_envs.adapters.sampling import SampledSource
from irl_envs.adapters.source import ExtractedModel, Source, StepResult, count_actions, get_env_name

DIRECTION_NAMES = ("east", "south", "west", "north")
FEATURE_NAMES = ("step", "success", "failure")
AXIS_NAMES = ("row", "column", "facing", "ahead")
RANDOMNESS_CHECK_STEPS = 100


class _UntimedSource(Source):
    def step(self, env: gym.Env, action: int) -> StepResult:
        """Reset ``step_count``, so that the reward for success does not depend on the time."""
        vars(env.unwrapped)["step_count"] = -1
        return super().step(env, action)


class SampledMinigridSource(_UntimedSource, SampledSource):
    """The state is the agent's position and direction, and the type of the object ahead of it."""

    def __init__(self, env: gym.Env) -> None:
        from minigrid.core.constants import OBJECT_TO_IDX

        unwrapped: Any = env.unwrapped
        space = gym.spaces.MultiDiscrete(
            [unwrapped.height, unwrapped.width, len(DIRECTION_NAMES), len(OBJECT_TO_IDX)]
        )
        super().__init__(env, Discretization(space, None))
        self._type_indices = dict(OBJECT_TO_IDX)

    def get_point(self, env: gym.Env, observation: Observation) -> list[float]:
        unwrapped: Any = env.unwrapped
        column, row = unwrapped.agent_pos
        front_object = unwrapped.grid.get(*unwrapped.front_pos)
        front_type = "empty" if front_object is None else front_object.type
        return [row, column, unwrapped.agent_dir, self._type_indices[front_type]]


class MinigridSource(_UntimedSource, ExploredSource):
    """The state is the agent's position and direction, and every object that can change."""

    def __init__(self, env: gym.Env, seed: int) -> None:
        super().__init__(env, seed)
        self._layout = _encode_layout(_reset_copy(self, seed))

    def get_state_key(self, env: gym.Env, observation: object) -> Hashable:
        unwrapped: Any = env.unwrapped
        column, row = map(int, unwrapped.agent_pos)
        objects = [
            (index, *grid_object.encode(), grid_object.contains is None)
            for index, grid_object in enumerate([*unwrapped.grid.grid, unwrapped.carrying])
            if grid_object is not None and grid_object.type not in ("wall", "lava")  # those never change
        ]
        return row, column, int(unwrapped.agent_dir), tuple(objects)

    def validate_layout(self, env: gym.Env) -> None:
        if _encode_layout(env.unwrapped) != self._layout:
            raise ValueError(
                f"The layout of {get_env_name(env)} differs from that of world_seed={self.fixed_seed}, and a "
                "reward on the states of one layout does not transfer. Pass a fit with weights for the "
                f"features {FEATURE_NAMES}, or start every episode with reset(seed={self.fixed_seed})."
            )


def is_minigrid(env: gym.Env) -> bool:
    """Return whether the unwrapped environment is a ``MiniGridEnv``, without importing Minigrid."""
    return "minigrid.MiniGridEnv" in get_class_names(env)


def has_image_observations(env: gym.Env) -> bool:
    """Return whether an observation holds an image, flattened or not, which has too many values to bin."""
    space = env.observation_space
    if isinstance(space, gym.spaces.Dict):
        return "image" in space.spaces
    view_size = env.unwrapped.get_wrapper_attr("agent_view_size")
    return isinstance(space, gym.spaces.Box) and space.low.size >= view_size**2


def has_random_steps(env: gym.Env, seed: int) -> bool:
    """Return whether ``step`` draws from ``np_random``, as it does to move dynamic obstacles."""
    env = Source(env).create_env()
    env.reset(seed=seed)
    for action in np.random.default_rng(0).integers(count_actions(env), size=RANDOMNESS_CHECK_STEPS).tolist():
        generator_state = env.np_random.bit_generator.state
        _, _, terminated, truncated, _ = env.step(action)
        if env.np_random.bit_generator.state != generator_state:
            return True
        if terminated or truncated:
            env.reset(seed=seed)
    return False


def explore_minigrid(env: gym.Env, seed: int, max_states: int) -> ExtractedModel:
    """Enumerate the exact model of the layout that ``reset(seed=seed)`` generates."""
    source = MinigridSource(env, seed)
    return replace(explore_environment(source, max_states), state_names=_format_state_names(source))


def classify_outcomes(rewards: np.ndarray | float, terminated: np.ndarray | bool) -> np.ndarray:
    """Return the index in ``FEATURE_NAMES`` of each outcome. These mean the same in every layout."""
    return np.where(terminated, np.where(np.greater(rewards, 0), 1, 2), 0)


def add_minigrid_metadata(extracted: ExtractedModel, seed: int) -> ExtractedModel:
    """Add the step limit and the mission, which BabyAI sets in ``reset``, and the outcome features."""
    unwrapped = _reset_copy(extracted.source, seed)
    extracted = replace(extracted, step_limit=unwrapped.max_steps)
    if not isinstance(extracted.source, _UntimedSource):
        return extracted
    rewards = extracted.outcomes.rewards
    classes = classify_outcomes(rewards, extracted.terminated_mask)
    weights = np.zeros(len(FEATURE_NAMES))
    weights[classes] = rewards
    features = {name: (classes == index, weights[index]) for index, name in enumerate(FEATURE_NAMES)}
    return replace(
        extracted,
        task=f"{unwrapped.mission.capitalize()}.",
        native_features=features if np.array_equal(weights[classes], rewards) else {},
    )


def _reset_copy(source: Source, seed: int) -> Any:
    """Return the unwrapped copy of the environment after ``reset``."""
    env = source.create_env()
    env.reset(seed=seed)
    return env.unwrapped


def _encode_layout(unwrapped: Any) -> tuple[bytes, str]:
    return unwrapped.grid.encode().tobytes(), unwrapped.mission


def _format_state_names(source: MinigridSource) -> list[str]:
    keys: Any = list(source.state_indices)
    configurations = dict.fromkeys(key[3] for key in keys)
    configuration_indices = {objects: index for index, objects in enumerate(configurations)}
    names = []
    for row, column, direction, objects in keys:
        name = f"row={row} column={column} facing={DIRECTION_NAMES[direction]}"
        if len(configurations) > 1:
            name += f" objects={configuration_indices[objects]}"
        names.append(name)
    return names
