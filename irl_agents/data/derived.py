"""The state names of models that are derived from other models."""

from irl_envs.names import LazyNames


class DerivedStates(LazyNames):
    """The state names of a finite-horizon, memory, multi-task or route model.

    Attributes:
        episodic: Whether a source model has terminal states other than those of a fixed horizon.
    """

    episodic: bool
