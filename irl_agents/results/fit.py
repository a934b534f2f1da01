"""The result that every learner returns."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import FrozenInstanceError, dataclass, field
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.rollout import parse_initial, rollout
from irl_agents.io.fit_file import read_fit_file, write_fit_file
from irl_agents.io.labels import find_indices, has_ambiguous_integers
from irl_agents.likelihood.terms import add_lapses
from irl_agents.models.tabular import get_choice_model, wrap_model
from irl_agents.models.tasks import Tasks, as_model
from irl_agents.results.fields import (
    Actions,
    Array,
    Field,
    MaybeNone,
    Plain,
    StateCounts,
    get_declared_fields,
)
from irl_agents.results.model_record import ModelRecord
from irl_agents.results.policies import compute_optimal_policy
from irl_agents.results.population import Population
from irl_agents.results.storage import deserialize_fit, serialize_fit, validate_extras
from irl_agents.results.tables import create_labeled_table
from irl_agents.solvers.policies import Mixture
from irl_envs import checks
from irl_envs.local_actions import get_action_labels, get_action_set
from irl_envs.mdp import Model, TabularMDP, as_mdp
from irl_envs.names import Axes
from irl_envs.sampling import Seed

if TYPE_CHECKING:
    import pandas as pd

MAX_LISTED_STATES = 100_000
MIN_REPORTED_TAIL_FRACTION = 0.005


def count_initial_states(demos: Demonstrations) -> np.ndarray:
    """Return the ``initial_counts`` of encoded ``demos``."""
    return np.column_stack(np.unique(demos.states[demos.offsets[:-1]], return_counts=True))


@dataclass(kw_only=True, eq=False, repr=False)
class Fit:
    """An immutable learned reward with its policy. Every learner returns a ``Fit`` or a subclass.

    Array shapes refer to S states, A actions and K features. A field that only other subclasses declare
    reads as None.

    Attributes:
        learner: The name of the learner.
        weights: Shape (K,), in the units of the features. None if the reward is not linear.
        reward: Shape (S,) or (S, A).
        policy: Actions of shape (S,), or a ``Mixture``.
        history: One dictionary of metrics per iteration.
        converged: Whether the learner converged.
        planner_calls: The number of times that the learner solved the model.
        tail_share: The fraction of the expert's discounted time that lies after the ends of truncated
            episodes, and is therefore estimated.
        initial_counts: Shape (M, 2), each initial state of the demonstrations and its number of episodes.
        model: The ``ModelRecord`` (names and fingerprint) of the fit's model.
        extras: Additional numbers, strings or arrays by name, which are saved with the fit.
        mdp: The model itself. It is not saved, but can be passed to ``load``.

    Example:
        >>> import numpy as np
        >>> from irl_agents import Fit
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP(np.tile(np.eye(2), (2, 1, 1)), discount=0.9)  # action a leads to state a
        >>> Fit.from_weights("example", mdp, [0.0, 1.0]).save("fit.npz")
        >>> Fit.load("fit.npz", mdp).policy.tolist()
        [1, 1]
    """

    learner: Plain[str] = Plain(str, default="")
    weights: Array[np.ndarray | MaybeNone] = Array("K")
    reward: Array[np.ndarray | MaybeNone] = Array("S", "SA")
    policy: Actions[np.ndarray | Mixture | MaybeNone] = Actions()
    history: Plain[list[dict[str, float]]] = Plain(list, default=list)
    converged: Plain[bool] = Plain(bool, default=True)
    planner_calls: Plain[int] = Plain(int, default=0)
    tail_share: Plain[float | None] = Plain(int, float)
    initial_counts: StateCounts[np.ndarray | MaybeNone] = StateCounts()
    model: Field[ModelRecord] = Field()
    extras: dict[str, ArrayLike] = field(default_factory=dict)
    mdp: TabularMDP | Tasks | None = None

    # The subclasses, by the names under which they are stored.
    SUBCLASSES: ClassVar[dict[str, type["Fit"]]] = {}

    def __init_subclass__(cls) -> None:
        Fit.SUBCLASSES[cls.__name__] = cls

    @classmethod
    def from_reward(
        cls,
        learner: str,
        model: Model,
        reward: ArrayLike,
        *,
        extras: Mapping[str, ArrayLike] | None = None,
        **fields: Any,
    ) -> Self:
        """Create a fit from an arbitrary reward.

        Args:
            learner: The learner name to report.
            model: A model, or an environment that has one.
            reward: Shape (S,) or (S, A).
            extras: Numbers, strings or arrays to save with the fit.
            **fields: Other fields. Unless ``policy`` is given, it is planned on first use.

        Returns:
            The fit.

        Raises:
            ValueError: If ``reward`` is invalid for ``model``, or saving ``extras`` would need pickle.
        """
        mdp = as_model(model)
        reward = mdp.validate_reward(reward).copy()
        fields.setdefault("policy", partial(compute_optimal_policy, mdp, reward))
        record = partial(ModelRecord.from_model, model)
        return cls(
            learner=learner, reward=reward, model=record, mdp=mdp, extras=validate_extras(extras), **fields
        )

    @classmethod
    def from_weights(cls, learner: str, model: Model, weights: ArrayLike, **fields: Any) -> Self:
        """Create a fit from the weights of a linear reward.

        Args:
            learner: The learner name to report.
            model: A model, or an environment that has one.
            weights: Shape (K,), one weight for each feature.
            **fields: Other fields, as for ``from_reward``.

        Returns:
            The fit. On a route network it has no ``reward`` or ``policy``, unless ``policy`` is given.

        Raises:
            ValueError: If ``weights`` is not finite or has the wrong shape.
        """
        weights = checks.as_finite_array("weights", weights).copy()
        mdp = as_model(model)
        if get_choice_model(model).lists_states or "policy" in fields:
            return cls.from_reward(learner, model, mdp.reward(weights), weights=weights, **fields)
        fields["extras"] = validate_extras(fields.get("extras"))
        return cls(
            learner=learner, weights=weights, model=partial(ModelRecord.from_model, mdp), mdp=mdp, **fields
        )

    def replace(self, **changes: object) -> Self:
        """Copy the fit with some fields changed. Fields that depend on them are not recomputed.

        Args:
            **changes: The new values, by field name.

        Returns:
            The copy.
        """
        changed = copy(self)
        vars(changed).update(changes)
        return changed

    @property
    def single_policy(self) -> np.ndarray | MaybeNone:
        """One deterministic policy of shape (S,), for plots and tables."""
        policy = self.policy
        if isinstance(policy, Mixture):
            policy = policy.policies[policy.weights.argmax()]
        return policy.argmax(axis=1) if policy is not None and policy.ndim == 2 else policy

    @property
    def policy_description(self) -> str:
        """A description of ``single_policy``, for plot titles."""
        return "its policy" if self.reward is None else "its reward's optimal policy"

    def predict_rows(self, model: Model, demos: Demonstrations) -> tuple[np.ndarray, bool]:
        """Predict the action in each row of demonstrations, using only the earlier rows.

        Args:
            model: The fit's model.
            demos: Encoded episodes with N rows in total.

        Returns:
            The action probabilities (N, A), and whether they are a probabilistic forecast. If they are not,
            they can be scored for accuracy only.
        """
        choice_model = wrap_model(model)
        policy = self.policy if self.soft_policy is None else self.soft_policy
        probabilities = choice_model.predict(demos, policy, self.weights)
        if policy is None and self.lapse_rate:
            probabilities = add_lapses(probabilities, choice_model.get_action_mask(demos), self.lapse_rate)
        return probabilities, policy is None or self.soft_policy is not None

    def get_population(self) -> Population:
        """Describe the demonstrators that predictions are made for.

        Returns:
            Their reward weights, mixing weights and lapse rates.

        Raises:
            ValueError: If the fit has no ``weights``.
        """
        if self.weights is None:
            raise ValueError(
                f"A fit of {self.learner} has no weights to predict with; use fit.transfer(model)."
            )
        return Population(self.weights[None], soft=self.soft_policy is not None)

    def sample_populations(self, count: int, rng: np.random.Generator) -> list[Population]:
        """Draw populations from the uncertainty of the fit. Their quantiles give interval limits.

        Args:
            count: The number of draws.
            rng: The random number generator.

        Returns:
            ``count`` populations in the format of ``get_population``.

        Raises:
            ValueError: If the fit has no covariance.
        """
        raise ValueError(f"A fit of {self.learner} has no covariance to draw from.")

    def get_initial_distribution(self, mdp: TabularMDP) -> np.ndarray:
        """Return the empirical distribution of the demonstrations' first states.

        Args:
            mdp: The fit's MDP.

        Returns:
            Shape (S,). It is ``mdp.initial`` if the fit has no ``initial_counts``.
        """
        if self.initial_counts is None:
            return mdp.initial
        states, counts = self.initial_counts.T
        return np.bincount(states, counts, mdp.n_states) / counts.sum()

    def simulate(
        self, model: Model, *, episodes: int, steps: int, seed: Seed, initial: ArrayLike | None = None
    ) -> Demonstrations:
        """Simulate the fitted population, with its stochastic policies if it has any.

        Args:
            model: The fit's own model.
            episodes: The number of episodes.
            steps: The maximum number of actions in an episode.
            seed: The random seed or generator.
            initial: A distribution (S,) or one state. By default, episodes start as the demonstrations do.

        Returns:
            The episodes, in the model's labels.

        Raises:
            ValueError: If the fit belongs to another model, or to a route network.
        """
        self.validate_model(model)
        if not self._has_state_arrays:
            raise ValueError(
                "This fit has no policy by state to simulate; for a route network, use sample_routes."
            )
        mdp = as_mdp(model)
        distribution = self.get_initial_distribution(mdp) if initial is None else parse_initial(mdp, initial)
        return self._simulate_episodes(mdp, distribution, episodes, steps, seed)

    def _simulate_episodes(
        self, mdp: TabularMDP, initial: np.ndarray, episodes: int, steps: int, seed: Seed
    ) -> Demonstrations:
        policy = self.policy if self.soft_policy is None else self.soft_policy
        return rollout(mdp, policy, episodes=episodes, steps=steps, seed=seed, initial=initial)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit to a file, without pickle.

        Args:
            path: The ``.npz`` file to write.
        """
        write_fit_file(path, *serialize_fit(self))

    @staticmethod
    def load(path: str | PathLike[str], model: Model | None = None) -> "Fit":
        """Read a saved fit.

        Args:
            path: The file that ``save`` wrote.
            model: The fit's model, which counterfactuals and some posterior draws need.

        Returns:
            The fit, of the class that was saved.

        Raises:
            ValueError: If the file is damaged, or the fit belongs to another model.
        """
        fit = read_fit_file(path, partial(deserialize_fit, Fit.SUBCLASSES | {"Fit": Fit}))
        return fit if model is None else fit.attach_model(model, str(path))

    def attach_model(self, model: Model, subject: str = "The fit") -> Self:
        """Validate a model and attach it to a copy of the fit.

        Args:
            model: The fit's model, or an environment that has it.
            subject: The name of the fit in an error message.

        Returns:
            A copy whose ``mdp`` is that model.

        Raises:
            ValueError: If the fit belongs to another model.
        """
        self.validate_model(model, subject)
        return self.replace(mdp=as_model(model))

    def validate_model(self, model: Model, subject: str = "The fit") -> None:
        """Check that the fit belongs to a model. The initial distribution may differ.

        Args:
            model: A model, or an environment that has one.
            subject: The name of the fit in an error message.

        Raises:
            ValueError: If the fit belongs to another model.
        """
        self.model.validate_model(model, subject, self.weights, self.reward)

    def transfer(self, model: Model) -> "Fit":
        """Apply the weights to another model that has the same features.

        Args:
            model: A model, or an environment that has one. Features are matched by name.

        Returns:
            A fit with the reward and the policy of ``model``.

        Raises:
            ValueError: If the fit has no ``weights``, or the features do not match.
        """
        if self.weights is None:
            missing = "reward" if self.reward is None else "weights"
            raise ValueError(f"A fit of {self.learner} has no {missing} to transfer to another model.")
        weights = self.weights[self.match_features(as_model(model).feature_names)]
        return Fit.from_weights(self.learner, model, weights, converged=self.converged, extras=self.extras)

    def match_features(self, names: Sequence[str]) -> np.ndarray:
        """Match the features of another model to those of the fit. Unnamed features match by position.

        Args:
            names: The K feature names of the other model.

        Returns:
            Shape (K,), the index of each of ``names`` among the fit's features.

        Raises:
            ValueError: If the numbers of features differ, or a name is unknown.
        """
        fit_names = self.model.feature_names
        if len(fit_names) != len(names):
            raise ValueError(f"The fit has {len(fit_names)} features, but this model has {len(names)}.")
        is_unnamed = Axes(index=len(names)) in (fit_names, names)
        if fit_names == names or (
            is_unnamed and not has_ambiguous_integers(fit_names) and not has_ambiguous_integers(names)
        ):
            return np.arange(len(names))
        indices = find_indices(names, fit_names)
        if (indices < 0).any():
            raise ValueError(
                f"The fit has no weight for this model's feature {names[int(indices.argmin())]!r}."
            )
        return indices

    def summary(self) -> "pd.DataFrame":
        """Tabulate the estimates.

        Returns:
            The weights by feature, or the result of ``by_state`` if the fit has only a reward.

        Raises:
            ValueError: If the fit has neither weights nor a reward.
        """
        if self.weights is None and self.reward is not None:
            return self.by_state()
        if self.weights is None:
            raise ValueError(f"A fit of {self.learner} has a policy and no weights.")
        return create_labeled_table(
            "feature", self.model.feature_names, {"weight": self.weights}, unidentified=[]
        )

    def by_state(self) -> "pd.DataFrame":
        """Tabulate the reward and the policy, in the model's labels.

        Returns:
            A table by state, with ``action`` and either ``reward`` or one reward column per action.

        Raises:
            ValueError: If the fit belongs to a route network, and so stores only weights.
        """
        if not self._has_state_arrays:
            raise ValueError(
                "This fit has no results by state; call by_state on fit.transfer(network[destination])."
            )
        action_set = get_action_set(self.model.action_names)
        columns = {}
        if self.reward is not None:
            names = (
                ["reward"]
                if self.reward.ndim == 1
                else [f"reward({name})" for name in self.model.action_names]
            )
            columns = dict(zip(names, self.reward.reshape(-1, len(names)).T, strict=True))
        actions = self.single_policy
        if actions is not None:
            columns["action"] = get_action_labels(self.model.action_names, np.arange(actions.size), actions)
        return create_labeled_table("state", self.model.state_names, columns | action_set.get_label_columns())

    def tables(self) -> "dict[str, pd.DataFrame]":
        """Collect the tables that ``irl train`` saves next to the fit.

        Returns:
            The tables by name, such as ``weights`` and ``states``.
        """
        tables = {} if self.weights is None else {"weights": self.summary()}
        if len(self.model.state_names) <= MAX_LISTED_STATES and self._has_state_arrays:
            tables["states"] = self.by_state()
        return tables

    def notes(self) -> list[str]:
        """Collect the notes that ``irl train`` prints below the results.

        Returns:
            One string for each note.
        """
        if (self.tail_share or 0) < MIN_REPORTED_TAIL_FRACTION:
            return []
        return [
            f"{self.tail_share:.0%} of the expert's discounted time "
            "lies after the ends of truncated episodes, and is estimated."
        ]

    @property
    def _has_state_arrays(self) -> bool:
        return self.reward is not None or self.policy is not None

    def __getattr__(self, name: str) -> Any:
        if any(name in get_declared_fields(cls) for cls in Fit.SUBCLASSES.values()):
            return vars(self).get("extras", {}).get(name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    # A frozen dataclass would force every user's subclass to declare frozen=True as well.
    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self) or name not in self.__dataclass_fields__:
            self.__delattr__(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(
            f"A fit is immutable, so {name} cannot change. Create one with Fit.from_weights."
        )

    def __repr__(self) -> str:
        weights = "no" if self.weights is None else len(self.weights)
        progress = f"{len(self.history)} iterations, converged={self.converged}"
        return f"Fit({self.learner}, {weights} weights, {progress})"
