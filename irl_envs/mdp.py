"""The tabular Markov decision process: the information about an environment that learners use."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from irl_envs import checks
from irl_envs.features import FeatureMap
from irl_envs.limits import check_limit
from irl_envs.local_actions import get_action_labels
from irl_envs.names import validate_names
from irl_envs.terminal_features import compute_entry_features
from irl_envs.wrappers import REWARD_WRAPPERS, unwrap_env

ROW_SUM_ROUNDING_ERROR = 2e-15  # a transition row whose sum is further from 1 is normalized

MatrixLike: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix


class MDPProvider(ABC):
    """A model that can be represented as a single ``TabularMDP``."""

    @property
    @abstractmethod
    def mdp(self) -> "TabularMDP":
        """The equivalent ``TabularMDP``."""


@dataclass(frozen=True, init=False, eq=False, repr=False)
class TabularMDP(MDPProvider):
    """A finite Markov decision process without a reward. It is immutable and validated on construction.

    Shapes use S for the number of states, A for actions and K for features. Each argument is also an
    attribute.

    Args:
        transitions: The transition probabilities, dense (S, A, S) or sparse (S * A, S). They are stored as
            CSR with row ``s * A + a``. The rows of terminal states and masked actions may be empty.
        discount: The discount factor, from 0 to 1. A discount of 1 requires terminal states.
        features: Dense or sparse (S, K), dense (S, A, K) or sparse (S * A, K). The default is one
            indicator per state. A terminal state's features are added to the transitions that enter it.
        arrival_features: Shape (S, K), if ``features`` include ``transitions @ arrival_features``, the
            expected features of the next state. ``replace`` then recomputes that term for new transitions.
        initial: Shape (S,), the initial distribution. The default is uniform over the non-terminal states.
        terminal: Shape (S,), a mask of the terminal states. Entering one ends the episode, and its value
            is 0. By default there are none.
        allowed: Shape (S, A), a mask of the available actions. By default all are available.
        samples: Shape (S, A), the number of observed transitions from which each row was estimated.
            None if the transition probabilities are known.
        state_names: One distinct name per state, for messages, tables and files. The default is the
            indices.
        action_names: One distinct name per action. The default is the indices.
        feature_names: One distinct name per feature. The default is the indices, or ``state_names`` if
            ``features`` is None.

    Attributes:
        n_states: S.
        n_actions: A.
        n_features: K.
        valid_pair_mask: Shape (S, A), a mask of the allowed actions of non-terminal states.
        feature_map: The features as a sparse matrix, including those added on entering terminal states.
        has_default_features: Whether ``features`` was omitted.
        has_default_initial: Whether ``initial`` was omitted.

    Raises:
        ValueError: If an argument has the wrong shape or an invalid value, probabilities do not sum to 1,
            a non-terminal state has no allowed action, or the model exceeds a size limit.

    Example:
        >>> from irl_envs import TabularMDP
        >>> transitions = [[[0.9, 0.1], [0.0, 1.0]], [[0.0, 1.0], [1.0, 0.0]]]
        >>> mdp = TabularMDP(transitions, discount=0.9, features=[[1.0], [3.0]])
        >>> mdp
        TabularMDP(2 states, 2 actions, 1 features, discount 0.9)
        >>> mdp.reward([2.0]).tolist()
        [2.0, 6.0]
    """

    transitions: sparse.csr_array
    discount: float
    features: Any  # dense or sparse, as given
    arrival_features: sparse.csr_array | None
    initial: np.ndarray
    terminal: np.ndarray
    allowed: np.ndarray
    valid_pair_mask: np.ndarray
    samples: np.ndarray | None
    state_names: Sequence[str]
    action_names: Sequence[str]
    feature_names: Sequence[str]
    feature_map: FeatureMap
    n_states: int
    n_actions: int
    n_features: int
    has_default_features: bool
    has_default_initial: bool

    def __init__(
        self,
        transitions: MatrixLike,
        *,
        discount: float,
        features: MatrixLike | None = None,
        arrival_features: MatrixLike | None = None,
        initial: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
        allowed: ArrayLike | None = None,
        samples: ArrayLike | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        matrix = _as_csr(transitions)
        n_states = matrix.shape[1]
        n_actions = matrix.shape[0] // n_states
        shape = (n_states, n_actions)
        if terminal is None:
            terminal_mask = np.zeros(n_states, bool)
        else:
            terminal_mask = checks.as_mask("terminal", terminal, (n_states,))
        has_default_initial = initial is None
        if initial is None:
            initial_mask = ~terminal_mask | terminal_mask.all()
            initial = initial_mask / initial_mask.sum()
        vars(self).update(
            transitions=matrix,
            discount=checks.validate_number("discount", discount, maximum=1),
            initial=checks.as_distribution("initial", initial, (n_states,)),
            has_default_initial=has_default_initial,
            terminal=terminal_mask,
            allowed=np.ones(shape, bool) if allowed is None else checks.as_mask("allowed", allowed, shape),
            samples=None if samples is None else checks.as_finite_array("samples", samples, shape).clip(0),
            state_names=validate_names("state_names", state_names, n_states),
            action_names=validate_names("action_names", action_names, n_actions),
            n_states=n_states,
            n_actions=n_actions,
        )
        vars(self)["valid_pair_mask"] = self.allowed & ~self.terminal[:, None]
        self._validate_termination()
        self._normalize_rows()
        self._set_features(features, feature_names)
        self._set_arrival_features(arrival_features)
        self.valid_pair_mask.flags.writeable = False
        for array in (matrix.data, matrix.indices, matrix.indptr, self.initial, self.terminal, self.allowed):
            array.flags.writeable = False

    @property
    def mdp(self) -> "TabularMDP":
        """This model itself, so that ``.mdp`` works on models and environments alike."""
        return self

    @property
    def can_end_early(self) -> bool:
        """Whether the actions can affect when an episode terminates. A fixed horizon does not count."""
        return bool(self.terminal.any())

    def get_sample_counts(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the sample sizes of estimated transitions, or None if the transitions are known.

        Returns:
            The number of observations of each estimated row, and the index (S * A,) of the estimated row
            that each row of ``transitions`` uses.
        """
        return None if self.samples is None else (self.samples.ravel(), np.arange(self.samples.size))

    def reward(self, weights: ArrayLike) -> np.ndarray:
        """Compute the linear reward ``features @ weights``.

        Args:
            weights: Shape (K,), the feature weights.

        Returns:
            Shape (S, A) if the features are per state-action pair or include features of terminal states,
            and (S,) otherwise.

        Raises:
            ValueError: If ``weights`` has the wrong shape or is not finite.
        """
        return self.feature_map.compute_reward(weights)

    def validate_reward(self, reward: ArrayLike) -> np.ndarray:
        """Validate a reward for this model.

        Args:
            reward: Shape (S,) or (S, A). The reward of a masked action may be NaN or infinite.

        Returns:
            ``reward`` as a float array, with non-finite rewards of masked actions replaced by 0.

        Raises:
            ValueError: If ``reward`` has the wrong shape, or any other entry is not finite.
        """
        array = checks.as_float_array("reward", reward, (self.n_states,), self.allowed.shape)
        if array.ndim == 2 and not self.allowed.all():
            array = np.where(self.allowed | np.isfinite(array), array, 0)
        return checks.as_finite_array("reward", array)

    def replace(self, **changes: object) -> "TabularMDP":
        """Return a copy with some constructor arguments changed.

        Args:
            **changes: Constructor arguments, such as ``features`` or ``discount``. New ``transitions``
                reset ``samples``, and new ``features`` reset ``feature_names`` and ``arrival_features``,
                unless those are also given.

        Returns:
            The new model.

        Raises:
            ValueError: If the resulting arguments are invalid.
        """
        copied_arguments = ["transitions", "discount", "terminal", "allowed", "state_names", "action_names"]
        if not self.has_default_initial:
            copied_arguments += ["initial"]
        if "transitions" not in changes:
            copied_arguments += ["samples"]
        if "features" not in changes:
            copied_arguments += ["feature_names"]
            if not self.has_default_features:
                copied_arguments += ["features", "arrival_features"]
        arguments = {name: getattr(self, name) for name in copied_arguments} | changes
        new_mdp = self._create_copy(arguments)
        if "transitions" in changes and "features" not in changes:
            features = self._recompute_features(new_mdp)
            if features is not None:
                new_mdp = self._create_copy(arguments | {"features": features})
        return new_mdp

    def describe_pair(self, row: int) -> str:
        """Describe a state-action pair for an error message.

        Args:
            row: The pair's row ``s * A + a`` of ``transitions``.

        Returns:
            A string such as ``"state home, action bus"``.
        """
        state, action = divmod(int(row), self.n_actions)
        label = get_action_labels(self.action_names, np.array(state), np.array(action))
        return f"state {self.state_names[state]}, action {label}"

    def __repr__(self) -> str:
        suffix = "" if self.samples is None else f", estimated from {self.samples.sum():,.0f} transitions"
        return (
            f"TabularMDP({self.n_states} states, {self.n_actions} actions, "
            f"{self.n_features} features, discount {self.discount:g}{suffix})"
        )

    def _create_copy(self, arguments: dict[str, Any]) -> "TabularMDP":
        """Construct the result of ``replace``. A subclass overrides this to preserve its type."""
        return TabularMDP(**arguments)

    def _recompute_features(self, new_mdp: "TabularMDP") -> sparse.csr_array | None:
        """Return the features for the transitions of ``new_mdp``, or None if none depend on them."""
        if self.arrival_features is None:
            return None
        selector = sparse.diags_array(new_mdp.valid_pair_mask.ravel().astype(float))
        remainder = self.feature_map.input_matrix - selector @ self.transitions @ self.arrival_features
        return remainder + selector @ new_mdp.transitions @ self.arrival_features

    def _set_arrival_features(self, arrival_features: MatrixLike | None) -> None:
        matrix = None if arrival_features is None else FeatureMap(arrival_features).matrix
        expected_shape = self.n_states, self.n_features
        if matrix is not None and matrix.shape != expected_shape:
            raise ValueError(f"arrival_features has shape {matrix.shape}; expected {expected_shape}.")
        if matrix is not None and self.feature_map.input_matrix.shape[0] != self.valid_pair_mask.size:
            raise ValueError("arrival_features requires state-action features, of shape (S, A, K).")
        vars(self)["arrival_features"] = matrix

    def _set_features(self, features: MatrixLike | None, names: Sequence[str] | None) -> None:
        use_default = features is None
        if features is None:
            features = sparse.eye_array(self.n_states, format="csr")
            names = self.state_names if names is None else names
        feature_map = FeatureMap(features, self.valid_pair_mask)
        # With one indicator per state, a single terminal state is the reference level and needs no feature.
        min_terminal_count = 2 if use_default else 1
        if self.terminal.sum() >= min_terminal_count:
            entry_features = compute_entry_features(feature_map, self.terminal, self.allowed)
            feature_map = feature_map.add_entry_features(entry_features, self.transitions)
        vars(self).update(
            features=feature_map.input_features,
            feature_map=feature_map,
            n_features=feature_map.n_features,
            feature_names=validate_names("feature_names", names, feature_map.n_features),
            has_default_features=use_default,
        )

    def _validate_termination(self) -> None:
        dead_end_states = np.flatnonzero(~self.allowed.any(axis=1) & ~self.terminal)
        if dead_end_states.size:
            raise ValueError(
                f"allowed has no action for state {self.state_names[dead_end_states[0]]}; "
                "allow an action or mark the state terminal."
            )
        if self.discount == 1 and not self.terminal.any():
            raise ValueError("discount=1 requires terminal states; set terminal or use discount < 1.")

    def _normalize_rows(self) -> None:
        matrix = self.transitions
        invalid_entries = np.flatnonzero(~(np.isfinite(matrix.data) & (matrix.data >= 0)))
        if invalid_entries.size:
            entry = invalid_entries[0]
            pair = self.describe_pair(_find_row(matrix, entry))
            raise ValueError(
                f"transitions contains {matrix.data[entry]} at {pair}, next state "
                f"{self.state_names[matrix.indices[entry]]}; a probability must be from 0 to 1."
            )
        row_sums = matrix @ np.ones(self.n_states)
        errors = np.where(self.valid_pair_mask.ravel(), np.abs(row_sums - 1), 0)
        invalid_rows = np.flatnonzero(errors > checks.SUM_TOLERANCE)
        if invalid_rows.size:
            row = invalid_rows[0]
            raise ValueError(
                f"The transitions of {self.describe_pair(row)} sum to {row_sums[row]:.9g}; "
                "they must sum to 1."
            )
        # With a discount near 1, an error of 1e-7 in a row sum would change the values noticeably.
        inexact_mask = errors > ROW_SUM_ROUNDING_ERROR
        if inexact_mask.any():
            matrix.data /= np.repeat(np.where(inexact_mask, row_sums, 1), np.diff(matrix.indptr))


