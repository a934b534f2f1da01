"""mdpsolver, a planner written in C++."""

from itertools import pairwise
from typing import Any

import mdpsolver
import numpy as np

from benchmarks.timing import Job


class Planner:
    def __init__(self, transitions: Any, rewards: np.ndarray, discount: float, error: float) -> None:
        def to_nested_lists(entries: np.ndarray) -> list[list[list[Any]]]:
            flat_entries = entries.tolist()
            n_actions = rewards.shape[1]
            rows = [flat_entries[start:end] for start, end in pairwise(transitions.indptr.tolist())]
            return [rows[start : start + n_actions] for start in range(0, len(rows), n_actions)]

        self.error = error
        self.model_arguments = {
            "discount": discount,
            "rewards": rewards.tolist(),
            "tranMatProbs": to_nested_lists(transitions.data),
            "tranMatColumns": to_nested_lists(transitions.indices),
        }

    def prepare_job(self, **settings: Any) -> Job:
        model = mdpsolver.model()  # a reused model would warm-start from its last solution
        model.mdp(**self.model_arguments)

        def solve_model() -> list[float]:
            model.solve(tolerance=self.error, parallel=False, makeFinalCheck=False, **settings)
            return model.getValueVector()

        return solve_model
