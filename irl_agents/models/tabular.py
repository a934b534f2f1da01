"""The models that consist of one MDP, and the function that returns the protocol for any model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.derived import DerivedStates
from irl_agents.data.validation import TabularEncoder, validate_dynamics
from irl_agents.likelihood.soft_optimal import SoftOptimalLikelihood
from irl_agents.models.fingerprint import compute_mdp_fingerprint
from irl_agents.models.protocol import ChoiceModel, ModelNames, RewardLike
from irl_agents.models.submodel import ReachableSubmodel
from irl_envs.mdp import Model, TabularMDP, unwrap_model

if TYPE_CHECKING:
    import pandas as pd

REWARD_RELATIVE_TOLERANCE = 1e-9


def get_choice_model(model: Model) -> ChoiceModel:
    """Return the protocol of a model or environment. For ``tasks.mdp`` the result is ``tasks``."""
    return wrap_model(model).get_unstacked_model()


def wrap_model(model: Model) -> ChoiceModel:
    """Return the protocol of a model or environment, and treat ``tasks.mdp`` as a single MDP."""
    unwrapped = unwrap_model(model)
    return unwrapped if isinstance(unwrapped, ChoiceModel) else TabularModel(unwrapped.mdp, model)


class SingleModel(ChoiceModel):
    """A model whose only constituent is ``mdp``."""

    @property
    def task_names(self) -> Sequence[str]:
        return ()

    def create_likelihood(self, demos: Demonstrations) -> SoftOptimalLikelihood:
        """Return the likelihood on the states reachable from ``demos``, so no other affects a fit."""
        mdp = self.mdp
        submodel = ReachableSubmodel(mdp, demos.states)
        sample_counts = mdp.get_sample_counts()
        if sample_counts is not None:
            counts, source_rows = sample_counts
            sample_counts = counts, source_rows.reshape(mdp.allowed.shape)[submodel.states].ravel()
        episodic = mdp.can_end_early and submodel.mdp.can_end_early
        return SoftOptimalLikelihood(
            submodel.mdp, submodel.encode_demonstrations(demos), episodic, sample_counts
        )

    def get_mdp(self, name: str) -> TabularMDP:
        return self.mdp

    def get_environment(self, name: str) -> Model:
        return self.mdp

    def map(self, change: Callable[[Model], Model]) -> Model:
        return change(self.get_environment(""))

    def map_mdps(self, change: Callable[[str, TabularMDP], TabularMDP]) -> TabularMDP:
        return change("", self.mdp)

    def split_demonstrations(self, demos: Demonstrations) -> Iterator[tuple[str, Demonstrations, np.ndarray]]:
        yield "", demos, np.arange(demos.states.size)

    def split(self, array: ArrayLike) -> dict[str, np.ndarray]:
        return {"": np.asarray(array)}

    def join_arrays(self, arrays: Sequence[ArrayLike], fill: int = 0) -> np.ndarray:
        return np.asarray(arrays[0])

    def join_tables(self, tables: "Sequence[pd.DataFrame]") -> "pd.DataFrame":
        return tables[0]

    def validate_rewards(self, reward: RewardLike) -> dict[str, np.ndarray]:
        if isinstance(reward, Mapping):
            raise ValueError("reward is a mapping, but the model has no tasks; pass an array (S,) or (S, A).")
        return {"": self.mdp.validate_reward(reward)}

    def get_termination_data(self, demos: Demonstrations) -> tuple[TabularMDP, Demonstrations] | None:
        return (self.mdp, demos) if self.can_end_early else None

    def compute_fingerprint(self) -> dict[str, str]:
        return compute_mdp_fingerprint(self.mdp)

    def find_ignored_parts(
        self, names: ModelNames, weights: np.ndarray | None, reward: np.ndarray | None
    ) -> set[str]:
        """Ignore the features of a model with terminal states if ``weights`` reproduce ``reward``.

        Version 1 of the fit file hashed the features after adding those of the terminal states.
        """
        mdp = self.mdp
        sizes = (mdp.n_states, mdp.n_actions, mdp.n_features)
        if not mdp.terminal.any() or tuple(map(len, names)) != sizes:
            return set()
        if weights is None or reward is None:
            return {"features"}
        difference = mdp.reward(weights).reshape(mdp.n_states, -1) - reward.reshape(mdp.n_states, -1)
        tolerance = REWARD_RELATIVE_TOLERANCE * np.abs(reward).max()
        return {"features"} if (np.abs(difference) * mdp.valid_pair_mask <= tolerance).all() else set()


class TabularModel(TabularEncoder, SingleModel):
    """The adapter for a plain ``TabularMDP``.

    Args:
        mdp: The MDP.
        source: The environment that ``mdp`` belongs to, or else ``mdp`` itself.
    """

    n_states: int
    n_actions: int
    n_features: int
    action_names: Sequence[str]

    def __init__(self, mdp: TabularMDP, source: Model) -> None:
        super().__init__(mdp)
        self._source = source
        self.n_states = mdp.n_states
        self.n_actions = mdp.n_actions
        self.n_features = mdp.n_features
        self.action_names = mdp.action_names
        self.feature_names = mdp.feature_names

    @property
    def mdp(self) -> TabularMDP:
        return self.model

    @property
    def can_end_early(self) -> bool:
        return self.mdp.can_end_early

    def get_environment(self, name: str) -> Model:
        return self._source

    def get_base_model(self) -> Model:
        return self._source


class DerivedMDP(TabularMDP, SingleModel):
    """An MDP that is derived from a ``source`` model. Demonstrations use the states of ``source``.

    ``replace`` preserves the subclass and the ``source``, unless it changes the ``state_names``.
    """

    source: ChoiceModel
    state_names: DerivedStates

    def __init__(self, source: ChoiceModel, **arguments: Any) -> None:
        super().__init__(**arguments)
        vars(self)["source"] = source

    @property
    def model(self) -> TabularMDP:
        return self

    @property
    def can_end_early(self) -> bool:
        return super().can_end_early and self.state_names.episodic

    def _validate_demonstrations(self, demos: Demonstrations) -> Demonstrations:
        return validate_dynamics(self, self.convert_labels(demos))

    def _create_copy(self, arguments: dict[str, Any]) -> TabularMDP:
        if self.state_names != arguments["state_names"]:
            return super()._create_copy(arguments)
        return type(self)(self.source, **arguments)