Model = MDPProvider | gym.Env


def unwrap_model(model: Model) -> MDPProvider:
    """Return the ``TabularMDP`` of an environment, or any other model unchanged."""
    if isinstance(model, MDPProvider):
        return model
    mdp = getattr(unwrap_env(model, supported=REWARD_WRAPPERS), "mdp", None)  # an MDP has no reward
    if not isinstance(mdp, TabularMDP):
        raise TypeError(
            f"model must be a TabularMDP or an environment that has one, not {type(model).__name__}. "
            "irl_envs.from_gymnasium converts other environments."
        )
    return mdp


def as_mdp(model: Model) -> TabularMDP:
    """Return the ``TabularMDP`` of a model or an environment.

    Args:
        model: A ``TabularMDP``, another model such as ``Tasks``, or an environment whose unwrapped form
            has an ``mdp`` attribute. Reward wrappers are ignored, because an MDP has no reward.

    Returns:
        ``model`` itself if it is a ``TabularMDP``, and its underlying ``TabularMDP`` otherwise.

    Raises:
        TypeError: If ``model`` has no ``TabularMDP``.
        ValueError: If a wrapper may change the actions, observations or transitions.

    Example:
        >>> import gymnasium as gym
        >>> from irl_envs import as_mdp
        >>> as_mdp(gym.make("Highway-v0"))
        TabularMDP(729 states, 5 actions, 729 features, discount 0.9)
    """
    return unwrap_model(model).mdp


