"""An objective: a sum of log-likelihood terms and log-priors over named parameter blocks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

Parameters = Mapping[str, np.ndarray]


class Curvature(NamedTuple):
    """The ``exact`` negative Hessian and a positive ``semidefinite`` approximation of it, both (P, P)."""

    exact: np.ndarray
    semidefinite: np.ndarray


class Evaluation(ABC):
    """The value of a function of P parameters at one point. Derivatives are computed on demand."""

    value: float

    @property
    @abstractmethod
    def gradient(self) -> np.ndarray:
        """The gradient, shape (P,)."""

    @property
    def curvature_cost(self) -> float:
        """The estimated cost of ``compute_curvature``, in calls of ``multiply_curvature``."""
        return 1

    @abstractmethod
    def compute_curvature(self) -> Curvature: ...

    @abstractmethod
    def multiply_curvature(self, vector: np.ndarray) -> np.ndarray:
        """Return the product of the negative Hessian, or of an approximation, with ``vector`` (P,)."""


class Term(Protocol):
    """A log-likelihood of the parameter blocks in ``block_names``, concatenated in that order."""

    @property
    def block_names(self) -> Sequence[str]: ...

    def evaluate(self, parameters: Parameters, previous: Evaluation | None) -> Evaluation | None:
        """Evaluate the term, warm-started from ``previous``. Return None outside the domain."""


class Prior(Protocol):
    """A log-density of one parameter block."""

    def evaluate(self, values: np.ndarray) -> Evaluation: ...


@dataclass(frozen=True, eq=False)
class ParameterBlock:
    """Parameters with a common meaning.

    Attributes:
        prior: Their prior.
        scales: The typical magnitude of each one. The optimizer works on ``parameters / scales``.
        free_mask: The parameters to estimate. The others keep their initial values.
    """

    prior: Prior
    scales: np.ndarray
    free_mask: np.ndarray


class Objective:
    """The log-posterior: the sum of ``terms`` and of the log-prior of each of the ``blocks``."""

    def __init__(self, terms: Sequence[Term], blocks: Mapping[str, ParameterBlock]) -> None:
        self.terms = terms
        self.blocks = blocks
        sizes = [block.scales.size for block in blocks.values()]
        self.indices = dict(zip(blocks, np.split(np.arange(sum(sizes)), np.cumsum(sizes)), strict=False))
        term_indices = [np.concatenate([self.indices[name] for name in term.block_names]) for term in terms]
        self.summand_indices = [*term_indices, *self.indices.values()]
        self.free_mask = np.concatenate([block.free_mask for block in blocks.values()])
        self.scales = np.concatenate([block.scales for block in blocks.values()])

    def evaluate(
        self, parameters: Parameters, previous: Sequence[Evaluation] | None = None
    ) -> "ObjectiveEvaluation | None":
        """Evaluate all terms, each warm-started from ``previous``. Return None outside the domain."""
        evaluations = []
        for index, term in enumerate(self.terms):
            evaluation = term.evaluate(parameters, previous[index] if previous else None)
            if evaluation is None:
                return None
            evaluations.append(evaluation)
        return ObjectiveEvaluation(self, parameters, evaluations)


class ObjectiveEvaluation(Evaluation):
    """The objective at one point, with derivatives with respect to the scaled free parameters."""

    def __init__(self, objective: Objective, parameters: Parameters, terms: Sequence[Evaluation]) -> None:
        self.objective = objective
        self.parameters = parameters
        self.terms = terms
        self.priors = {
            name: block.prior.evaluate(parameters[name]) for name, block in objective.blocks.items()
        }
        self._summands = list(zip(objective.summand_indices, [*terms, *self.priors.values()], strict=True))
        self.log_likelihood = sum(term.value for term in terms)
        self.value = self.log_likelihood + sum(prior.value for prior in self.priors.values())

    def compute_parameters(self, step: np.ndarray) -> Parameters:
        """Return the parameters after a ``step`` in the scaled free parameters."""
        change = self._expand_step(step)
        return {
            name: self.parameters[name] + change[indices] for name, indices in self.objective.indices.items()
        }

    def apply_step(self, step: np.ndarray) -> "ObjectiveEvaluation | None":
        """Evaluate the objective after a ``step`` in the scaled free parameters."""
        return self.objective.evaluate(self.compute_parameters(step), self.terms)

    @cached_property
    def gradient(self) -> np.ndarray:
        total = np.zeros(self.objective.scales.size)
        for indices, summand in self._summands:
            total[indices] += summand.gradient
        return self._restrict_derivatives(total)

    @property
    def curvature_cost(self) -> float:
        return max(term.curvature_cost for term in self.terms)

    def compute_curvature(self) -> Curvature:
        size = self.objective.scales.size
        totals = Curvature(np.zeros((size, size)), np.zeros((size, size)))
        for indices, summand in self._summands:
            for total, matrix in zip(totals, summand.compute_curvature(), strict=True):
                total[_select_submatrix(indices)] += matrix
        return Curvature(
            *(self._restrict_derivatives(self._restrict_derivatives(total).T) for total in totals)
        )

    def multiply_curvature(self, vector: np.ndarray) -> np.ndarray:
        direction = self._expand_step(vector)
        total = np.zeros(direction.size)
        for indices, summand in self._summands:
            total[indices] += summand.multiply_curvature(direction[indices])
        return self._restrict_derivatives(total)

    def _expand_step(self, scaled_step: np.ndarray) -> np.ndarray:
        full_step = np.zeros(self.objective.scales.size)
        full_step[self.objective.free_mask] = scaled_step
        return full_step * self.objective.scales

    def _restrict_derivatives(self, derivatives: np.ndarray) -> np.ndarray:
        return (derivatives * self.objective.scales)[..., self.objective.free_mask]


def _select_submatrix(indices: np.ndarray) -> tuple[slice | np.ndarray, ...]:
    """Return slices for consecutive ``indices``, which are far faster than fancy indexing."""
    if (np.diff(indices) == 1).all():
        return (slice(indices[0], indices[-1] + 1),) * 2
    return np.ix_(indices, indices)
