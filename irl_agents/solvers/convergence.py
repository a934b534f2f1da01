"""Iteration limits and convergence warnings."""

import warnings

from irl_envs import checks


class IterationLimit:
    """An iteration limit that warns when it is reached, unless the caller set ``max_iterations``."""

    def __init__(self, max_iterations: int | None, *, default: int) -> None:
        self.is_user_defined = max_iterations is not None
        self.limit = (
            checks.validate_integer("max_iterations", max_iterations) if self.is_user_defined else default
        )

    def warn_if_default(self, subject: str) -> None:
        """Warn that the algorithm ``subject`` did not converge, if the limit is the default one."""
        if not self.is_user_defined:
            warn_unconverged(
                f"{subject} did not converge in {self.limit:,} iterations; give a larger max_iterations."
            )


def warn_unconverged(message: str) -> None:
    """Issue scikit-learn's ``ConvergenceWarning``."""
    from sklearn.exceptions import ConvergenceWarning  # imported lazily because it is slow

    warnings.warn(message, ConvergenceWarning, stacklevel=5)
