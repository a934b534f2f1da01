"""An import path that stored Minari data sets use as their entry point."""

from irl_envs.worlds.two_goals import TwoGoals

__all__ = ["TwoGoals"]
