"""The result of a learner that matches the expert's feature expectations."""

from dataclasses import dataclass

import numpy as np

from irl_agents.results.fields import Actions
from irl_agents.results.fit import Fit


@dataclass(kw_only=True, eq=False, repr=False)
class MatchingFit(Fit):
    """The result of a learner that matches feature expectations (Abbeel and Ng 2004).

    Its ``policy`` is a ``Mixture`` of planned policies. See ``Fit`` for the inherited fields.

    Attributes:
        nearest_policy: Shape (S,) or (S, A), the planned policy whose feature expectations are nearest to
            the expert's. ``weights`` is the weight vector that it was planned for.
    """

    nearest_policy: Actions[np.ndarray] = Actions()

    @property
    def single_policy(self) -> np.ndarray:
        policy = self.nearest_policy
        return policy.argmax(axis=1) if policy.ndim == 2 else policy

    @property
    def policy_description(self) -> str:
        return "its nearest policy"
