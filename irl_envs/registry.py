"""Entry points and constructor options of the environments in Gymnasium's registry."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from irl_envs.env import TabularEnv

Value = TypeVar("Value")


def vectorised(build: Callable[..., TabularEnv]) -> Callable[..., gym.vector.VectorEnv]:
    """Return a ``vector_entry_point`` with which ``gym.make_vec`` creates a ``TabularVectorEnv``.

    Args:
        build: A ``TabularEnv`` subclass, or a function that returns a ``TabularEnv``.

    Returns:
        A function of ``num_envs``, ``max_episode_steps`` and the keyword arguments of ``build``, to pass
        to ``gym.register``.

    Example:
        >>> from irl_envs import TabularEnv, TabularMDP, grid_moves, vectorised
        >>> def create_env():
        ...     return TabularEnv(TabularMDP(grid_moves((1, 3)), discount=0.9), [0, 0, 1])
        >>> vectorised(create_env)(num_envs=4).num_envs
        4
    """
    return partial(_create_vector_env, build)


def _create_vector_env(
    env_creator: Callable[..., TabularEnv],
    /,
    num_envs: int,
    max_episode_steps: int | None = None,
    **options: object,
) -> gym.vector.VectorEnv:
    from irl_envs.vector import create_vector_env  # imports numba, which a single environment does not need

    return create_vector_env(env_creator, num_envs, max_episode_steps, **options)


def load_entry_point(env_id: str) -> Callable[..., gym.Env | gym.vector.VectorEnv]:
    """Return the class or function that creates a registered environment."""
    entry_point = gym.registry[env_id].entry_point
    return entry_point if callable(entry_point) else load_env_creator(str(entry_point))


def can_be_tabular(env_id: str) -> bool:
    """Return whether the entry point is a ``TabularEnv`` subclass, or a function, which might return one."""
    env_creator = load_entry_point(env_id)
    return not isinstance(env_creator, type) or issubclass(env_creator, TabularEnv)


def get_default_options(env_id: str) -> dict[str, object]:
    """Return the default of each named constructor option, or None for an option without a default."""
    signature_defaults = {
        name: None if parameter.default is parameter.empty else parameter.default
        for name, parameter in inspect.signature(load_entry_point(env_id)).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    defaults = signature_defaults | gym.registry[env_id].kwargs
    return {name: value for name, value in defaults.items() if name != "render_mode"}


def has_variadic_options(env_id: str) -> bool:
    """Return whether the entry point accepts ``**kwargs``."""
    parameters = inspect.signature(load_entry_point(env_id)).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def merge_options(env_id: str, options: dict[str, Value], overrides: dict[str, Value]) -> dict[str, Value]:
    """Apply ``overrides`` to ``options``, and drop the options that are mutually exclusive with them."""
    exclusive_groups = getattr(load_entry_point(env_id), "rival_options", ())
    overridden_groups = [group for group in exclusive_groups if overrides.keys() & set(group)]
    remaining_options = {
        name: value
        for name, value in options.items()
        if not any(name in group for group in overridden_groups)
    }
    return remaining_options | overrides


def list_candidate_ids() -> list[str]:
    """Return the registered ids that may create a ``TabularEnv``.

    Gymnasium's built-in environments are skipped, because none is tabular and they are slow to import.
    """
    env_ids = []
    for env_id, spec in list(gym.registry.items()):
        entry_point = spec.entry_point
        import_path = entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
        try:
            if not import_path.startswith("gymnasium.") and can_be_tabular(env_id):
                env_ids.append(env_id)
        except (ImportError, gym.error.Error):  # the environment requires a package that is not installed
            continue
    return env_ids
