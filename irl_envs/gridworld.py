"""An import path that stored Minari data sets use as their entry point."""

from irl_envs.worlds.gridworld import Gridworld

__all__ = ["Gridworld"]
