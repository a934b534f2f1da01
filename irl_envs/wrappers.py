"""Inspection of Gymnasium wrappers, which can make an environment differ from its tabular model."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

# By package, the wrappers that render, log or autoreset. A private copy of an environment omits them.
_SIDE_EFFECT_WRAPPERS = {
    "gymnasium": {
        "Autoreset",
        "HumanRendering",
        "RecordEpisodeStatistics",
        "RecordVideo",
        "RenderCollection",
    },
    "minari": {"DataCollector"},
    "stable_baselines3": {"Monitor"},
}
# By package, the other wrappers that change no transition and no reward.
_PASSIVE_WRAPPERS = {
    "gymnasium": {"OrderEnforcing", "PassiveEnvChecker", "TimeLimit"},
    "seals": {"ExposePOMDPStateWrapper"},
}
_WRAPPERS = (gym.Wrapper, gym.vector.VectorWrapper)
REWARD_WRAPPERS = (gym.RewardWrapper, gym.vector.VectorRewardWrapper, gym.wrappers.NormalizeReward)
# Wrappers that depend only on the reward value, so they apply to an array. ClipReward is a subclass.
REWARD_TRANSFORMS = (gym.wrappers.TransformReward,)


def unwrap_env(env: object, *, supported: tuple[type, ...] = ()) -> Any:
    """Return the unwrapped environment. Reject wrappers that may change a step, unless ``supported``."""
    for wrapper in list_wrappers(env):
        if _can_change_steps(type(wrapper)) and not isinstance(wrapper, supported):
            raise ValueError(
                f"The wrapper {type(wrapper).__name__} may change rewards, actions or observations, and "
                "the tabular model does not reflect that. Apply the change to the model or its reward, "
                "or pass env.unwrapped to ignore the wrapper."
            )
    return getattr(env, "unwrapped", env)


def transform_rewards(env: object, rewards: np.ndarray) -> np.ndarray:
    """Apply the ``REWARD_TRANSFORMS`` wrappers of ``env`` to ``rewards``, innermost first."""
    for wrapper in reversed(list(list_wrappers(env))):
        if isinstance(wrapper, REWARD_TRANSFORMS):
            unique_rewards, inverse_indices = np.unique(rewards, return_inverse=True)
            transformed_rewards = [wrapper.reward(reward) for reward in unique_rewards.tolist()]
            rewards = np.array(transformed_rewards, dtype=float)[inverse_indices]
    return rewards


def list_wrappers(env: object) -> Iterator[gym.Wrapper | gym.vector.VectorWrapper]:
    """Yield the wrappers of ``env``, outermost first."""
    while isinstance(env, _WRAPPERS):
        yield env
        env = env.env


def has_only_side_effects(wrapper: gym.Wrapper) -> bool:
    """Return whether ``wrapper`` only renders, logs or autoresets."""
    cls = type(wrapper)
    return any(_is_listed(base, _SIDE_EFFECT_WRAPPERS) for base in cls.__mro__) and not _can_change_steps(cls)


def _is_listed(cls: type, names_by_package: dict[str, set[str]]) -> bool:
    return cls.__name__ in names_by_package.get(cls.__module__.partition(".")[0], ())


def _can_change_steps(cls: type) -> bool:
    """Return whether ``step`` or ``reset`` is overridden before the first known wrapper in the MRO."""
    for base in cls.__mro__:
        if (
            base in _WRAPPERS
            or _is_listed(base, _SIDE_EFFECT_WRAPPERS)
            or _is_listed(base, _PASSIVE_WRAPPERS)
        ):
            break
        if {"step", "reset"} & vars(base).keys():
            return True
    return False
