"""The interface that every model variant implements."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.encoding import Encoder
from irl_agents.likelihood.base import Likelihood
from irl_agents.models.habits import Habits
from irl_agents.solvers.policies import Policy, average_probabilities
from irl_envs.mdp import MDPProvider, Model, TabularMDP

if TYPE_CHECKING:
    import pandas as pd

# One array for all states, or one array for each task by name.
RewardLike: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | Mapping[int, ArrayLike]
# The state, action and feature names of a model.
ModelNames: TypeAlias = tuple[Sequence[str], Sequence[str], Sequence[str]]


class ChoiceModel(Encoder, MDPProvider):
    """One or more MDPs with shared features, and the mapping of a user's data onto them.

    ``get_choice_model`` returns one for any model or environment. The constituent MDPs are addressed by
    task name, and the only MDP of a model without tasks has the name ``""``. Arrays of shape (S,) or
    (S, A) list the states of one MDP after another, as ``mdp`` does.

    Attributes:
        lists_states: Whether a fit stores a reward and a policy for every state. If not, it stores only
            weights, because ``mdp`` is too large to build by default.
        habits: The previous-state data, if the model or its source is a result of ``with_memory``.
    """

    feature_names: Sequence[str]
    lists_states = True
    habits: Habits | None = None

    if TYPE_CHECKING:  # at run time, properties would shadow the fields of a TabularMDP subclass

        @property
        def n_states(self) -> int: ...

        @property
        def n_actions(self) -> int: ...

        @property
        def n_features(self) -> int: ...

        @property
        def action_names(self) -> Sequence[str]: ...

    # Estimation and prediction

    @abstractmethod
    def create_likelihood(self, demos: Demonstrations) -> Likelihood:
        """Return the likelihood of the choices in encoded ``demos``."""

    def predict(self, demos: Demonstrations, policy: Policy | None, weights: np.ndarray | None) -> np.ndarray:
        """Return the action probabilities (N, A) at each row of encoded ``demos``.

        Args:
            demos: The result of ``encode``.
            policy: A fit's policy. It may be None only if ``lists_states`` is false.
            weights: A fit's weights (K,), which are used if ``policy`` is None.
        """
        if policy is None:
            raise ValueError("policy is None, but this model needs a policy to predict actions.")
        return average_probabilities(self.mdp, policy)[demos.states]

    def get_action_mask(self, demos: Demonstrations) -> np.ndarray:
        """Return the mask (N, A) of the available actions at each row of encoded ``demos``."""
        return self.mdp.allowed[demos.states]

    @property
    @abstractmethod
    def can_end_early(self) -> bool:
        """Whether the actions can affect when an episode terminates. A fixed horizon does not count."""

    # Constituent MDPs

    @property
    @abstractmethod
    def task_names(self) -> Sequence[str]:
        """The values that a ``task`` column can have. Empty if the model ignores that column."""

    @property
    def mdp_names(self) -> Sequence[str]:
        """The names of the constituent MDPs, in the order of their states."""
        return self.task_names or ("",)

    @abstractmethod
    def get_mdp(self, name: str) -> TabularMDP:
        """Return the constituent MDP with one of the ``mdp_names``."""

    @abstractmethod
    def get_environment(self, name: str) -> Model:
        """Return the environment that was given for a constituent MDP, or else that MDP."""

    def get_defining_mdps(self) -> Iterable[TabularMDP]:
        """Return the MDPs that determine all constituent MDPs. By default they are the same."""
        return map(self.get_mdp, self.mdp_names)

    @abstractmethod
    def map(self, change: Callable[[Model], Model]) -> Model:
        """Return the model with ``change`` applied to each result of ``get_environment``."""

    @abstractmethod
    def map_mdps(self, change: Callable[[str, TabularMDP], TabularMDP]) -> "TabularMDP | ChoiceModel":
        """Return the model with each constituent MDP replaced by ``change(name, mdp)``."""

    @abstractmethod
    def split_demonstrations(self, demos: Demonstrations) -> Iterator[tuple[str, Demonstrations, np.ndarray]]:
        """For each MDP in encoded ``demos``, yield its name, its episodes in its indices, and their rows."""

    @abstractmethod
    def split(self, array: ArrayLike) -> dict[str, np.ndarray]:
        """Return each constituent MDP's part of an array (S,) or (S, A)."""

    @abstractmethod
    def join_arrays(self, arrays: Sequence[ArrayLike], fill: int = 0) -> np.ndarray:
        """Invert ``split``. An action that an MDP lacks gets the value ``fill``."""

    @abstractmethod
    def join_tables(self, tables: "Sequence[pd.DataFrame]") -> "pd.DataFrame":
        """Concatenate one table for each constituent MDP, with a ``task`` column if there are tasks."""

    @abstractmethod
    def validate_rewards(self, reward: RewardLike) -> dict[str, np.ndarray]:
        """Validate ``reward`` and return each constituent MDP's part of it."""

    # Related models

    def get_unstacked_model(self) -> "ChoiceModel":
        """Return the ``Tasks`` whose ``mdp`` this model is, or else this model."""
        return self

    def get_base_model(self) -> Model:
        """Return the model or environment without any finite horizon or memory that was added to it."""
        return self

    def get_source_states(self, states: np.ndarray) -> np.ndarray:
        """Return ``states`` as states of the model to which the last horizon or memory was added."""
        return states

    @abstractmethod
    def get_termination_data(self, demos: Demonstrations) -> tuple[TabularMDP, Demonstrations] | None:
        """Return the base MDP and encoded ``demos`` in its indices, to analyze the choice of terminal state.

        The result is None if the actions cannot end an episode, or if each task has its own terminal states.
        """

    def match_initial_distribution(self, demos: Demonstrations) -> TabularMDP:
        """Return ``mdp`` with each task's initial probability set to its frequency in ``demos``."""
        return self.mdp

    def extend_to_episodes(self, *datasets: Demonstrations) -> "ChoiceModel":
        """Return the model with the tasks that ``datasets`` need, if it derives its tasks from episodes."""
        return self

    # Identification

    def get_sizes(self) -> dict[str, int]:
        """Return the counts that describe the model in a report."""
        return {"states": self.n_states, "actions": self.n_actions, "features": self.n_features}

    @abstractmethod
    def compute_fingerprint(self) -> dict[str, str]:
        """Return a size or a hash for each part of the model that must match for a fit to apply."""

    def find_ignored_parts(
        self, names: ModelNames, weights: np.ndarray | None, reward: np.ndarray | None
    ) -> set[str]:
        """Return the fingerprint keys and name attributes in which a fit's model may differ from this one.

        Args:
            names: The names in the fit's model.
            weights: The fit's weights (K,), if any.
            reward: The fit's reward (S,) or (S, A), if any.
        """
        return set()
