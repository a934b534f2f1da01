"""Validation of the arguments that ``record`` and ``watch`` share."""

import gymnasium as gym

from irl_agents.results.model_record import ModelRecord
from irl_envs import checks
from irl_envs.adapters.conversion import CONVERSION_OPTIONS, from_gymnasium
from irl_envs.adapters.converted import ConvertedEnv
from irl_envs.adapters.source import get_env_name
from irl_envs.env import TabularEnv, is_tabular, world_of

DEFAULT_DISCOUNT = 0.99  # for an environment that does not define one


def get_drawable_environment(env: gym.Env, record: ModelRecord | None = None) -> TabularEnv:
    """Return the ``TabularEnv`` inside ``env``, or else convert ``env`` with the options in ``record``.

    Raises:
        ValueError: If ``env`` is not an environment, or cannot be rendered.
    """
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be an environment, such as gym.make('TwoGoals-v0'), not {env}.")
    tabular_env = world_of(env) if is_tabular(env) else None
    if tabular_env is None:
        stored_options = (record.world_options or {}) if record and record.world == get_env_name(env) else {}
        env_options = env.spec.kwargs if env.spec else {}
        conversion_options = {
            name: stored_options[name]
            for name in CONVERSION_OPTIONS
            if name in stored_options and name not in env_options
        }
        discount = float(record.parts["discount"]) if record else DEFAULT_DISCOUNT
        tabular_env = from_gymnasium(env, discount=discount, **conversion_options)
    tabular_env.scene()  # raises if there is no renderer
    return tabular_env


def is_estimated(env: TabularEnv) -> bool:
    """Return whether the model was estimated by sampling. Episodes then run in the original environment."""
    return isinstance(env, ConvertedEnv) and env.mdp.samples is not None


def validate_rate(rate: float | None) -> float | None:
    """Return ``rate``, or raise ValueError unless it is None or a positive number."""
    if rate is not None and checks.validate_number("rate", rate) == 0:
        raise ValueError(f"rate must be a positive number of steps per second, not {rate!r}.")
    return rate
