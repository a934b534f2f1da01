"""Serialization of an environment, from which private copies are made."""

import io
import pickle
from collections.abc import Mapping

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from irl_envs.wrappers import has_only_side_effects

_PICKLING_ERRORS = (TypeError, pickle.PicklingError)


def serialize_env(env: gym.Env) -> bytes:
    """Pickle ``env`` with its current attributes, without the wrappers that render, log or autoreset.

    Attributes that cannot be pickled, such as pygame surfaces, get the values that the constructor sets.

    Raises:
        ValueError: If ``env`` cannot be pickled, and has no ``spec`` from which to construct it.
    """
    buffer = io.BytesIO()
    try:
        _EnvPickler(buffer).dump(env)
    except _PICKLING_ERRORS as error:
        raise ValueError(
            f"{env} cannot be copied ({error}). Pass an environment from gym.make, or one that has not "
            "rendered, with wrappers that can be pickled."
        ) from None
    return buffer.getvalue()


class _EnvPickler(cloudpickle.Pickler):  # type: ignore[misc]  # cloudpickle has no type annotations
    def reducer_override(self, obj: object) -> object:
        if isinstance(obj, gym.Wrapper):
            if has_only_side_effects(obj):
                return _return_env, (obj.env,)
        elif isinstance(obj, gym.Env) and obj.spec is not None and not _is_picklable(obj):
            attributes = {name: value for name, value in vars(obj).items() if _is_picklable(value)}
            return _make_unwrapped, (obj.spec,), attributes, None, None, _set_attributes
        return super().reducer_override(obj)


def _is_picklable(value: object) -> bool:
    try:
        cloudpickle.dumps(value)
    except _PICKLING_ERRORS:
        return False
    return True


def _return_env(env: gym.Env) -> gym.Env:
    return env


def _make_unwrapped(spec: EnvSpec) -> gym.Env:
    return gym.make(spec).unwrapped


def _set_attributes(env: gym.Env, attributes: Mapping[str, object]) -> None:
    vars(env).update(attributes)
