"""The result of ``nonlinear_reward``: a reward that is a sum of rules on the features."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from irl_agents.results.fields import Array, Plain
from irl_agents.results.fit import Fit
from irl_agents.results.identification_report import MAX_NAMES
from irl_agents.results.policies import FittedPolicies
from irl_agents.results.tables import create_labeled_table
from irl_envs.mdp import Model, as_mdp

if TYPE_CHECKING:
    import pandas as pd

# The columns of a condition. ABOVE is 1 if the feature must exceed the threshold, and 0 if it must not.
RULE = 0
FEATURE = 1
ABOVE = 2
THRESHOLD = 3


def evaluate_rules(features: sparse.csr_array, conditions: np.ndarray) -> sparse.csr_array:
    """Return whether each row of ``features`` meets all ``conditions`` (C, 4) of each rule: (rows, R)."""
    rules, feature_indices = conditions[:, [RULE, FEATURE]].astype(int).T
    used_features, columns = np.unique(feature_indices, return_inverse=True)
    values = features[:, used_features].toarray().T
    indicators = np.ones((rules.max(initial=-1) + 1, features.shape[0]), bool)
    for rule, column, (above, threshold) in zip(rules, columns, conditions[:, ABOVE:], strict=True):
        indicators[rule] &= (values[column] > threshold) == above
    return sparse.csr_array(indicators.T, dtype=float)


@dataclass(kw_only=True, eq=False, repr=False)
class RuleFit(Fit):
    """The result of ``nonlinear_reward``, with ``reward = features @ linear + rules @ rule_weights``.

    Each of the R rules is an indicator that all of its threshold conditions on the features hold.
    ``weights`` is None. See ``Fit`` for the inherited fields.

    Attributes:
        linear: Shape (K,), the weights of the linear term.
        conditions: Shape (C, 4), rows of rule index, feature index, direction (1 for ``>`` and 0 for ``<=``)
            and threshold.
        rule_weights: Shape (R,), the weight of each rule.
        importances: Shape (K,), each feature's fraction of the permutation importance.
        soft_policy: Shape (S, A), the predicted action probabilities, including lapses.
        lapse_rate: The probability that an action is uniformly random.
        log_likelihood: The log-likelihood of the demonstrations, in nats.
        perseveres: Whether ``policy`` is constrained not to terminate early, as in ``SoftFit``.
    """

    linear: Array[np.ndarray] = Array("K")
    conditions: Array[np.ndarray] = Array("**")
    rule_weights: Array[np.ndarray] = Array("*")
    importances: Array[np.ndarray] = Array("K")
    soft_policy: Array[np.ndarray] = Array("SA")
    lapse_rate: Plain[float] = Plain(int, float, default=0.0)
    log_likelihood: Plain[float | None] = Plain(int, float)
    perseveres: Plain[bool] = Plain(bool, default=False)

    @classmethod
    def from_rules(
        cls,
        learner: str,
        model: Model,
        linear: np.ndarray,
        conditions: np.ndarray,
        rule_weights: np.ndarray,
        lapse_rate: float,
        visited_states: np.ndarray | None,
        constrained_states: np.ndarray | None,
        **fields: object,
    ) -> "RuleFit":
        """Create a fit from its linear weights and rules. Its policies are computed on first use.

        Args:
            learner: The learner name to report.
            model: A model, or an environment that has one.
            linear: Shape (K,), the weights of the linear term.
            conditions: Shape (C, 4), the conditions of the rules.
            rule_weights: Shape (R,), the weight of each rule.
            lapse_rate: The probability that an action is uniformly random.
            visited_states: The demonstrated state indices, or None. The states reachable from them are
                solved separately from the others.
            constrained_states: The indices of the states in which ``policy`` must not terminate much sooner
                than ``soft_policy``, or None.
            **fields: Other fields of the fit.

        Returns:
            The fit.
        """
        mdp = as_mdp(model)
        features = mdp.feature_map.matrix
        reward = features @ linear + evaluate_rules(features, conditions) @ rule_weights
        if mdp.feature_map.per_action:
            reward = reward.reshape(mdp.allowed.shape)
        fields |= FittedPolicies(mdp, reward, lapse_rate, visited_states, constrained_states).create_fields()
        fields |= {
            "linear": linear,
            "conditions": conditions,
            "rule_weights": rule_weights,
            "lapse_rate": lapse_rate,
        }
        return cls.from_reward(learner, model, reward, extras=None, **fields)

    def transfer(self, model: Model) -> "RuleFit":
        """Apply the learned reward function to another model that has the same features.

        Args:
            model: A model, or an environment that has one.

        Returns:
            A fit with the reward and the policies of ``model``.

        Raises:
            ValueError: If the features do not match.
        """
        mdp = as_mdp(model)
        order = self.match_features(mdp.feature_names)
        conditions = self.conditions.copy()
        conditions[:, FEATURE] = np.argsort(order)[conditions[:, FEATURE].astype(int)]
        return RuleFit.from_rules(
            self.learner,
            model,
            self.linear[order],
            conditions,
            self.rule_weights,
            self.lapse_rate,
            visited_states=None,
            constrained_states=np.arange(mdp.n_states) if self.perseveres else None,
            importances=self.importances[order],
            converged=self.converged,
        )

    def summary(self) -> "pd.DataFrame":
        """Tabulate the features by decreasing importance.

        Returns:
            A table by feature, with the columns ``importance`` and ``linear_weight``.
        """
        columns = {"importance": self.importances, "linear_weight": self.linear}
        table = create_labeled_table("feature", self.model.feature_names, columns)
        return table.sort_values("importance", ascending=False, kind="stable")

    def rules(self) -> "pd.DataFrame":
        """Tabulate the rules by decreasing absolute weight.

        Returns:
            A table with the column ``weight``, indexed by the text of each rule.
        """
        names = self.model.feature_names
        clauses = [list[str]() for _ in self.rule_weights]
        for rule, feature, above, threshold in self.conditions:
            clauses[int(rule)].append(f"{names[int(feature)]} {'>' if above else '<='} {threshold:.4g}")
        table = create_labeled_table(
            "rule", [" and ".join(rule_clauses) for rule_clauses in clauses], {"weight": self.rule_weights}
        )
        return table.sort_values("weight", key=abs, ascending=False, kind="stable")

    def tables(self) -> "dict[str, pd.DataFrame]":
        return super().tables() | {"importances": self.summary(), "rules": self.rules()}

    def notes(self) -> list[str]:
        importances = self.summary()["importance"][:MAX_NAMES]
        top_features = ", ".join(f"{name} ({importance:.0%})" for name, importance in importances.items())
        description = f"The reward has {len(self.rule_weights)} rules"
        if not len(self.rule_weights):
            description = "No rule improved the held-out likelihood, so the reward is linear"
        return [f"{description}. The most important features: {top_features}."]
