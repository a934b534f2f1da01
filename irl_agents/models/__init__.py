"""Models built from tables, from demonstrations or from other models."""

from irl_envs.mdp import as_mdp

__all__ = ["as_mdp"]