def _as_csr(transitions: MatrixLike) -> sparse.csr_array:
    array = transitions if sparse.issparse(transitions) else _as_dense(transitions)
    shape = np.shape(array)
    is_3d = len(shape) == 3 and shape[0] == shape[2]
    is_stacked = sparse.issparse(transitions) and len(shape) == 2 and shape[0] % max(shape[1], 1) == 0
    if 0 in shape or not (is_3d or is_stacked):
        raise ValueError(f"transitions has shape {shape}; expected dense (S, A, S) or sparse (S * A, S).")
    check_limit("The model", shape[-1], "states")
    check_limit("The model", int(np.prod(shape[:-1])), "state-action pairs")
    if is_3d:
        array = np.reshape(array, (-1, shape[-1]))
    matrix = sparse.csr_array(array, dtype=float, copy=True)
    _validate_next_states(matrix)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    matrix.indices = matrix.indices.astype(np.int32, copy=False)
    matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
    return matrix


def _as_dense(transitions: ArrayLike) -> np.ndarray:
    check_limit("Dense transitions", getattr(transitions, "size", 0), "array elements")
    try:
        return np.asarray(transitions, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"transitions must be a rectangular array of numbers ({error}).") from None


def _validate_next_states(matrix: sparse.csr_array) -> None:
    """Validate the column indices. SciPy does not, and the compiled kernels have no bounds checks."""
    n_states = matrix.shape[1]
    invalid_entries = np.flatnonzero((matrix.indices < 0) | (matrix.indices >= n_states))
    if invalid_entries.size:
        entry = invalid_entries[0]
        state, action = divmod(_find_row(matrix, entry), matrix.shape[0] // n_states)
        raise ValueError(
            f"transitions leads from state {state}, action {action} to state {matrix.indices[entry]}; "
            f"the states are 0 to {n_states - 1}."
        )
    matrix.check_format()


def _find_row(matrix: sparse.csr_array, entry: int) -> int:
    """Return the row that contains ``matrix.data[entry]``."""
    return int(np.searchsorted(matrix.indptr, entry, side="right")) - 1
