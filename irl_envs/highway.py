"""An import path that stored Minari data sets use as their entry point."""

from irl_envs.worlds.highway import Highway

__all__ = ["Highway"]
