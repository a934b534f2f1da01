"""Metadata that well-known environments do not publish: action names, state names and task descriptions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import EnumMeta
from typing import Any, TypedDict, Unpack

import gymnasium as gym
import numpy as np

from irl_envs.names import Axes


@dataclass(frozen=True, kw_only=True)
class Description:
    """The metadata of one environment. Fits store the names, so changing one invalidates saved fits.

    Attributes:
        axis_names: The names of the components of an observation.
        event_names: The names of the event features, in ascending order of weight.
    """

    task: str = ""
    action_names: Sequence[str] | None = None
    state_names: Axes | None = None
    axis_names: Sequence[str] = ()
    event_names: Sequence[str] = ()
    terrain: np.ndarray | None = None
    keys: Mapping[str, str] = field(default_factory=dict)
    idle_action: str | None = None
    clock_rate: float = 2.0
    step_limit: int | None = None


class _GridFields(TypedDict, total=False):
    """The fields of a ``Description`` that do not follow from the terrain and the action names."""

    task: str
    event_names: Sequence[str]
    keys: Mapping[str, str]
    step_limit: int | None


def get_class_names(env: gym.Env) -> set[str]:
    """Return the class of the unwrapped environment and its bases, each as ``package.Class``."""
    return {f"{cls.__module__.partition('.')[0]}.{cls.__name__}" for cls in type(env.unwrapped).__mro__}


def describe_environment(env: gym.Env) -> Description:
    """Return the metadata of a well-known environment, or else whatever ``env`` publishes."""
    unwrapped: Any = env.unwrapped
    class_names = get_class_names(env)
    if "gymnasium.FrozenLakeEnv" in class_names:
        terrain = np.where(unwrapped.desc == b"F", ".", unwrapped.desc.astype(str))
        task = "Reach the goal and avoid the holes."
        return _describe_grid(terrain, ["left", "down", "right", "up"], task=task)
    if "gymnasium.CliffWalkingEnv" in class_names:
        task = "Reach the far corner without falling off the cliff."
        terrain = _create_cliff_terrain(unwrapped.shape, cliff_row=-1)
        return _describe_grid(terrain, ["up", "right", "down", "left"], task=task, event_names=["fall"])
    if "gymnasium.TaxiEnv" in class_names:
        return Description(
            task="Pick up the passenger and drop them off at the destination.",
            action_names=["south", "north", "east", "west", "pickup", "dropoff"],
            state_names=Axes(row=5, column=5, passenger=5, destination=4),
            event_names=["driving on after delivery", "illegal pickup or dropoff"],
        )
    if "gymnasium.BlackjackEnv" in class_names:
        return Description(
            task="Get closer to 21 than the dealer without exceeding it.",
            action_names=["stick", "hit"],
            axis_names=["hand", "dealer", "ace"],
            event_names=["loss", "draw"],
            keys={"stick": "space", "hit": "down"},
        )
    if "gymnasium.MountainCarEnv" in class_names:
        return Description(
            task="Drive back and forth to build momentum and reach the flag.",
            action_names=["left", "coast", "right"],
            axis_names=["position", "velocity"],
            keys={"coast": "space"},
            idle_action="coast",
            clock_rate=20,
        )
    if "gymnasium.CartPoleEnv" in class_names:
        axis_names = ["position", "velocity", "angle", "spin"]
        return Description(
            task="Keep the pole upright.", action_names=["left", "right"], axis_names=axis_names
        )
    if "seals.CliffWorldEnv" in class_names:
        action_names = ["north-west", "north-east", "south-west", "south-east"]
        return _describe_grid(
            _create_cliff_terrain((unwrapped.height, unwrapped.width), cliff_row=0),
            action_names,
            task="Reach G and avoid the cliff. The wind blows north.",
            keys=dict(zip(action_names, "qezc", strict=True)),
            step_limit=unwrapped.horizon,
        )
    return Description(
        action_names=_read_action_names(unwrapped), step_limit=getattr(unwrapped, "horizon", None)
    )


def _read_action_names(unwrapped: gym.Env) -> Sequence[str] | None:
    actions = getattr(unwrapped, "actions", None)
    if isinstance(actions, EnumMeta):
        return list(actions.__members__)
    return unwrapped.get_action_meanings() if hasattr(unwrapped, "get_action_meanings") else None


def _describe_grid(
    terrain: np.ndarray, action_names: list[str], **fields: Unpack[_GridFields]
) -> Description:
    axes = Axes(row=terrain.shape[0], column=terrain.shape[1])
    return Description(terrain=terrain, state_names=axes, action_names=action_names, **fields)


def _create_cliff_terrain(shape: tuple[int, int], cliff_row: int) -> np.ndarray:
    terrain = np.full(shape, ".")
    terrain[cliff_row] = "C"
    terrain[cliff_row, 0] = "S"
    terrain[cliff_row, -1] = "G"
    return terrain
