"""Tabular Gymnasium environments that expose their transition model and features.

Importing the package registers the built-in environments. ``WORLD_IDS`` lists their ids.
"""

import gymnasium as gym
import lazy_loader

__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ += ["WORLD_IDS"]


def __dir__() -> list[str]:
    return __all__


def _register_env(class_name: str, module: str, *, max_episode_steps: int) -> str:
    """Register a built-in environment and return its id. Minari data sets store both entry points."""
    env_id = f"{class_name}-v0"
    gym.register(
        env_id,
        entry_point=f"irl_envs.worlds.{module}:{class_name}",
        vector_entry_point=f"irl_envs.worlds.{module}:copies",
        max_episode_steps=max_episode_steps,
    )
    return env_id


WORLD_IDS = (
    _register_env("Gridworld", "gridworld", max_episode_steps=500),
    _register_env("TwoGoals", "two_goals", max_episode_steps=500),
    _register_env("Highway", "highway", max_episode_steps=200),
    _register_env("Maze", "maze", max_episode_steps=500),
    _register_env("Objectworld", "objectworld", max_episode_steps=50),
)
